"""The secrets of one run, each with its placeholder.

Invariants:
- A placeholder is unchanged by URL, JSON and shell quoting, so it stands for every such spelling.
- A spelling keeps the first placeholder that it gets, and `replacements` only grows. A base64 text
  with several secrets gains a placeholder as each becomes known.
- Two different secrets that an agent can see never share a placeholder.
"""

import base64
import hashlib
import hmac
import re
from collections.abc import Iterable, Mapping
from itertools import islice

from replay_mocks.codecs import rewrite
from replay_mocks.codecs.rewrite import WholeWord
from replay_mocks.placeholders import EXACT_PREFIX, PREFIX, SIGNATURE_PREFIX, SIGNER_DIGITS, UNNAMED
from replay_runner.trace.redaction import encoded, tokens
from replay_runner.trace.redaction.spellings import paired, spellings
from replay_runner.trace.redaction.values import SHORTEST_SECRET, is_plain

UNCHECKED = "unchecked"
"""The signer of a signature that a replay must repeat, since we cannot tell what it signs."""
_KEPT = "kept"
_LONGEST_RECALLED = 512
_SHORTEST_TRACE = 8
_FEW, _SHORT_TEXT = 200, 1024
_MOST_TRIED = 200


def placeholder_of_name(name: str) -> bytes:
    return PREFIX + re.sub(r"\W", "_", name, flags=re.ASCII).encode()


class Vault:
    """Holds a run's secrets, their spellings and their placeholders."""

    def __init__(self, salt: bytes, earlier: Mapping[str, str]) -> None:
        self._salt = salt
        self._earlier = {key: note.partition(" ")[0] for key, note in earlier.items()}
        self._taken: set[bytes] = set()
        self._named = {text.encode() for text in self._earlier.values() if text != _KEPT}
        self._pattern: re.Pattern[bytes] | None = None
        self._met: set[str] = set()
        self._placeholders: dict[bytes, bytes] = {}
        self._spelled: dict[bytes, bytes] = {}
        """Each key of `replacements`, which may be a `WholeWord`, by its bytes."""
        self._lengths: set[int] = set()
        self.replacements: dict[bytes, bytes] = {}
        self.not_in_code: set[bytes] = set()
        """The keys of `replacements` that source code may hold with another meaning."""
        self.in_base64: dict[bytes, bytes] = {}
        """Its keys show that a base64 text may hold a secret."""
        self.secrets: dict[bytes, bytes] = {}
        """By placeholder, the first that was given it."""
        self.shapes: dict[bytes, str] = {}
        """By placeholder, the shapes that the secret's own bytes do not show."""
        self.stand_ins: dict[bytes, bytes] = {}
        """By placeholder, in a replay."""
        self.in_use: set[bytes] = set()
        """The placeholders of what the run was given or sent as a credential."""
        self.fernet_keys: dict[bytes, bytes] = {}
        self.notes = dict(earlier)
        """What a replay must know, by fingerprint: `kept`, or a placeholder and maybe a length."""
        self.keeps_everything = False
        """While it is set, whatever is taken for a secret is noted as one to keep."""

    def fingerprint(self, secret: bytes) -> str:
        return hmac.digest(self._salt, secret, "sha256").hex()[:12]

    def unnamed_placeholder(self, secret: bytes) -> bytes:
        return PREFIX + self.fingerprint(secret).encode()

    def placeholder_pattern(self) -> re.Pattern[bytes]:
        if self._pattern is None:
            named = map(re.escape, sorted(self._named, key=len, reverse=True))
            self._pattern = re.compile(b"|".join([*named, UNNAMED.pattern]))
        return self._pattern

    def keep(self, value: bytes) -> None:
        self.notes[self.fingerprint(value)] = _KEPT

    def pin(self, unnamed: Iterable[str]) -> None:
        """Has each of these placeholders stay with its secret, also where a variable holds the secret."""
        for placeholder in unnamed:
            fingerprint = placeholder.removeprefix(PREFIX.decode())
            self._earlier.setdefault(fingerprint, placeholder)
            self.notes.setdefault(fingerprint, placeholder)

    def is_kept(self, value: bytes) -> bool:
        if self.keeps_everything and PREFIX not in value:
            self.keep(value)
        return self.notes.get(self.fingerprint(value)) == _KEPT

    def was_named_earlier(self, value: bytes) -> bool:
        return self._earlier.get(self.fingerprint(value), _KEPT) != _KEPT

    def rotated(self) -> set[str]:
        """Returns the named placeholders that an earlier run had for other values than were met now."""
        same = {self._earlier[key] for key in self._met & self._earlier.keys()}
        new = (
            self.notes.get(key, "").partition(" ")[0] for key in self._met - self._earlier.keys()
        )
        return set(self._earlier.values()).intersection(new) - same - {_KEPT}

    def clean(self, data: bytes) -> bytes:
        """Replaces the secrets that are known so far."""
        is_quicker_by_length = len(self.replacements) > _FEW and len(data) < _SHORT_TEXT
        found = self._occurring_in(data) if is_quicker_by_length else self.replacements
        return self.replace(data, found)

    def replace(self, data: bytes, replacements: Mapping[bytes, bytes]) -> bytes:
        """Makes these replacements, but none inside a placeholder."""
        return rewrite.replace(data, replacements, self.placeholder_pattern())

    def _occurring_in(self, data: bytes) -> dict[bytes, bytes]:
        """Returns the replacements that occur, as fast for thousands of secrets as for one per length."""
        spelled = self._spelled
        for old in islice(reversed(self.replacements), len(self.replacements) - len(spelled)):
            spelled[old] = old
            self._lengths.add(len(old))
        pieces = (
            data[at : at + size] for size in self._lengths for at in range(len(data) - size + 1)
        )
        return {spelled[piece]: self.replacements[piece] for piece in pieces if piece in spelled}

    def replacements_in_use(self) -> dict[bytes, bytes]:
        """Returns those of stand-ins, and of the credentials in use that are no plain words."""
        given = set(self.stand_ins.values())
        return {
            old: new
            for old, new in self.replacements.items()
            if old in given or (new in self.in_use and not isinstance(old, WholeWord))
        }

    def keys_to_try(self) -> list[tuple[bytes, bytes]]:
        """Returns the first secrets and stand-ins, each after its placeholder."""
        tables = self.stand_ins, self.secrets
        return [pair for table in tables for pair in islice(table.items(), _MOST_TRIED)]

    def placeholder(
        self, secret: bytes, name: str = "", *, exclusive: bool = True, signer: str | None = None
    ) -> bytes:
        """Gives the secret a placeholder, and replaces it nowhere.

        A placeholder made from a name outlives a rotation of the secret. `signer` is given for a
        signature: it names the key that made it, or is empty where that is not known.
        """
        placeholder = self._placeholders.get(secret) or self.replacements.get(secret)
        if not placeholder:
            placeholder = self._placeholders[secret] = self._choose(secret, name, signer)
            self.secrets.setdefault(placeholder, secret)
        if exclusive:
            self._taken.add(placeholder)
        return placeholder

    def add(
        self, secret: bytes, name: str = "", *, exclusive: bool = True, signer: str | None = None
    ) -> None:
        """Has the secret replaced wherever it occurs."""
        if secret and PREFIX not in secret and not self.is_kept(secret):
            chosen = self.placeholder(secret, name, exclusive=exclusive, signer=signer)
            self.replace_everywhere(secret, chosen)

    def add_word(self, secret: bytes, name: str = "", *, exclusive: bool = True) -> None:
        """Has the secret replaced wherever it is a word by itself."""
        if PREFIX not in secret and not self.is_kept(secret):
            placeholder = self.placeholder(secret, name, exclusive=exclusive)
            for spelling in spellings(secret):
                self.replacements.setdefault(WholeWord(spelling), placeholder)
            self._look_for_in_base64(secret, placeholder)

    def add_pair(self, old: bytes, new: bytes) -> None:
        """Has one text replaced by another, which is spelled as the first was."""
        for pair in paired(old, new):
            self.replacements.setdefault(*pair)

    def add_with_label(self, label: bytes, spelled: bytes, new: bytes) -> None:
        """Has a value that may occur by chance replaced only after the text that names it."""
        for old, replacement in paired(label + spelled, label + new):
            if old not in self.replacements:
                self.replacements[WholeWord(old)] = replacement
                self.not_in_code.add(old)

    def replace_everywhere(self, value: bytes, placeholder: bytes) -> None:
        if value in self.replacements:
            return
        for spelling in spellings(value):
            self.replacements.setdefault(spelling, placeholder)
        if tokens.FERNET_KEY.fullmatch(value):
            self.fernet_keys[value] = placeholder
        if len(value) >= SHORTEST_SECRET and not placeholder.startswith(SIGNATURE_PREFIX):
            self.replacements.setdefault(*map(base64.b64encode, (value, placeholder)))
            self._look_for_in_base64(value, placeholder)

    def _look_for_in_base64(self, value: bytes, placeholder: bytes) -> None:
        traces = (trace for trace in encoded.traces_of(value) if len(trace) >= _SHORTEST_TRACE)
        self.in_base64 |= dict.fromkeys(traces, placeholder)

    def _choose(self, secret: bytes, name: str, signer: str | None) -> bytes:
        fingerprint, unnamed = self.fingerprint(secret), self.unnamed_placeholder(secret)
        self._met.add(fingerprint)
        usual = unnamed
        if signer == UNCHECKED:
            usual = EXACT_PREFIX + fingerprint.encode()
        elif signer is not None:
            mark = hashlib.sha256(signer.encode()).hexdigest()[:SIGNER_DIGITS]
            usual = SIGNATURE_PREFIX + (mark + fingerprint[SIGNER_DIGITS:]).encode()
        placeholder = self._earlier.get(fingerprint, "").encode()
        placeholder = placeholder or (placeholder_of_name(name) if name else usual)
        if placeholder in self._taken:
            placeholder = unnamed
        if name:
            self._named.add(placeholder)
            self.in_use.add(placeholder)
            self._pattern = None
            self.notes[fingerprint] = placeholder.decode()
        return placeholder

    def add_spelling(self, spelled: bytes, secret: bytes) -> None:
        if secret in self.replacements and spelled not in self.replacements:
            key = WholeWord(spelled) if len(spelled) < SHORTEST_SECRET else spelled
            self.replacements[key] = self.replacements[secret]

    def note_in_file(self, found: Iterable[bytes]) -> None:
        """Notes a file's secrets. The working tree keeps them, and a replay of it may never send them."""
        for spelled in found:
            replacement = self.replacements[spelled]
            is_alone = spelled not in self.not_in_code and re.fullmatch(rb"[\w+/=]+", replacement)
            if is_alone and len(spelled) <= _LONGEST_RECALLED:
                self.notes[self.fingerprint(spelled)] = f"{replacement.decode()} {len(spelled)}"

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
                if (key := self.fingerprint(candidate)) not in wanted:
                    continue
                replacement = self.notes[key].partition(" ")[0].encode()
                if not replacement.startswith(PREFIX):
                    self.replacements.setdefault(candidate, replacement)
                elif is_plain(candidate):
                    self.add_word(candidate)
                else:
                    self.add(candidate)
