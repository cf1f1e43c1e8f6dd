"""Finds the MCP calls in a run's exchanges, whichever transport carried them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urljoin

from replay_mocks.codecs import jsonrpc, sse
from replay_mocks.codecs.jsonrpc import Message
from replay_mocks.exchange import Exchange, header
from replay_mocks.mcp import stdio


@dataclass
class Call:
    """One message from the client, with all that the server sent for it."""

    exchange: Exchange
    server: str
    """A stdio server's name, or an HTTP server's `host:port/path`."""
    session: str
    transport: Literal["stdio", "http", "sse"]
    message: Message
    reply: Message | None = None
    interim: list[Message] = field(default_factory=list)
    """Notifications, and the server's own requests, that came before the reply."""
    client_replies: list[Message] = field(default_factory=list)
    """What the client answered to those requests."""

    @property
    def method(self) -> str:
        """The message's method. Empty for the client's reply to a request from the server."""
        return str(self.message.get("method", ""))

    @property
    def params(self) -> dict[str, Any]:
        return jsonrpc.params(self.message)

    @property
    def result(self) -> dict[str, Any]:
        return jsonrpc.result(self.reply)

    @property
    def was_unauthorized(self) -> bool:
        """Whether the server asked for a login or a wider scope, after which a client calls again."""
        response = self.exchange.response
        return response is not None and (
            response.status == 401
            or (response.status == 403 and bool(header(response.headers, "www-authenticate")))
        )


def endpoint_of(exchange: Exchange) -> str:
    """Returns the URL to which the client of an HTTP+SSE stream posts, or "" for any other exchange."""
    response = exchange.response
    if exchange.request.method != "GET" or not response:
        return ""
    if "event-stream" not in header(response.headers, "content-type"):
        return ""
    first = sse.parse(response.body.read()[:4096])[:1]
    if not first or first[0].event != "endpoint":
        return ""
    origin = "/".join(exchange.request.url.split("/")[:3])
    try:
        target = urljoin(exchange.request.url, first[0].data).split("/", 3)[3:]
    except ValueError:
        return ""
    return f"{origin}/{''.join(target)}"


def has_mcp_headers(exchange: Exchange) -> bool:
    return any(
        header(exchange.request.headers, n) for n in ("mcp-session-id", "mcp-protocol-version")
    )


def is_session_stream(exchange: Exchange) -> bool:
    """Whether its answer is about requests that other exchanges made."""
    if exchange.request.method != "GET" or not exchange.response:
        return False
    is_stream = "event-stream" in header(exchange.response.headers, "content-type")
    return is_stream and (has_mcp_headers(exchange) or bool(endpoint_of(exchange)))


def stray_text(exchange: Exchange) -> list[str]:
    """What a stdio server wrote to its standard output that is no message."""
    if not (stdio.is_stdio(exchange) and exchange.response):
        return []
    parts = (jsonrpc.split_line(line) for line in exchange.response.body.read().splitlines())
    return [text.decode(errors="replace") for text, value in parts if text or value is None]


def _sent_by_server(exchange: Exchange) -> Iterator[tuple[float, Message]]:
    for data, at in jsonrpc.whole_messages(exchange.response.pieces() if exchange.response else []):
        yield from ((at, message) for message in jsonrpc.in_answer(data))


def _server_at(url: str) -> str:
    return url.partition("://")[2].partition("?")[0].rstrip("/")


def http_session_of(exchange: Exchange) -> str:
    answered = exchange.response.headers if exchange.response else ()
    session = header((*exchange.request.headers, *answered), "mcp-session-id")
    return f"{_server_at(exchange.request.url)} {session}"


def _has_id(call: Call, request_id: Any) -> bool:
    return jsonrpc.key(call.message["id"]) == jsonrpc.key(request_id)


def _take(message: Message, calls: Sequence[Call]) -> None:
    """Gives a message from the server to the one of these calls that it is for."""
    waiting = [call for call in calls if jsonrpc.is_request(call.message) and not call.reply]
    if "method" in message:
        token = jsonrpc.params(message).get("progressToken")
        named = [
            c for c in calls if token is not None and jsonrpc.progress_token(c.message) == token
        ]
        for call in (named or waiting or calls)[-1:]:
            call.interim.append(message)
    elif message.get("id") is None:
        # An error about a request that could not be read has a null id, or since 2025-11-25 none.
        for call in waiting:
            call.reply = message
    else:
        for call in calls:
            if jsonrpc.is_request(call.message) and _has_id(call, message["id"]):
                call.reply = message


def _take_all(stream: Exchange, calls: Sequence[Call]) -> None:
    for _, message in _sent_by_server(stream) if calls else ():
        _take(message, calls)


def _share_out(stream: Exchange, calls: list[Call]) -> None:
    """Gives each message on a shared stream to the call that it is for."""
    waiting = [call for call in calls if jsonrpc.is_request(call.message)]
    for at, message in _sent_by_server(stream):
        _take(message, [call for call in waiting if call.exchange.at <= at])
        waiting = [call for call in waiting if call.reply is None]


def _add_side_stream(stream: Exchange, calls: list[Call]) -> None:
    """Gives the running call what a server sends on the session's GET stream in the middle of it."""
    for at, message in _sent_by_server(stream):
        running = [c for c in calls if c.reply and c.exchange.at <= at <= c.exchange.finished_at]
        if running and "method" in message:
            running[-1].interim.append(message)


def _event_ids(stream: Exchange) -> set[str]:
    events = sse.parse(stream.response.body.read() if stream.response else b"")
    return {event.id for event in events if event.id}


def _add_get_streams(streams: Sequence[Exchange], calls: list[Call]) -> None:
    """Gives calls their GET streams. A closed stream resumes where the client names its last event."""
    resumable = [
        (call, _event_ids(call.exchange))
        for call in calls
        if jsonrpc.is_request(call.message) and not call.reply
    ]
    for stream in streams:
        last_id = header(stream.request.headers, "last-event-id")
        resumed = [(call, ids) for call, ids in resumable if last_id in ids]
        for _, ids in resumed:
            ids |= _event_ids(stream)
        if resumed:
            _take_all(stream, [call for call, _ in resumed])
        else:
            _add_side_stream(stream, calls)


def calls_made_by(exchange: Exchange, streams: Mapping[str, Exchange]) -> list[Call]:
    """Returns the client's messages. `streams` has the HTTP+SSE streams, by their endpoints."""
    if not exchange.request.url.startswith(("http", f"{stdio.SCHEME}:")):
        return []
    url, messages = exchange.request.url, jsonrpc.in_body(exchange.request.body.read())
    if stdio.is_stdio(exchange):
        return [Call(exchange, url.split("/")[2], exchange.address, "stdio", m) for m in messages]
    if url in streams:
        server = _server_at(streams[url].request.url)
        return [Call(exchange, server, url, "sse", m) for m in messages]
    if has_mcp_headers(exchange) or any(map(stdio.is_mcp, messages)):
        session = http_session_of(exchange)
        return [Call(exchange, _server_at(url), session, "http", m) for m in messages]
    return []


def _add_client_replies(calls: Sequence[Call]) -> None:
    asked: dict[tuple[str, str], Call] = {}
    for call in calls:
        key = call.session, jsonrpc.key(call.message.get("id"))
        if jsonrpc.is_reply(call.message) and key in asked:
            asked.pop(key).client_replies.append(call.message)
        for request in filter(jsonrpc.is_request, call.interim):
            asked[call.session, jsonrpc.key(request["id"])] = call


def calls_in(exchanges: Sequence[Exchange]) -> list[Call]:
    """Returns the MCP calls in one run's exchanges, in the run's order."""
    streams = {url: exchange for exchange in exchanges if (url := endpoint_of(exchange))}
    calls: list[Call] = []
    for exchange in exchanges:
        found = calls_made_by(exchange, streams)
        _take_all(exchange, found)
        calls += found
    for url, stream in streams.items():
        _share_out(stream, [call for call in calls if call.session == url])
    gets = [e for e in exchanges if e.request.method == "GET" and has_mcp_headers(e)]
    for session in set(map(http_session_of, gets)):
        _add_get_streams(
            [stream for stream in gets if http_session_of(stream) == session],
            [call for call in calls if call.session == session],
        )
    _add_client_replies(calls)
    return calls


def tools_offered(calls: Sequence[Call]) -> dict[tuple[str, str], dict[str, Any]]:
    """Returns each listed tool's definition, by server and name."""
    listings = (
        (call.server, call.result.get("tools")) for call in calls if call.method == "tools/list"
    )
    return {
        (server, tool["name"]): tool
        for server, tools in listings
        if isinstance(tools, list)
        for tool in tools
        if isinstance(tool, dict) and isinstance(tool.get("name"), str)
    }
