"""Finds base64 texts that hold a known value, and gives each its edited form."""

import base64
import binascii
import re
from collections.abc import Callable, Iterable, Iterator

_RUN = re.compile(rb"(?:[\w+/-]++|\\/)*+(?:=|%3[Dd]|\\u003[Dd]){0,2}")
_LONGEST = 1 << 20
_FIRST_LOOK = 256


def decoded(text: bytes, signs: bytes | None = None, *, strict: bool = True) -> bytes:
    """Returns what a base64 text holds, or nothing if it is not base64."""
    try:
        return base64.b64decode(text, signs, validate=strict)
    except binascii.Error:
        return b""


def traces_of(value: bytes) -> Iterator[bytes]:
    """Yields what base64 makes of the value at each of its three alignments, less the edges."""
    for skipped in range(3):
        whole_groups = (len(value) - skipped) // 3 * 3
        encoded = base64.b64encode(value[skipped : skipped + whole_groups])
        yield max(re.split(rb"[+/]", encoded), key=len)  # URLs have other signs for these


def _start_of_run(data: bytes, at: int, least: int) -> int:
    look = _FIRST_LOOK
    while True:
        start = max(at - look, least)
        backwards = re.match(rb"(?:/\\|[\w+/-])*+", data[start:at][::-1])
        length = backwards.end() if backwards else 0
        if length < at - start or start == least or look > _LONGEST:
            is_after_escape = data[at - length - 1 : at - length] == b"\\" and length < at
            return at - length + is_after_escape
        look *= 16


def _edited(text: bytes, edit: Callable[[bytes], bytes], *, is_in_jwt: bool) -> bytes:
    bare = re.sub(rb"=|%3[Dd]|\\u003[Dd]|\\", b"", text)
    signs = b"-_" if is_in_jwt or b"-" in bare or b"_" in bare else b"+/"
    plain = decoded(bare + b"=" * (-len(bare) % 4), signs)
    if not plain or (changed := edit(plain)) == plain:
        return text
    encoded = base64.b64encode(changed, signs)
    is_unpadded = is_in_jwt or (len(bare) % 4 and not re.search(rb"=|%3|\\u", text))
    return encoded.rstrip(b"=") if is_unpadded else encoded


def replacements(
    data: bytes, places: Iterable[int], edit: Callable[[bytes], bytes]
) -> dict[bytes, bytes]:
    """Returns the edited form of each base64 text that covers one of these places."""
    found, done = {}, 0
    for place in sorted(places):
        if place >= done:
            start = _start_of_run(data, place, done)
            done = next(_RUN.finditer(data, place)).end()
            text = data[start:done]
            is_in_jwt = data.startswith(b".eyJ", start - 1)
            changed = _edited(text, edit, is_in_jwt=is_in_jwt) if len(text) <= _LONGEST else text
            if changed != text:
                found[text] = changed
    return found
