"""Makes recorded text safe and short enough for a terminal, and recorded values fit for JSON."""

import json
import re
from collections.abc import Sequence
from typing import Any

from replay_mocks.codecs import lazy

# Control characters could move the cursor or forge a line; these marks could reorder one.
_UNSAFE = lazy.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def safe(text: str) -> str:
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def for_xml(text: str) -> str:
    """Escapes U+FFFE, U+FFFF and control characters, which XML 1.0 has no way to write."""
    return re.sub("[\ufffe\uffff]", lambda found: ascii(found[0])[1:-1], safe(text))


def one_line(text: str, width: int = 100) -> str:
    line = safe(text[: width + 1]).replace("\n", "\\n").replace("\t", "\\t")
    return line if len(line) <= width else line[: width - 1] + "…"


def brief(text: str, width: int) -> str:
    """Returns a text's first words, with any white space between them made one blank."""
    line = " ".join(text[: 4 * width].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")


def table(rows: Sequence[tuple[str, ...]], indent: str = "") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [(indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows]


def strict_json(value: object, **options: Any) -> str:
    """Returns JSON that strict readers accept: a recorded NaN or Infinity becomes a string."""
    try:
        return json.dumps(value, allow_nan=False, **options)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=str), **options)
