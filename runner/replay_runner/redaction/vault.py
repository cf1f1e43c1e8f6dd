"""The secrets of one run, each with its placeholder.

Invariants:
- A placeholder is unchanged by URL, JSON and shell quoting, so it stands for every such spelling.
- A spelling keeps the first placeholder that it gets, and `replacements` only grows.
- Two different secrets that an agent can see never share a placeholder.
"""

import base64
import hmac
import re
from collections.abc import Iterable, Mapping

from replay_runner.redaction.recognise import SHORTEST_SECRET
from replay_runner.redaction.spellings import spellings

PREFIX = b"REPLAY_SECRET_"
_KEPT = "kept"
_LONGEST_RECALLED = 512


class Vault:
    def __init__(self, salt: bytes, earlier: Mapping[str, str]) -> None:
        self._salt = salt
        self._earlier = {key: note.partition(" ")[0] for key, note in earlier.items()}
        self._taken: set[bytes] = set()
        self._named = {text.encode() for text in self._earlier.values() if text != _KEPT}
        self._pattern: re.Pattern[bytes] | None = None
        self._met: set[str] = set()
        self.replacements: dict[bytes, bytes] = {}
        self.secrets: dict[bytes, bytes] = {}
        """By placeholder, the first that was given it."""
        self.notes = dict(earlier)
        """What a replay must know, by fingerprint: `kept`, or a placeholder and maybe a length."""

    def _fingerprint(self, secret: bytes) -> str:
        return hmac.digest(self._salt, secret, "sha256").hex()[:12]

    def unnamed_placeholder(self, secret: bytes) -> bytes:
        return PREFIX + self._fingerprint(secret).encode()

    def placeholder_pattern(self) -> re.Pattern[bytes]:
        if self._pattern is None:
            named = map(re.escape, sorted(self._named, key=len, reverse=True))
            self._pattern = re.compile(b"|".join([*named, PREFIX + b"[0-9a-f]{12}"]))
        return self._pattern

    def keep(self, value: bytes) -> None:
        self.notes[self._fingerprint(value)] = _KEPT

    def pin(self, unnamed: Iterable[str]) -> None:
        """A secret with one of these placeholders keeps it, also where a variable holds it."""
        for placeholder in unnamed:
            fingerprint = placeholder.removeprefix(PREFIX.decode())
            self._earlier.setdefault(fingerprint, placeholder)
            self.notes.setdefault(fingerprint, placeholder)

    def is_kept(self, value: bytes) -> bool:
        return self.notes.get(self._fingerprint(value)) == _KEPT

    def add(self, secret: bytes, name: str = "", *, exclusive: bool = True) -> None:
        """A placeholder made from a name outlives a rotation of the secret."""
        if not secret or PREFIX in secret or self.is_kept(secret):
            return
        if secret not in self.replacements:
            placeholder = self._choose(secret, name)
            self.secrets.setdefault(placeholder, secret)
            for spelling in spellings(secret):
                self.replacements.setdefault(spelling, placeholder)
            if len(secret) >= SHORTEST_SECRET:
                self.replacements.setdefault(*map(base64.b64encode, (secret, placeholder)))
        if exclusive:
            self._taken.add(self.replacements[secret])

    def _choose(self, secret: bytes, name: str) -> bytes:
        fingerprint, unnamed = self._fingerprint(secret), self.unnamed_placeholder(secret)
        self._met.add(fingerprint)
        by_name = PREFIX + re.sub(r"\W", "_", name, flags=re.ASCII).encode() if name else unnamed
        placeholder = self._earlier.get(fingerprint, "").encode() or by_name
        if placeholder in self._taken:
            placeholder = unnamed
        if name:
            self._named.add(placeholder)
            self._pattern = None
            self.notes[fingerprint] = placeholder.decode()
        return placeholder

    def add_spelling(self, spelled: bytes, secret: bytes) -> None:
        if secret in self.replacements:
            self.replacements.setdefault(spelled, self.replacements[secret])

    def note_in_file(self, found: Iterable[bytes]) -> None:
        """The working tree keeps these, and a replay of it may never send them."""
        for spelled in found:
            replacement = self.replacements[spelled]
            if len(spelled) <= _LONGEST_RECALLED and re.fullmatch(rb"[\w+/=]+", replacement):
                self.notes[self._fingerprint(spelled)] = f"{replacement.decode()} {len(spelled)}"

    def recall(self, files: Iterable[bytes]) -> None:
        """Finds, by their fingerprints, the secrets that the recording had in its files."""
        wanted = {
            key: int(length)
            for key, note in self.notes.items()
            if key not in self._met and (length := note.partition(" ")[2])
        }
        word = rb"(?<![A-Za-z0-9])(?=(\S{%d})(?![A-Za-z0-9]))"
        patterns = [re.compile(word % length) for length in set(wanted.values())]
        for data in files if patterns else ():
            for candidate in {found for pattern in patterns for found in pattern.findall(data)}:
                if (key := self._fingerprint(candidate)) not in wanted:
                    continue
                replacement = self.notes[key].partition(" ")[0].encode()
                if replacement.startswith(PREFIX):
                    self.add(candidate)
                else:
                    self.replacements.setdefault(candidate, replacement)
