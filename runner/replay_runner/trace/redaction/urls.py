"""Finds the credentials in a URL, apart from its query."""

import re
from collections.abc import Iterator

from replay_runner.trace.redaction import values

PASSWORD = re.compile(rb"(://[^\s/:@\"'<>\\{}]*+:)([^\s/@\"'<>\\{}]++)@(?=[\w\[])")
"""Groups: the text from the scheme's end up to the password, and the password."""
_LOGIN = re.compile(rb"""\w:([^\s:"'\\%{]++)\Z""")
_PARTS = re.compile(rb"\w{1,20}+://(?:([^\s/:@]++)@)?[^\s/?#]*+([^\s?#]*+)")
_BEFORE_A_KEY = re.compile(rb"(?i)(?:api[_-]?)?(?:key|token|secret)")


def keys_in(url: bytes, *, is_setting: bool = False, is_webhook: bool = False) -> Iterator[bytes]:
    """Yields a URL's keys. A random path segment is mostly an id in a request, and a key in a setting."""
    if not (parts := _PARTS.match(url)):
        return
    if parts[1] and len(parts[1]) >= 16 and values.looks_generated(parts[1]):
        yield parts[1]
    segments = parts[2].strip(b"/").split(b"/")
    has_hook = b"hook" in parts[0].lower()
    for index, segment in enumerate(segments):
        is_named = index and _BEFORE_A_KEY.fullmatch(segments[index - 1])
        is_last = index == len(segments) - 1
        if is_named or (is_last and is_setting and (is_webhook or has_hook)):
            if len(segment) >= 12 and values.looks_generated(segment) and b"." not in segment:
                yield segment
        elif (is_setting or (has_hook and is_last)) and not values.is_commit_id(segment):
            yield from filter(values.looks_like_a_key, [segment])


def passwords_for_go(data: bytes) -> Iterator[bytes]:
    """Yields those of addresses such as `user:password@tcp(host)/name`, as Go's MySQL driver has them."""
    for address in re.finditer(rb"@(?:tcp|unix)\(", data):
        if login := _LOGIN.search(data, max(address.start() - 256, 0), address.start()):
            yield login[1]
