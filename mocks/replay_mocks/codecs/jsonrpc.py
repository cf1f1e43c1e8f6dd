"""JSON-RPC messages in a line, a JSON body or an event stream."""

import json
import re
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

type Message = dict[str, Any]
type Ids = Mapping[tuple[str, str], Any]
"""From ("id", "progressToken" or "subscription", the recorded value as JSON) to the live value."""

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

LISTEN = "subscriptions/listen"

_SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
_MOST_STARTS_TRIED = 32
_START = re.compile(rb'\[?\s*\{\s*"')
_DATA_LINES = re.compile(rb"(?m)^(?:data:.*\n){2,}")
_LINE = re.compile(rb"[^\r\n]+")


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and value.get("jsonrpc") == "2.0"


def _parsed(data: bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def split_line(line: bytes) -> tuple[bytes, Any]:
    """What stands before a line's message or batch, and that message or batch, or None."""
    if b"jsonrpc" in line:
        for start in islice(_START.finditer(line), _MOST_STARTS_TRIED):
            rest = line[start.start() :].lstrip()
            if listed(value := _parsed(rest)):
                return line[: -len(rest)], value
    return line, None


def listed(value: Any) -> list[Message]:
    return [item for item in (value if isinstance(value, list) else [value]) if is_message(item)]


def in_body(data: bytes) -> list[Message]:
    """Returns the messages of a request, whose whole body is one message or one batch."""
    return listed(_parsed(data)) if b'"jsonrpc"' in data else []


def _on_one_line(lines: re.Match[bytes]) -> bytes:
    text = b" ".join(line.removeprefix(b"data:").strip() for line in lines[0].splitlines())
    return b"data: " + text + b"\n" if in_body(text) else lines[0]


def one_per_line(data: bytes) -> bytes:
    """Joins each message that an event spreads over several `data` lines."""
    return _DATA_LINES.sub(_on_one_line, data)


def in_answer(data: bytes) -> list[Message]:
    """Returns the messages of a JSON document, or of lines and events that each hold one."""
    return in_body(data) or [
        message
        for line in _LINE.findall(one_per_line(data))
        for message in listed(split_line(line)[1])
    ]


def is_request(message: Message) -> bool:
    return "method" in message and "id" in message


def is_reply(message: Message) -> bool:
    return "method" not in message and "id" in message


def key(value: Any) -> str:
    """Keeps 0 and "0" apart."""
    return json.dumps(value)


def _member(fields: Any, name: str) -> dict[str, Any]:
    found = fields.get(name) if isinstance(fields, dict) else None
    return found if isinstance(found, dict) else {}


def params(message: Message) -> dict[str, Any]:
    return _member(message, "params")


def result(reply: Message | None) -> dict[str, Any]:
    return _member(reply, "result")


def meta(fields: Any) -> dict[str, Any]:
    """Returns the `_meta` of a message's parameters, or of a result."""
    return _member(fields, "_meta")


def progress_token(request: Message) -> Any:
    return meta(params(request)).get("progressToken")


def subscription_of(fields: Any) -> Any:
    """The id of the `subscriptions/listen` that a notification's parameters, or a result, name."""
    return meta(fields).get(_SUBSCRIPTION)


def paired_ids(recorded: bytes, live: bytes) -> dict[tuple[str, str], Any]:
    """What an answer must echo, for two bodies that ask the same."""
    ids = {}
    for old, new in zip(in_body(recorded), in_body(live), strict=False):
        if is_request(old) and is_request(new):
            ids["id", key(old["id"])] = new["id"]
            if old["method"] == LISTEN:
                ids["subscription", key(old["id"])] = new["id"]
            if None not in (progress_token(old), progress_token(new)):
                ids["progressToken", key(progress_token(old))] = progress_token(new)
    return ids


def changed_ids(recorded: bytes, live: bytes) -> dict[tuple[str, str], Any]:
    return {old: new for old, new in paired_ids(recorded, live).items() if old[1] != key(new)}


def with_live_ids(message: Message, ids: Ids) -> Message:
    """The server's own requests keep their ids: each direction numbers its own."""
    message = _with_live_subscription(message, ids)
    if is_reply(message):
        return message | {"id": ids.get(("id", key(message["id"])), message["id"])}
    token = "progressToken", key(params(message).get("progressToken"))
    if message.get("method") == "notifications/progress" and token in ids:
        return message | {"params": params(message) | {"progressToken": ids[token]}}
    return message


def _with_live_subscription(message: Message, ids: Ids) -> Message:
    for part in ("params", "result"):
        if (named := ("subscription", key(subscription_of(message.get(part))))) in ids:
            renamed = meta(message[part]) | {_SUBSCRIPTION: ids[named]}
            message = message | {part: message[part] | {"_meta": renamed}}
    # On stdio a server ends a subscription by cancelling the client's request.
    ended = "subscription", key(params(message).get("requestId"))
    if message.get("method") == "notifications/cancelled" and ended in ids:
        return message | {"params": params(message) | {"requestId": ids[ended]}}
    return message


def _edited(value: Any, change: Callable[[Message], Message]) -> bytes | None:
    edited = [change(m) for m in value] if isinstance(value, list) else change(value)
    text = json.dumps(edited, separators=(",", ":"))
    return None if text == json.dumps(value, separators=(",", ":")) else text.encode()


def echo_ids(data: bytes, ids: Ids) -> bytes:
    """Puts the live ids into `data`, which holds whole messages. All else stays as it is."""

    def change(message: Message) -> Message:
        return with_live_ids(message, ids) if is_message(message) else message

    def in_line(line: re.Match[bytes]) -> bytes:
        before, value = split_line(line[0])
        edited = value and _edited(value, change)
        return before + edited if edited else line[0]

    if not ids:
        return data
    if b"\n" in data.strip() and in_body(data):
        return _edited(_parsed(data), change) or data
    return _LINE.sub(in_line, one_per_line(data))


def whole_messages(pieces: list[tuple[bytes, float]]) -> list[tuple[bytes, float]]:
    """The same bytes, with each cut moved to the end of a line that is not within a message."""
    if in_body(whole := b"".join(data for data, _ in pieces)):
        return [(whole, pieces[-1][1])]
    spread = [
        lines.span() for lines in _DATA_LINES.finditer(whole) if _on_one_line(lines) != lines[0]
    ]
    recut, start, received = [], 0, 0
    for data, at in pieces:
        cut = whole.rfind(b"\n", received, received + len(data)) + 1
        received += len(data)
        cut = next((first for first, last in spread if first < cut < last), cut)
        if cut > start:
            recut.append((whole[start:cut], at))
            start = cut
    return [*recut, (whole[start:], pieces[-1][1])] if start < len(whole) else recut


def error(request_id: Any, code: int, text: str) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": text}}


def functions_called(body: bytes) -> list[tuple[Any, Any]]:
    """Returns the method and the tool that each message in a request names."""
    return [(message.get("method"), params(message).get("name")) for message in in_body(body)]
