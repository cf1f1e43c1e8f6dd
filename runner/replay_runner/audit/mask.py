"""Finds the values that are to be erased, in any spelling, and puts random text in their place.

Invariants:
- A stand-in has its value's length, punctuation and letter case. So offsets in binary files and
  chunk tables hold, and an agent that parses it can still be replayed. Only an archive or a
  database changes size.
- It is drawn at random, so no guess at the value can be tested against it.
- Values that differed still differ, so that erasing does not turn a divergence into a pass.
"""

import contextlib
import enum
import os
import re
import secrets
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from replay_mocks.codecs import eventstream, rewrite
from replay_runner.audit import base64_runs
from replay_runner.trace import sqlite_pages
from replay_runner.trace.redaction import sqlite_cells
from replay_runner.trace.redaction.archives import Archives
from replay_runner.trace.redaction.spellings import cased_like, spellings

SHORTEST = 4
_SAFE_IN_BINARY = 8
_MOST_LAYERS = 8
_LONGEST_REMEMBERED = 100
_CONSONANTS = "bcdfghjklmnpqrstvwxz"
_OF_THE_SAME_WIDTH = ((0xFF, "æçðñøþ"), (0x7FF, "бвгджзклмнпфцчшщ"), (0xFFFF, "▖▗▘▙▚▛▜▝▞▟"))
_ASTRAL = "".join(map(chr, range(0x1F030, 0x1F040)))
# A letter or digit before a value joins it to a longer word, unless it ends an escape or a colour.
_AFTER_A_WORD = (
    rb"(?<=[A-Za-z0-9])(?<!\\[nrtbf])(?<!%[0-9A-Fa-f]{2})(?<!\\u[0-9A-Fa-f]{4})(?<![\d\[]m)"
)


class Doubt(enum.Enum):
    WITHIN_WORDS = enum.auto()
    UNREADABLE = enum.auto()
    SEALED = enum.auto()


def _like(character: str) -> str:
    if character.isascii():
        pool = "123456789" if character.isdigit() else _CONSONANTS if character.isalpha() else ""
    else:
        pool = next((pool for last, pool in _OF_THE_SAME_WIDTH if ord(character) <= last), _ASTRAL)
    drawn = secrets.choice(pool or character)
    return drawn.upper() if character.isupper() else drawn


def _stand_in(value: str) -> str:
    while (drawn := "".join(map(_like, value))).lower() == value.lower():
        pass
    # With an ending that no real address has, `[redact] personal` passes over it in a replay.
    return (
        re.sub(r"(?<=\.)[A-Za-z]++\Z", lambda m: "z" * len(m[0]), drawn) if "@" in value else drawn
    )


def _variants(value: str) -> Iterator[tuple[str, str]]:
    for text in dict.fromkeys((value, *(unicodedata.normalize(f, value) for f in ("NFC", "NFD")))):
        drawn = _stand_in(text)
        for change in (str, str.lower, str.upper, str.title):
            yield change(text), change(drawn)
        digits = [re.sub(r"[ ().+-]", "", each) for each in (text, drawn)]
        if digits[0].isdigit() and len(digits[0]) >= _SAFE_IN_BINARY:
            yield digits[0], digits[1]


def _forms(value: str, drawn: str) -> Iterator[tuple[bytes, bytes]]:
    yield from zip(spellings(os.fsencode(value)), spellings(os.fsencode(drawn)), strict=True)
    for encoding in ("latin-1", "utf-16-le"):
        with contextlib.suppress(UnicodeError):
            yield value.encode(encoding), drawn.encode(encoding)


def _within_words(found: Iterable[bytes], *, is_binary: bool) -> re.Pattern[bytes]:
    """Matches the values inside longer words, as Anna in Hannah. A binary file has no words."""
    shapes = [rb"(?!)"]
    for value in sorted(found, key=len, reverse=True):
        if is_binary and len(value) >= _SAFE_IN_BINARY:
            continue
        if value[:1].isalnum():
            shapes.append(_AFTER_A_WORD + re.escape(value))
        if b"@" in value or b"%40" in value:
            shapes.append(rb"(?<=\w[._-])" + re.escape(value))
        if value[-1:].isalnum():
            shapes.append(re.escape(value) + rb"(?=[A-Za-z0-9])")
    return re.compile(b"|".join(shapes))


class Mask:
    """Replaces given values with random text. Each value must hold a letter or a digit."""

    def __init__(self, values: Iterable[str]) -> None:
        self._forms: dict[bytes, bytes] = {}
        self._harmless: set[str] = set()
        """Headers and URLs repeat in every step."""
        self._layers = 0
        self._archives = Archives(self._inside, self._shows)
        self.doubts: set[Doubt] = set()
        """Why a value may be left in what was masked. The caller clears it."""
        for value, drawn in (variant for given in values for variant in _variants(given)):
            for form, stand_in in _forms(value, drawn):
                self._forms.setdefault(form.lower(), stand_in)

    def _found(self, texts: Iterable[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        for text in texts:
            lowered = text.lower()
            for form, stand_in in self._forms.items():
                start = lowered.find(form)
                while start >= 0:
                    if (spelled := text[start : start + len(form)]) not in found:
                        found[spelled] = cased_like(spelled, stand_in)
                    start = lowered.find(form, start + 1)
        return found

    def _shows(self, data: bytes) -> bool:
        return bool(self._found([data]))

    def _plain(
        self, pieces: Sequence[bytes], *, are_messages: bool, archives: Iterable[bytes] = ()
    ) -> list[bytes]:
        data = b"".join(pieces)
        deltas = rewrite.joined_deltas if are_messages else rewrite.reassembled
        if not (found := self._found([data, *deltas(data)])):
            return list(pieces)
        is_binary = b"\0" in data and not eventstream.split(data)[0]
        replace = rewrite.replace_in_messages if are_messages else rewrite.replace_in_chunks
        # The longest edit wins, so an archive that replaces itself is left as it is.
        edits = found | {archive: archive for archive in archives}
        masked = replace(pieces, edits, _within_words(found, is_binary=is_binary))
        rest = b"".join(masked)
        if self._found([rest, *deltas(rest)]):
            self.doubts.add(Doubt.WITHIN_WORDS)
        return masked

    def _inside(self, content: bytes) -> bytes:
        """Masks the content of an archive or of base64, which may hold more of either."""
        if self._layers == _MOST_LAYERS:
            self.doubts.add(Doubt.UNREADABLE)
            return content
        self._layers += 1
        try:
            return self.data(content)
        finally:
            self._layers -= 1

    def _in_base64(self, chunks: Sequence[bytes]) -> list[bytes]:
        found = base64_runs.replacements(b"".join(chunks), self._inside)
        chunks = rewrite.replace_in_chunks(chunks, found)
        if not eventstream.split(data := b"".join(chunks))[0]:
            return chunks
        found = base64_runs.replacements_across(data, partial(self._plain, are_messages=True))
        return rewrite.replace_in_chunks(chunks, found)

    def chunks(self, chunks: Sequence[bytes]) -> list[bytes]:
        if not self._layers:
            self._archives = Archives(self._inside, self._shows)
        archives = self._archives.replacements(data := b"".join(chunks))
        masked = self._in_base64(rewrite.replace_in_chunks(chunks, archives))
        masked = self._plain(masked, are_messages=False, archives=archives.values())
        if self._archives.met_unreadable:
            self.doubts.add(Doubt.UNREADABLE)
        return list(chunks) if b"".join(masked) == data else masked

    def messages(self, messages: Sequence[bytes]) -> list[bytes]:
        """Masks one side of a WebSocket, whose messages may be the deltas of a text."""
        return self._plain([self.data(message) for message in messages], are_messages=True)

    def data(self, data: bytes) -> bytes:
        if sqlite_pages.is_full_log(data):
            masked = self.data(database := sqlite_pages.unpacked(data))
            return data if masked == database else sqlite_pages.full_log_of(masked)
        masked = self.chunks([data])[0]
        if masked != data and sqlite_pages.is_log(data):
            return sqlite_pages.with_checksums(masked)
        return self._by_cells(data, masked) if sqlite_pages.is_database(data) else masked

    def _by_cells(self, database: bytes, masked: bytes) -> bytes:
        """Masks a database again if its pages may have cut a value in two, or its index into words."""
        is_indexed = masked != database and sqlite_cells.may_have_an_index_of_words(database)
        if not (is_indexed or self._shows(sqlite_cells.texts_in(masked))):
            return masked
        if (
            edited := sqlite_cells.edited(database, self._inside, has_leftovers=is_indexed)
        ) is None:
            self.doubts.add(Doubt.UNREADABLE)
        return masked if edited is None else self.chunks([edited])[0]

    def text(self, text: str) -> str:
        if text in self._harmless:
            return text
        masked = text
        if not text.isascii():
            with contextlib.suppress(UnicodeEncodeError):  # as a header is held
                masked = self.data(text.encode("latin-1")).decode("latin-1")
        masked = self.data(masked.encode(errors="surrogatepass")).decode(errors="surrogatepass")
        if masked == text and not self.doubts and len(text) <= _LONGEST_REMEMBERED:
            self._harmless.add(text)
        return masked

    def json(self, value: Any) -> Any:
        """Masks a user's own JSON data, in which keys and numbers may be personal too."""
        if isinstance(value, dict):
            return {self.text(key): self.json(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.json(item) for item in value]
        if type(value) is int and (masked := self.text(str(value))) != str(value):
            return int(masked)
        return self.text(value) if isinstance(value, str) else value
