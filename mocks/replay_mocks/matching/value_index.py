"""Searches what an agent was given for a value, in each spelling that the value may have there."""

import codecs
import re
from collections.abc import Callable, Iterable

_UUID_DIGITS = re.compile(rb"[0-9a-f]{32}")
_COULD_HOLD_A_UUID = re.compile(rb"[0-9a-f-]{32,}")
_IN_A_WORD = re.compile(rb"[\w.]")
_WORD = re.compile(rb"[a-z0-9\x80-\xff]+")
_CONTINUATIONS = bytes(range(0x80, 0xC0))


def _needle(value: str) -> bytes:
    return value.lower().encode("utf-8", "replace")


def _packed(needle: bytes) -> bytes:
    """A uuid as a database keeps it. Empty for any other value."""
    digits = needle.replace(b"-", b"")
    return bytes.fromhex(digits.decode()).lower() if _UUID_DIGITS.fullmatch(digits) else b""


def finder(value: str, *, is_time: bool) -> Callable[[bytes | bytearray], bool]:
    """Returns a test of whether a lower-case text holds the value, in any of its spellings."""
    needle = _needle(value)
    if is_time:
        # 10:15 inside 10:15:42 is another value.
        whole = rb"(?<![\d:])(?<!\dt)" + re.escape(needle) + rb"(?![:.]?\d)"
        return lambda text: needle in text and bool(re.search(whole, text))
    spellings = {needle, needle.replace(b"-", b""), _packed(needle) or needle}
    if _UUID_DIGITS.fullmatch(needle):
        cuts = (needle[:8], needle[8:12], needle[12:16], needle[16:20], needle[20:])
        spellings.add(b"-".join(cuts))
    return lambda text: any(spelling in text for spelling in spellings)


def _fits_in_text(data: bytes) -> bool:
    """Whether the data is UTF-8, allowing its first and last characters to be cut."""
    try:
        codecs.utf_8_decode(data.lstrip(_CONTINUATIONS), "strict", False)
    except UnicodeDecodeError:
        return False
    return True


class ValueIndex:
    """A searchable text. Parts that could hold a uuid are kept apart, as each call may bring a new one."""

    def __init__(self, pieces: Iterable[bytes] = ()) -> None:
        self.text, self._for_uuids = bytearray(), bytearray()
        self._counts: dict[bytes, int] = {}
        self._words: set[bytes] | None = None
        for piece in pieces:
            self.add(piece)

    def add(self, piece: bytes) -> None:
        piece = piece.lower() + b"\0"
        self.text += piece
        self._counts.clear()
        self._words = None
        is_text = _fits_in_text(piece) and piece[0] not in _CONTINUATIONS
        self._for_uuids += (
            b"\0".join([*_COULD_HOLD_A_UUID.findall(piece), b""]) if is_text else piece
        )

    def holds(self, value: str, *, is_time: bool) -> bool:
        packed = _packed(_needle(value))
        is_narrowed = packed and not _fits_in_text(packed)
        return finder(value, is_time=is_time)(self._for_uuids if is_narrowed else self.text)

    def has_word(self, word: str) -> bool:
        """Whether the text has these letters and digits with no others next to them."""
        if self._words is None:
            self._words = set(_WORD.findall(bytes(self.text)))
        return _needle(word) in self._words

    def count_number(self, number: str, *, with_unit: bool = False) -> int:
        """Counts where a number stands by itself, with any zeros at the end of its fraction."""
        whole, _, fraction = number.partition(".")
        fraction = fraction.rstrip("0")
        digits = re.escape(f"{whole}.{fraction}") + "0*" if fraction else rf"{whole}(?:\.0+)?"
        unit = r" ?(?:m?s|secs?|(?:milli)?seconds?)\b" if with_unit else r"(?!\.?\d)"
        # With the digits first, the search is as quick as one for plain text.
        pattern = (digits + unit).encode()
        if pattern not in self._counts:
            starts = (found.start() for found in re.finditer(pattern, self.text))
            self._counts[pattern] = sum(
                not (n and _IN_A_WORD.match(self.text, n - 1)) for n in starts
            )
        return self._counts[pattern]
