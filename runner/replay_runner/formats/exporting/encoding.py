"""JSON that strict readers accept, whatever the agent sent."""

import re
from collections.abc import Iterable
from pathlib import Path

from replay_runner.views.text import strict_json

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def to_json(value: object) -> str:
    """Returns JSON on one line. A NaN becomes a string, and a byte that is not UTF-8 becomes U+FFFD."""
    text = strict_json(value, ensure_ascii=False)
    # Some readers of JSON Lines end a line at these too.
    text = re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)
    return _LONE_SURROGATE.sub("\ufffd", text)


def write_lines(path: Path, rows: Iterable[object]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(to_json(row) + "\n" for row in rows)
