"""Reading JSON of uncertain shape. A value of the wrong type reads as an empty one.

The decoders reach into bodies only through these, which is why they cannot raise.
"""

import json
import re
from typing import Any

from pydantic_core import from_json

type Object = dict[str, Any]

_ESCAPE = re.compile(
    r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?P<lone>\\ud[89a-f][0-9a-f]{2})", re.I
)


def parse(data: bytes | str, *, partial: bool = False, default: Any = None) -> Any:
    """Returns `data` as JSON, or `default`. `partial` reads a document that stops half-way.

    Unlike the standard parser, this one bounds nesting and lets no half of a surrogate pair
    through, so whatever it returns can be hashed, printed and stored.
    """
    try:
        return from_json(data)
    except ValueError:
        text = data if isinstance(data, str) else data.decode("utf-8-sig", errors="replace")
    mended = _ESCAPE.sub(lambda escape: "\ufffd" if escape["lone"] else escape[0], text)
    try:
        return from_json(mended, allow_partial="trailing-strings" if partial else False)
    except ValueError:
        return default


def mapping(value: Any) -> Object:
    return value if isinstance(value, dict) else {}


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def integer(value: Any) -> int | None:
    return value if type(value) is int else None


def objects(value: Any) -> list[Object]:
    """The objects of a list. A lone object counts as a list of one, as Google's APIs allow."""
    if isinstance(value, list):
        return [item for item in value if isinstance(item, dict)]
    return [value] if isinstance(value, dict) else []


def located(value: Any, path: str) -> list[tuple[str, Object]]:
    """Returns what `objects` does, each object with its path."""
    if isinstance(value, dict):
        return [(path, value)]
    items = value if isinstance(value, list) else []
    return [(f"{path}[{n}]", item) for n, item in enumerate(items) if isinstance(item, dict)]


def without(source: Object, *keys: str) -> Object:
    return {key: value for key, value in source.items() if key not in keys}


def total(*values: Any) -> int | None:
    """The sum of the counts that are present, or None where none is."""
    counts = [value for value in values if integer(value) is not None]
    return sum(counts) if counts else None


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
