"""A request or a body as a tree of values, so that two can be compared by content."""

import json
from collections import OrderedDict
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from replay_mocks.codecs import jsonrpc, lazy, multipart, protobuf
from replay_mocks.exchange import Exchange, Headers, header

type Path = tuple[str | int, ...]

NOISE_HEADERS = {
    "client software": ("user-agent", "x-stainless-*", "x-amz-user-agent", "x-goog-api-client",
                        "sec-ch-ua*", "x-fern-*"),
    "retry counts": ("amz-sdk-request", "amz-sdk-invocation-id", "x-ms-client-request-id",
                     "grpc-previous-rpc-attempts"),
    "trace context": ("traceparent", "tracestate", "baggage", "b3", "x-b3-*", "sentry-trace",
                      "x-amzn-trace-id", "x-cloud-trace-context", "x-datadog-*", "langsmith-trace",
                      "x-replay-run-id", "grpc-trace-bin"),
    "signatures": ("date", "x-amz-date", "x-amz-content-sha256", "x-amz-checksum-crc*",
                   "content-md5", "content-digest", "x-ms-date", "x-ms-content-sha256"),
    "framing": ("host", "connection", "keep-alive", "proxy-connection", "content-length",
                "transfer-encoding", "te", "expect", "accept-encoding", "content-encoding",
                "http2-settings", "sec-websocket-key", "sec-websocket-extensions",
                "grpc-encoding", "grpc-accept-encoding"),
    "the time left to a deadline": ("grpc-timeout",),
}  # fmt: skip
_NOISE = lazy.compile("|".join(n.replace("*", ".*") for ns in NOISE_HEADERS.values() for n in ns))
_NOISE_META = {"traceparent", "tracestate", "baggage", "io.modelcontextprotocol/clientInfo"}
_NOISE_PARAMETERS = {
    "X-Amz-Date",
    "X-Amz-Signature",
    "X-Goog-Date",
    "oauth_nonce",
    "oauth_timestamp",
}
_OAUTH_NOISE = lazy.compile(r'(?<=oauth_nonce=")[^"]*|(?<=oauth_timestamp=")\d*')
_SIGV4_NOISE = lazy.compile(
    r"/\d{8}(?=/[^/]*/[^/]*/aws4_request)|,\s*(?:SignedHeaders|Signature)=[^,]*"
)
_STREAM_PRIORITY = lazy.compile(r"(u=\d)?,? ?i?")
_PLAIN_KEY = lazy.compile(r"[^\s.\[\]\"]+")
_MAX_JSON_DEPTH = 200


@dataclass(frozen=True)
class Number:
    """A JSON number. Python's own would make `1` equal `true`, and round long ones."""

    value: Decimal
    text: str = field(compare=False)
    is_float: bool = False
    """Many servers refuse 1250.0 where they take 1250."""

    def __repr__(self) -> str:
        return self.text


def _number(text: str) -> Number:
    return Number(Decimal(text), text)


def _float(text: str) -> Number:
    return Number(Decimal(text), text, is_float=True)


class MapEntries(OrderedDict[str, Any]):
    """The entries of what may be a protobuf map."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("servers disagree on which of two equal keys counts")
    if members.get("type") == "object" and isinstance(members.get("properties"), dict):
        # A model fills in a schema's properties in their order.
        members["properties"] = OrderedDict(members["properties"])
    if len(members) == 1 and isinstance(members.get(protobuf.BY_KEY), dict):
        members[protobuf.BY_KEY] = MapEntries(members[protobuf.BY_KEY])
    return members


def by_value(tree: Any) -> Any:
    """Returns a tree in which neither the spelling of a number nor the order of keys counts."""
    if isinstance(tree, dict):
        return {key: by_value(item) for key, item in tree.items()}
    if isinstance(tree, list):
        return list(map(by_value, tree))
    return Number(tree.value, tree.text) if isinstance(tree, Number) else tree


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [
        child
        for node in level
        if isinstance(node, dict | list)
        for child in (node.values() if isinstance(node, dict) else node)
    ]:
        depth += 1
    return depth


def text_or_bytes(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _by_name(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    grouped: dict[str, list[Any]] = {}
    for name, value in pairs:
        grouped.setdefault(name, []).append(value)
    return {name: values[0] if len(values) == 1 else values for name, values in grouped.items()}


def _form(text: str) -> dict[str, Any]:
    pairs = parse_qsl(text, keep_blank_values=True, errors="surrogateescape")
    return _by_name([pair for pair in pairs if pair[0] not in _NOISE_PARAMETERS])


def body_fields(data: bytes, content_type: str = "") -> Any:
    if parts := multipart.parse(content_type, data):
        return _by_name(
            [
                (part.name, {**part.headers, "content": text_or_bytes(part.content)})
                for part in parts
            ]
        )
    text = text_or_bytes(data)
    if isinstance(text, bytes):
        return text
    if text[:64].lstrip()[:1] in ("{", "["):
        try:
            value = json.loads(
                text, parse_int=_number, parse_float=_float, parse_constant=_number,
                object_pairs_hook=_object,
            )  # fmt: skip
        except (ValueError, ArithmeticError, RecursionError):
            return text
        return value if _depth(value) <= _MAX_JSON_DEPTH else text
    return _form(text) if "x-www-form-urlencoded" in content_type.lower() else text


def header_fields(headers: Headers) -> dict[str, Any]:
    pairs: list[tuple[str, Any]] = []
    cookies: list[str] = []
    for name, value in headers:
        name = name.lower()
        if name == "cookie":
            cookies += (cookie.strip() for cookie in value.split(";"))
        elif name == "content-type":
            pairs.append((name, multipart.without_boundary(value)))
        elif name == "authorization" and value.startswith("AWS4-"):
            pairs.append((name, _SIGV4_NOISE.sub("", value)))
        elif name == "authorization" and value.startswith("OAuth "):
            pairs.append((name, _OAUTH_NOISE.sub("", value)))
        elif not (
            _NOISE.fullmatch(name) or (name == "priority" and _STREAM_PRIORITY.fullmatch(value))
        ):
            pairs.append((name, value))
    return _by_name([*pairs, *(("cookie", cookie) for cookie in sorted(cookies))])


def _without_correlation(body: Any) -> Any:
    """Blanks the ids that a JSON-RPC client picks as it likes. Its replies keep theirs."""
    if isinstance(body, list) and all(map(jsonrpc.is_message, body)):
        return list(map(_without_correlation, body))
    if not (jsonrpc.is_message(body) and "method" in body):
        return body
    params = dict(jsonrpc.params(body))
    if isinstance(params.get("_meta"), dict):
        meta = {k: v for k, v in params.pop("_meta").items() if k not in _NOISE_META}
        if meta:
            params["_meta"] = {k: "(any)" if k == "progressToken" else v for k, v in meta.items()}
    if body["method"] == "notifications/cancelled":
        params.pop("requestId", None)
    if body["method"] == "initialize":
        params.pop("clientInfo", None)
    rest = {
        k: "(any)" if k == "id" else v
        for k, v in body.items()
        if k != "params" or not isinstance(v, dict)
    }
    return rest | ({"params": params} if params else {})


def request_fields(exchange: Exchange) -> dict[str, Any]:
    request = exchange.request
    origin, target = split_url(request.url)
    path, _, query_text = target.partition("?")
    query = _form(query_text)
    if isinstance(query.get("X-Amz-Credential"), str):
        query["X-Amz-Credential"] = _SIGV4_NOISE.sub("", query["X-Amz-Credential"])
    return {
        "method": request.method,
        "url": {"origin": origin, "path": path, "query": query},
        "body": _without_correlation(
            body_fields(request.body.read(), header(request.headers, "content-type"))
        ),
        "headers": header_fields(request.headers),
    }


def split_url(url: str) -> tuple[str, str]:
    """The origin, and the path with its query. Unlike urlsplit, it drops nothing."""
    scheme, _, rest = url.partition("://")
    authority, slash, target = rest.partition("/")
    return f"{scheme}://{authority}", slash + target


def host_and_path(url: str) -> tuple[str, str]:
    origin, target = split_url(url)
    try:
        host = urlsplit(origin).hostname or ""
    except ValueError:
        host = origin
    return host, target.partition("?")[0]


def path_text(path: Path) -> str:
    """Spells a path: `messages[0].content` for a field of the body, `headers.x-account` for the rest."""
    if len(path) > 1 and path[0] == "body":
        path = path[1:]
    text = ""
    for key in path:
        if isinstance(key, int):
            text += f"[{key}]"
        elif _PLAIN_KEY.fullmatch(key):
            text += f".{key}"
        else:
            text += f"[{json.dumps(key, ensure_ascii=False)}]"
    return text.removeprefix(".")
