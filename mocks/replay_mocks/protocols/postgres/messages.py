"""The server's messages, between their bytes and the lines of a stored answer."""

import struct
from collections import Counter
from collections.abc import Sequence
from typing import Any

from replay_mocks.codecs.byte_text import to_bytes, to_text
from replay_mocks.protocols.conversation import Incoming, Line, Unreadable, Waiting
from replay_mocks.protocols.postgres import values

type Column = dict[str, Any]

_COLUMN = struct.Struct("!IhIhih")
_USUAL = {"table": 0, "number": 0, "type": 25, "size": -1, "modifier": -1, "binary": 0}
_REPORT_FIELDS = {
    "S": "severity", "V": "level", "C": "code", "M": "message", "D": "detail", "H": "hint",
    "t": "table", "c": "column", "n": "constraint",
}  # fmt: skip
_REPORT_LETTERS = {name: letter for letter, name in _REPORT_FIELDS.items()}
_REPORTS = {b"E": "error", b"N": "notice"}
_WHOLE = {b"G": "copy_in", b"H": "copy_out", b"d": "data", b"V": "result", b"v": "versions"}
_BARE = {b"I": "empty", b"s": "suspended", b"c": "copy_done"}
_LETTERS = {name: letter for letter, name in (_REPORTS | _WHOLE | _BARE).items()}


def read(incoming: Incoming) -> Waiting[tuple[bytes, bytes]]:
    """Reads one message, as its letter and its payload."""
    head = yield from incoming.take(5)
    return head[:1], (yield from incoming.take(int.from_bytes(head[1:]) - 4))


def frame(letter: bytes, payload: bytes = b"") -> bytes:
    return letter + (len(payload) + 4).to_bytes(4) + payload


def authentication(code: int, data: bytes = b"") -> bytes:
    return frame(b"R", code.to_bytes(4) + data)


def texts(payload: bytes) -> list[str]:
    return list(map(to_text, payload.split(b"\0")[:-1]))


def _ended(*parts: str) -> bytes:
    return b"".join(to_bytes(part) + b"\0" for part in parts)


def columns_in(payload: bytes) -> list[Column]:
    columns, at = [], 2
    for _ in range(int.from_bytes(payload[:2])):
        end = payload.index(b"\0", at)
        about = zip(_USUAL, _COLUMN.unpack_from(payload, end + 1), strict=True)
        unusual = {name: value for name, value in about if value != _USUAL[name]}
        columns.append({"name": to_text(payload[at:end])} | unusual)
        at = end + 1 + _COLUMN.size
    return columns


class Rows:
    """Reads and writes the rows of one result. A row is stored by its columns' names."""

    def __init__(self, columns: Sequence[Column] = ()) -> None:
        self._forms = [(c.get("type", _USUAL["type"]), bool(c.get("binary"))) for c in columns]
        seen: Counter[str] = Counter()
        self.names = []
        for name in (column["name"] for column in columns):
            seen[name] += 1
            self.names.append(name if seen[name] == 1 else f"{name}\0{seen[name]}")

    def read(self, payload: bytes) -> dict[str, Any]:
        raw, _ = values.read_values(payload, 2, int.from_bytes(payload[:2]))
        if len(raw) != len(self.names):
            raise Unreadable("a row came with no description")
        return {
            name: values.decode(data, oid, is_binary=is_binary)
            for name, (oid, is_binary), data in zip(self.names, self._forms, raw, strict=True)
        }

    def write(self, row: dict[str, Any]) -> bytes:
        encoded = (
            values.with_length(values.encode(value, oid, is_binary=is_binary))
            for value, (oid, is_binary) in zip(row.values(), self._forms, strict=True)
        )
        return frame(b"D", len(row).to_bytes(2) + b"".join(encoded))


def to_line(letter: bytes, payload: bytes) -> Line:
    """Reads any message but a row, a description and those that only acknowledge."""
    if letter in _REPORTS:
        named = ((_REPORT_FIELDS.get(t[0], t[0]), t[1:]) for t in texts(payload) if t)
        return _REPORTS[letter], dict(named)
    if letter in _WHOLE:
        return _WHOLE[letter], to_text(payload)
    if letter in _BARE:
        return _BARE[letter], True
    if letter == b"C":
        return "done", texts(payload)[0]
    if letter == b"S":
        name, value = texts(payload)
        return "setting", {"to": value, "of": name}  # as a key, session_authorization is a secret
    if letter == b"A":
        channel, text = texts(payload[4:])
        return "notification", {
            "channel": channel,
            "payload": text,
            "from": int.from_bytes(payload[:4]),
        }
    raise Unreadable(f"the server sent a message of the kind {to_text(letter)!r}")


def from_line(kind: str, value: Any) -> bytes:
    """Writes any line but a row. One that stands for no message is empty."""
    match kind:
        case "columns":
            described = (
                _ended(c["name"]) + _COLUMN.pack(*(c.get(k, v) for k, v in _USUAL.items()))
                for c in value
            )
            return frame(b"T", len(value).to_bytes(2) + b"".join(described))
        case "error" | "notice":
            parts = (_REPORT_LETTERS.get(name, name) + text for name, text in value.items())
            return frame(_LETTERS[kind], _ended(*parts, ""))
        case "done":
            return frame(b"C", _ended(value))
        case "setting":
            return frame(b"S", _ended(value["of"], value["to"]))
        case "notification":
            return frame(
                b"A", value["from"].to_bytes(4) + _ended(value["channel"], value["payload"])
            )
        case "process":
            return frame(b"K", value.to_bytes(4) + bytes(4))  # the real key would cancel a query
    if kind not in _LETTERS:
        return b""
    return frame(_LETTERS[kind], to_bytes(value) if isinstance(value, str) else b"")
