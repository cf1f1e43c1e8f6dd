"""Turns a body into a value that people can read, and that value back into the very same bytes."""

import base64
import contextlib
import json
from typing import Any

from replay_mocks.exchange import Body
from replay_runner.formats.saved import yaml_text
from replay_runner.formats.saved.history import Folding, Unfolding

type Form = dict[str, Any]
"""What it takes, beside the value, to make the bytes again."""

_LARGEST_SHOWN = 1 << 18
_DEEPEST = 60
_LAYOUTS: dict[str, dict[str, Any]] = {
    "compact": {"separators": (",", ":")},
    "spaced": {},
    "indented": {"indent": 2},
    "wide": {"indent": 4},
}
_AS_GO_DOES = {ord(mark): f"\\u{ord(mark):04x}" for mark in "<>&\u2028\u2029"}


def _as_json(value: Any, layout: str, escapes: str) -> str:
    text = json.dumps(value, ensure_ascii=escapes == "ascii", **_LAYOUTS[layout])
    return text.translate(_AS_GO_DOES) if escapes == "html" else text


def _is_shallow(value: Any, room: int = _DEEPEST) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return room > 0 and all(_is_shallow(item, room - 1) for item in items)


def _parsed(text: str) -> tuple[Any, Form]:
    """Returns the JSON in a text if writing it gives that text again, and otherwise the text."""
    with contextlib.suppress(ValueError, RecursionError):
        value = json.loads(text) if text.startswith(("{", "[")) else None
        for escapes in ("none", "ascii", "html") if value and _is_shallow(value) else ():
            for layout in _LAYOUTS:
                if _as_json(value, layout, escapes) == text:
                    return value, {"json": [layout, escapes]}
    return text, {}


def _summary(body: Body) -> str:
    return f"({body.size} bytes, sha256 {body.digest.hex()[:12]})"


def as_hidden(body: Body) -> dict[str, str]:
    """Returns a body as JSON. Text stays text, so that a search for a secret can find it."""
    with contextlib.suppress(UnicodeError):
        if "\0" not in (text := body.read().decode()):
            return {"$text": text}
    return {"$base64": base64.b64encode(body.read()).decode()}


def from_hidden(fields: dict[str, Any]) -> Any:
    """Returns the body that a JSON object stands for, or else the object."""
    if fields.keys() == {"$text"}:
        return Body(fields["$text"].encode())
    return Body(base64.b64decode(fields["$base64"])) if fields.keys() == {"$base64"} else fields


def as_shown(body: Body, history: Folding | None) -> tuple[Any, Form]:
    text = as_hidden(body).get("$text")
    if text is None:
        return _summary(body), {"body": body}
    content = text.rstrip("\r\n")
    value, form = _parsed(content)
    if content != text:
        form["end"] = text[len(content) :]
    if history:
        value, notes = history.fold(value)
        form |= notes
    if len(json.dumps(value)) > _LARGEST_SHOWN or not yaml_text.can_hold(value):
        return _summary(body), form | {"value": json.dumps(value)}
    return value, form


def from_shown(value: Any, form: Form, history: Unfolding | None) -> Body:
    if isinstance(body := form.get("body"), Body):
        return body
    value = json.loads(form["value"]) if "value" in form else value
    value = history.unfold(value, form) if history else value
    text = _as_json(value, *form["json"]) if "json" in form else value
    return Body((text + form.get("end", "")).encode())
