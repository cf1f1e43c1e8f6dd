"""Splits a step into what a reviewer reads, and the details that only a replay needs."""

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any

from replay_mocks.exchange import Body
from replay_mocks.matching.fields import header_fields
from replay_runner.formats.saved import bodies, yaml_text
from replay_runner.formats.saved.history import Folding, Unfolding
from replay_runner.trace.events import ENTRY_MODELS, Entry, Event

type Fields = dict[str, Any]
type _Path = tuple[str | int, ...]

_SHOWN: dict[str, dict[str, _Path]] = {
    "http": {
        "request": ("request", "line"), "from a caller": ("inbound",),
        "headers": ("request", "compared"), "body": ("request", "body"),
        "status": ("response", "status"), "answer": ("response", "body"), "ending": ("ending",),
        "error": ("error",),
    },
    "stdin": {"stdin": ("body",)},
    "stdout": {"stdout": ("body",)},
    "stderr": {"stderr": ("body",)},
    "file": {"file": ("path",), "change": ("change",), "content": ("body",)},
    "command": {"run": ("line",), "status": ("status",), "output": ("output",)},
    "git": {"git": ("ref",), "change": ("change",)},
    "connection": {"connect": ("address",), "outcome": ("outcome",)},
    "signal": {"signal": ("number",)},
    "exit": {"exit": ("status",), "exception": ("exception",), "stopped by": ("stopped_by",)},
}  # fmt: skip


def _places(fields: Fields) -> Iterator[tuple[str, _Path]]:
    yield from _SHOWN.get(fields["kind"], {}).items()
    for number, message in enumerate(fields.get("messages", ())):
        yield f"message {number + 1}, from the {message['sender']}", ("messages", number, "body")


def _holder(fields: Any, path: _Path) -> Fields:
    for part in path[:-1]:
        fields = fields[part] if isinstance(part, int) else fields.get(part, {})
    holder: Fields = fields
    return holder


def _is_sent(key: str) -> bool:
    return key == "body" or key.endswith("from the agent")


def _for_reading(fields: Fields) -> None:
    """Gives a request and a command the lines by which people know them."""
    if "arguments" in fields:
        fields["line"] = shlex.join(fields.pop("arguments"))
    if request := fields.get("request"):
        request["line"] = f"{request.pop('method')} {request.pop('url')}"
        headers = request.get("headers", ())
        times, known = Counter(name for name, _ in headers), header_fields(headers)
        compared = {n: value for n, value in headers if n.lower() in known and times[n] == 1}
        request["headers"] = [[n] if n in compared else [n, value] for n, value in headers]
        if compared:
            request["compared"] = compared


def _for_replay(fields: Fields) -> None:
    if "line" in fields:
        fields["arguments"] = shlex.split(fields.pop("line"))
    if request := fields.get("request"):
        request["method"], _, request["url"] = request.pop("line").partition(" ")
        compared = request.pop("compared", {})
        request["headers"] = [h if h[1:] else [h[0], compared[h[0]]] for h in request["headers"]]


def split(event: Event, history: Folding) -> tuple[Fields, Fields]:
    fields = {"kind": event.kind} | event.model_dump(exclude_defaults=True)
    _for_reading(fields)
    shown, forms = {}, {}
    for key, path in _places(fields):
        holder, name = _holder(fields, path), str(path[-1])
        if isinstance(holder.get(name), Body):
            shown[key], forms[key] = bodies.as_shown(
                holder.pop(name), history if _is_sent(key) else None
            )
        elif name in holder and yaml_text.can_hold(holder[name]):
            shown[key] = holder.pop(name)
    return shown, fields | {"forms": forms}


def joined(shown: Fields, fields: Fields, history: Unfolding) -> Entry:
    forms = fields.pop("forms")
    for key, path in (place for place in _places(fields) if place[0] in shown):
        value = shown[key]
        if key in forms:
            value = bodies.from_shown(value, forms[key], history if _is_sent(key) else None)
        _holder(fields, path)[str(path[-1])] = value
    _for_replay(fields)
    return ENTRY_MODELS[fields["kind"]].model_validate(fields)
