"""Learns the credentials that a credential file holds, however plain their values are.

A value that may occur by chance, such as `1234` or a word that the project's code uses, is
replaced in its file, and elsewhere only together with the name that it has there.
"""

import base64
import hashlib
import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote_to_bytes

from replay_mocks.placeholders import PREFIX
from replay_runner.trace.redaction import encoded, fields, private_keys, tokens, values
from replay_runner.trace.redaction.credential_files import credentials
from replay_runner.trace.redaction.fields import Field
from replay_runner.trace.redaction.learner import Learner
from replay_runner.trace.redaction.project_words import is_code
from replay_runner.trace.redaction.spellings import paired, spellings

_LONGEST_LABEL = 200
_UNMISTAKABLE = 24
_AFTER_A_LABEL = re.compile(
    rb"(?i)((?:passw(?:or)?d|passphrase|pass|pwd|secret|token|api[_-]?key)"
    rb"""(?:\\?["'])? ?[:=\s] ?(?:\\?["'])?)([^\s"'\\&,;<]++)"""
)
_SCHEME = re.compile(rb"(?i)(?:[\w-]++: *+(?=bearer |basic |token ))?(?:(bearer|basic|token) ++)")
_BEFORE_VALUE = {"extraheader": rb"[\w-]++: *+", "api-key": rb"[a-z_]++=(?=[^=])"}
_BASE64_NAMES = ("auth", "_auth", "_password", "npmauthident", "client-key-data")
_PLACEHOLDER_END = re.compile(rb"[A-Z0-9_]++|[A-Z_]*+[0-9a-f]{12}")


def _decoded(text: bytes) -> bytes:
    plain = encoded.decoded(text)
    return plain if re.fullmatch(rb"[^\0-\x08\x0e-\x1f]++", plain) else b""


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


class FileSecrets:
    def __init__(self, learner: Learner) -> None:
        self._learner, self._vault = learner, learner.vault
        self._edited: dict[bytes, bytes] = {}
        self._plain: set[bytes] = set()
        self._code: set[int] = set()

    def note_if_code(self, path: str, data: bytes) -> None:
        if is_code(path) and not path.startswith("/"):
            self._code.add(hash(data))

    def scan(self, path: str, data: bytes, *, is_written: bool) -> None:
        self.note_if_code(path, data)
        edits = []
        found = credentials(path, data, self._learner.is_secret_name)
        for field in (
            _without_scheme(f, data) for f in found if not self._learner.is_kept_name(f.name)
        ):
            if new := self._learn(field, data[field.start : field.end]):
                edits.append((field, b'"' + new + b'"' if field.needs_quotes else new))
        if ".claude.json" in path:
            edits += self._key_endings(data)
        for field, new in edits:
            if not is_written and data[field.start : field.end] not in self._vault.replacements:
                self._learn_with_label(data, field, new)
        if edits:
            self._edited[_digest(data)] = b"".join(_edited_parts(data, edits))

    def scan_for_plain(self, data: bytes) -> None:
        """Finds a file's plain password under another label, as in `PGPASSWORD=requests`."""
        for label, value in _AFTER_A_LABEL.findall(data) if self._plain else ():
            if value in self._plain and label + value not in self._vault.replacements:
                self._vault.not_in_code.add(label + value)
                new = label + self._vault.placeholder(value)
                self._vault.replacements[label + value] = new

    def edited(self, data: bytes) -> bytes:
        """A file that was scanned, with a placeholder in the place of each credential."""
        return self._edited.get(_digest(data), data) if self._edited else data

    def fit_for(self, data: bytes, known: Mapping[bytes, bytes]) -> Mapping[bytes, bytes]:
        """Returns the replacements that fit the data. In code, `password = requests` is no secret."""
        if not self._vault.not_in_code or hash(data) not in self._code:
            return known
        return {old: new for old, new in known.items() if old not in self._vault.not_in_code}

    def note_cleaned(self, data: bytes, cleaned: bytes) -> None:
        if hash(data) in self._code:
            self._code.add(hash(cleaned))

    def _learn(self, field: Field, spelled: bytes) -> bytes:
        """Returns what takes the value's place in the file, or nothing if its shape decides."""
        value = field.value
        is_left = PREFIX in value or b"PRIVATE KEY" in value or self._vault.is_kept(value)
        if is_left or values.is_reference(value):
            return b""
        if token := next(tokens.jwts_in(value), None):
            self._learner.learn_signature(token)
            return b""
        if field.name.lower() in _BASE64_NAMES and (plain := _decoded(value)):
            return self._learn_encoded(field.name, plain, spelled)
        placeholder = self._placeholder(value)
        if value in self._vault.replacements and not field.needs_quotes:
            for spelling in (*spellings(spelled), unquote_to_bytes(spelled)):
                if len(spelling) >= values.SHORTEST_SECRET:
                    self._vault.add_spelling(spelling, value)
        return placeholder

    def _placeholder(self, value: bytes) -> bytes:
        if not value.isdigit() or not values.is_plain(value):
            self._learner.learn(value, is_password=True)
        self._vault.in_use.add(placeholder := self._vault.placeholder(value))
        return placeholder

    def _learn_encoded(self, name: str, plain: bytes, spelled: bytes) -> bytes:
        """Returns base64 with placeholders inside. Clients decode it, and expect a name before a password."""
        if PREFIX in plain or self._vault.is_kept(plain):
            return b""
        user, colon, password = plain.partition(b":")
        if not colon or "auth" not in name.lower():
            user, colon, password = b"", b"", plain
        if not password or values.looks_like_a_key(user):
            user = self._placeholder(user)
        new = base64.b64encode(user + colon + (password and self._placeholder(password)))
        if len(spelled) >= values.SHORTEST_SECRET:
            self._vault.add_pair(spelled, new)
        return new

    def _learn_with_label(self, data: bytes, field: Field, new: bytes) -> None:
        """Learns a value with its label, for when the agent prints the file or sends it to a model."""
        if new.startswith(PREFIX) and not values.is_stock(field.value):
            self._plain.add(field.value)
        label = data[max(field.label, field.start - _LONGEST_LABEL) : field.start]
        old = label + data[field.start : field.end]
        if not label or len(old) < values.SHORTEST_SECRET:
            return
        following = data[field.end : field.end + 1].strip(b"\r\n")
        # What follows keeps `password=abc` from being found in `password=abcdef`.
        endings = [following] if following else [b"\n", b"\r\n"]
        endings = [b""] if len(old) >= _UNMISTAKABLE else endings
        pairs = [pair for end in endings for pair in paired(old + end, label + new + end)]
        if not following:  # as the last line of a JSON string
            pairs += [(before + b'"', after + b'"') for before, after in paired(old, label + new)]
        for spelled, replacement in pairs:
            if spelled not in self._vault.replacements:
                self._vault.replacements[spelled] = replacement
                self._vault.not_in_code.add(spelled)

    def learn_key_lines(self, path: str, data: bytes) -> None:
        """Learns each line of a private key. Agents show files with line numbers, which hide its shape."""
        for key in private_keys.bodies_in(data) if not is_code(path) else ():
            for line in private_keys.long_lines(key):
                self._vault.add_spelling(line, key)

    def _key_endings(self, data: bytes) -> Iterator[tuple[Field, bytes]]:
        """Yields the last 20 characters by which Claude Code remembers keys, each with a replacement."""
        endings = {secret[-20:]: name[-20:] for name, secret in self._vault.secrets.items()}
        for field in fields.in_json(data):
            value = field.value
            is_ending = field.name in ("approved", "rejected") and value
            if is_ending and not (_PLACEHOLDER_END.fullmatch(value) or PREFIX in value):
                yield field, endings.get(value) or self._vault.unnamed_placeholder(value)[-20:]


def _without_scheme(field: Field, data: bytes) -> Field:
    """Leaves `Bearer ` and the like in the file."""
    found = _SCHEME.match(field.value)
    name = "auth" if found and found[1].lower() == b"basic" else field.name
    if not found and (pattern := _BEFORE_VALUE.get(field.name.lower())):
        found = re.match(pattern, field.value)
    if not (found and found.end() < len(field.value) and data.startswith(found[0], field.start)):
        return field
    value, start = field.value[found.end() :], field.start + found.end()
    return field._replace(name=name, value=value, start=start)


def _edited_parts(data: bytes, edits: list[tuple[Field, bytes]]) -> Iterator[bytes]:
    at = 0
    for field, new in sorted(edits, key=lambda edit: (edit[0].start, -edit[0].end)):
        if field.start >= at:
            yield data[at : field.start] + new
        at = max(at, field.end)
    yield data[at:]
