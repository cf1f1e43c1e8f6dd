"""JSON that strict readers accept, whatever the agent sent."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def to_json(value: object) -> str:
    """Returns JSON on one line. A NaN becomes a string, and a byte that is not UTF-8 becomes U+FFFD."""
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except ValueError:
        text = json.dumps(json.loads(json.dumps(value), parse_constant=str), ensure_ascii=False)
    # Some readers of JSON Lines end a line at these too.
    text = re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)
    return _LONE_SURROGATE.sub("\ufffd", text)


def write_lines(path: Path, rows: Iterable[object]) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(to_json(row) + "\n" for row in rows)
