"""Bodies as text to search."""

import re

from replay_mocks.exchange import Body
from replay_mocks.matching.fields import text_or_bytes
from replay_runner.base.loose_json import as_text, parse
from replay_runner.views import Document

_AROUND = 60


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
