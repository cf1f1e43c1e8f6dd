"""Lets a store's later runs recognise the secrets of its earlier ones, without storing them.

A line of the file holds two keyed digests: of a secret's longest run of letters and digits, and of
the whole. A text is cut into such runs, so a search takes no longer for many secrets than for one.
"""

import contextlib
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from replay_runner.trace.redaction.spellings import readings, without_json_escapes

FILE = "known-secrets"
MOST = 10_000
"""The newest are kept."""
_LONGEST = 4096
_SHORTEST_RUN = 3
_LINE = re.compile(rb"(?m)^(\d{1,4}) ([0-9a-f]{8}) (\d{1,4}) (\d{1,4}) ([0-9a-f]{24})$")
_ONLY_RUNS = bytes(byte if bytes([byte]).isalnum() else 32 for byte in range(256))
_ESCAPE = re.compile(rb"\\[nrtbf]|\\u[0-9a-fA-F]{4}|%[0-9A-Fa-f]{2}")


class _Entry(NamedTuple):
    run_size: int
    run_digest: bytes
    offset: int
    size: int
    digest: bytes

    def line(self) -> bytes:
        return b"%d %b %d %d %b\n" % self


class KnownSecrets:
    def __init__(self, store: Path, salt: bytes) -> None:
        self._path, self._salt = store / FILE, salt
        self._entries: list[_Entry] = []
        with contextlib.suppress(OSError):
            found = _LINE.findall(self._path.read_bytes())
            self._entries = [_Entry(int(a), b, int(c), int(d), e) for a, b, c, d, e in found]
        self._wanted: dict[int, dict[bytes, set[_Entry]]] = defaultdict(dict)
        for entry in self._entries:
            self._wanted[entry.run_size].setdefault(entry.run_digest, set()).add(entry)

    def _digest(self, data: bytes, size: int) -> bytes:
        return hashlib.blake2s(data, key=self._salt, digest_size=size).hexdigest().encode()

    def _entry(self, secret: bytes) -> _Entry:
        run = max(secret.translate(_ONLY_RUNS).split(), key=len, default=b"")
        digests = self._digest(run, 4), self._digest(secret, 12)
        return _Entry(len(run), digests[0], secret.find(run), len(secret), digests[1])

    def stop_looking_for(self, secret: bytes) -> None:
        entry = self._entry(secret)
        of_size = self._wanted.get(entry.run_size, {})
        of_size.get(entry.run_digest, set()).discard(entry)
        if not of_size.get(entry.run_digest):
            of_size.pop(entry.run_digest, None)
        if not of_size:
            self._wanted.pop(entry.run_size, None)

    def find(self, data: bytes) -> Iterator[bytes]:
        """Yields each of the known secrets in the data, once for the run."""
        if not self._wanted:
            return
        runs = set(data.translate(_ONLY_RUNS).split())
        if (unescaped := _ESCAPE.sub(b" ", data)) is not data:
            runs.update(unescaped.translate(_ONLY_RUNS).split())
        for run in runs:
            if of_size := self._wanted.get(len(run)):
                for entry in list(of_size.get(self._digest(run, 4), ())):
                    if secret := self._around(run, entry, data):
                        self.stop_looking_for(secret)
                        yield secret

    def _around(self, run: bytes, entry: _Entry, data: bytes) -> bytes:
        margin = 6 * (entry.size - entry.run_size)  # the longest escape of one character
        for place in re.finditer(re.escape(run), data):
            near = data[max(place.start() - margin, 0) : place.end() + margin]
            for text in {near, without_json_escapes(near), *readings(near)}:
                for found in re.finditer(re.escape(run), text):
                    start = max(found.start() - entry.offset, 0)
                    if self._digest(text[start : start + entry.size], 12) == entry.digest:
                        return text[start : start + entry.size]
        return b""

    def remember(self, secrets: Iterable[bytes]) -> None:
        """Stores the secrets. Another run may be adding too, so it appends until the file is far too long."""
        entries = (self._entry(secret) for secret in secrets if len(secret) <= _LONGEST)
        known = set(self._entries)
        new = [entry for entry in entries if entry.run_size >= _SHORTEST_RUN and entry not in known]
        self._entries += new
        is_full = len(self._entries) > MOST * 3 // 2
        if is_full:
            new = self._entries = self._entries[-MOST:]
        if new:
            flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if is_full else os.O_APPEND)
            with open(os.open(self._path, flags, 0o600), "wb", buffering=0) as file:
                file.write(b"".join(entry.line() for entry in new))
