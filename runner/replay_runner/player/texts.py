"""Bodies as text to search and to compare."""

import re
from difflib import SequenceMatcher

from replay_mocks.exchange import Body
from replay_mocks.matching.fields import text_or_bytes
from replay_runner.base.loose_json import as_text, parse
from replay_runner.verdict import words
from replay_runner.views import Document

_AROUND = 60
_MOST_LINES_ALIGNED = 20_000


def readable(body: Body) -> str:
    """Returns a body's text with JSON's escapes undone, so that a search finds `é` in `\\u00e9`."""
    text = text_or_bytes(body.read())
    if not isinstance(text, str):
        return ""
    return as_text(parse(text, default=text)) if "\\u" in text else text


def find(text: str, query: str) -> Document | None:
    if not (found := re.search(re.escape(query), text, re.IGNORECASE)):
        return None
    start, end = found.span()
    before, after = text[max(0, start - _AROUND) : start], text[end : end + _AROUND]
    return {"before": before, "match": found[0], "after": after}


def text_diff(old: bytes | None, new: bytes) -> list[tuple[str, str]] | None:
    """Diffs by line, then by word within the changed lines. None unless both are text."""
    before, after = text_or_bytes(old or b""), text_or_bytes(new)
    if old is None or not (isinstance(before, str) and isinstance(after, str)):
        return None
    was, now = before.splitlines(keepends=True), after.splitlines(keepends=True)
    if max(len(was), len(now)) > _MOST_LINES_ALIGNED:
        return words.segments(before, after)
    segments = []
    for code, a, b, c, d in SequenceMatcher(None, was, now).get_opcodes():
        pair = "".join(was[a:b]), "".join(now[c:d])
        segments += words.segments(*pair) if code == "replace" else [pair]
    return segments
