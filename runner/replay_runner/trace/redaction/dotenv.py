"""Reads `.env` files, in the dialects of shells and of the dotenv libraries."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_LINE = re.compile(
    rb"(?:\A(?:\xef\xbb\xbf)?|(?<=[\r\n]))(?:[ \t]|\xc2\xa0)*+(#*+)[ \t]*+(?:(?i:export|set)[ \t]++)?"
    rb"""["']?([\w.-]++)["']?(?:[ \t]|\xc2\xa0)*+[=:][ \t]*+"""
    rb"""(?:"((?:[^"\\]++|\\.)*+)"|'([^']*+)'|`([^`]*+)`|([^\r\n]*+))""",
    re.DOTALL,
)
_PADDING = (
    " \t\xa0\u200b\"'\u201c\u201d\u2018\u2019"  # with quotes that are unclosed or typographic
)
_ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}


class Assignment(NamedTuple):
    name: str
    value: bytes
    spelled: bytes
    """The value as the file has it, without its quotes."""
    is_comment: bool


def is_dotenv(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    return name in (".envrc", ".flaskenv") or name.startswith(".env.") or name.endswith(".env")


def _assignment(found: re.Match[bytes]) -> Assignment:
    comment, name, escaped, *quoted, bare = found.groups(b"")
    bare = re.split(rb"[ \t]#", bare, maxsplit=1)[0]
    bare = bare.decode(errors="surrogateescape").strip(_PADDING).encode(errors="surrogateescape")
    spelled = escaped or b"".join(quoted) or bare
    value = re.sub(rb"""\\([nrt"'\\$`])""", lambda m: _ESCAPES.get(m[1], m[1]), escaped)
    return Assignment(name.decode(), value or spelled, spelled, bool(comment))


def assignments(data: bytes) -> Iterator[Assignment]:
    """Yields the assignments, also those commented out or swallowed by an unclosed quote."""
    for found in _LINE.finditer(data):
        yield _assignment(found)
        for line in found[0].splitlines()[1:]:
            if inner := _LINE.match(line + b'"' * (line.count(b'"') % 2)):
                yield _assignment(inner)._replace(is_comment=True)
        # The quote that seems to close this value may be the one that opens another.
        last = max(data.rfind(end, *found.span()) for end in (b"\r", b"\n")) + 1
        if last and (inner := _LINE.match(data, last)) and inner.end() > found.end():
            yield _assignment(inner)._replace(is_comment=True)
