"""Learns secrets from what passes through it, and replaces each with its placeholder.

Redacting twice changes nothing, because a replayed agent sends the placeholders it was given.
"""

import codecs
import contextlib
import os
import re
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from urllib.parse import unquote_to_bytes

from replay_mocks.codecs import rewrite
from replay_runner.config import RedactSettings
from replay_runner.redaction import dotenv, password_options, recognise
from replay_runner.redaction.file_secrets import FileSecrets
from replay_runner.redaction.personal import Pseudonyms
from replay_runner.redaction.vault import PREFIX, Vault

_SHORT_TEXT = 256
_MOST_REMEMBERED = 1024
_LONG_BODY = 16384
_LONGEST_SHAPE = 8192
_SHORTEST_NAMED = 4
_PARAMETER = re.compile(rb"(?:^|(?<=[?&]))([\w.%-]++)=([^&#\s]*+)")
_VAGUE_PARAMETERS = (b"key", b"sig", b"signature", b"x-amz-signature", b"x-goog-signature")
_PLACE = re.compile(rb"\w++://|(?:~|\.\.?)/|[\w./-]+\.(?:json|pem|key|p12|txt|ya?ml|toml)\Z")


def _is_place(value: bytes) -> bool:
    return bool(_PLACE.match(value)) or (b"/" in value and os.path.exists(value))


def _as_utf8(data: bytes) -> tuple[bytes, str]:
    """Some Windows tools save text as UTF-16. Returns that encoding too, or ""."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16-le" if data.startswith(codecs.BOM_UTF16_LE) else "utf-16-be"
        with contextlib.suppress(UnicodeError):
            return data.decode(encoding).encode(), encoding
    return data, ""


def _unescaped(spelled: bytes) -> bytes:
    return re.sub(rb"\\u00(..)|\\(/)", lambda m: m[2] or bytes.fromhex(m[1].decode()), spelled)


class Redactor:
    def __init__(
        self, salt: bytes, settings: RedactSettings, earlier: Mapping[str, str] | None = None
    ) -> None:
        """`earlier` is given in a replay: the notes that the recording's vault left."""
        self.vault = Vault(salt, earlier or {})
        self._is_replay = earlier is not None
        self._patterns = [re.compile(pattern) for pattern in settings.patterns]
        self._fields = recognise.field_patterns(settings.names)
        self._names = {name.lower() for name in settings.names}
        self._keep = {name.lower() for name in settings.keep}
        self._scanned = b""
        self._looked_at: dict[bytes, int] = {}
        self._pseudonyms = Pseudonyms(self.vault, salt, settings.personal)
        self._files = FileSecrets(self.vault, self.is_secret_name, self.is_kept_name)
        self.patterned: set[bytes] = set()
        """The unnamed placeholders of what the user's patterns found."""

    def is_kept_name(self, name: str) -> bool:
        return name.lower() in self._keep

    def is_secret_name(self, name: str) -> bool:
        is_secret = name.lower() in self._names or recognise.is_secret_name(name)
        return is_secret and not self.is_kept_name(name)

    def learn(self, secret: bytes, name: str = "", *, exclusive: bool = True) -> None:
        if self.vault.is_kept(secret):
            return
        if token := recognise.JWT.search(secret):
            secret, name = token[1], ""
        if recognise.could_be_secret(secret):
            self.vault.add(secret, name, exclusive=exclusive)

    def learn_under(self, name: str, value: bytes) -> None:
        """For a value whose name says that it is secret. The user's word holds for short ones too."""
        if name.lower() in self._names and len(value) >= _SHORTEST_NAMED:
            self.vault.add(value)
        elif self.clean(value) == value:
            self.learn(value)

    def stand_in(self, value: bytes) -> bytes:
        """For one place that is known to hold a credential, however short or plain it is."""
        cleaned = self.clean(value)
        if PREFIX in cleaned or not value or self.vault.is_kept(value):
            return cleaned
        return self.vault.unnamed_placeholder(value)

    def learn_variables(self, variables: Iterable[tuple[str, str]]) -> None:
        # A replayed agent never gets the caller's variables, so they leave their names to `.env`.
        pairs = sorted((name, os.fsencode(text)) for name, text in variables)
        self._learn_variables(pairs, exclusive=not self._is_replay)

    def _learn_variables(self, pairs: list[tuple[str, bytes]], *, exclusive: bool = True) -> None:
        for name, value in pairs:
            if self.is_kept_name(name):
                for kept in (value, *recognise.by_shape(value)):
                    self.vault.keep(kept)
        for name, value in pairs:
            bare = re.sub(rb"(?i)^(?:bearer|token|basic) ", b"", value.strip())
            if name.lower() in self._names and len(bare) >= _SHORTEST_NAMED:
                self.vault.add(bare, name, exclusive=exclusive)
            elif self.is_secret_name(name) and not _is_place(value):
                self.learn(bare, name, exclusive=exclusive)
        for name, value in pairs:
            if value in recognise.by_shape(value):
                self.learn(value, name, exclusive=exclusive)
            elif b"://" in value and not self.is_kept_name(name):
                self.learn_parameters(value.partition(b"?")[2])

    def learn_dotenv(self, data: bytes) -> None:
        # The last assignment to a name is the one in force, so it gets the name's placeholder.
        found = list(dotenv.assignments(_as_utf8(data)[0]))[::-1]
        found.sort(key=lambda line: line.name)
        self._learn_variables([(line.name, line.value) for line in found if not line.is_comment])
        for name, value, spelled, _ in found:
            is_key = self.is_secret_name(name) and recognise.looks_generated(value)
            if (is_key or recognise.looks_like_a_key(value)) and not _is_place(value):
                self.learn_under("", value)
            self.vault.add_spelling(spelled, value)

    def learn_command(self, command: Sequence[str]) -> None:
        for found in password_options.passwords(os.fsencode(" ".join(command))):
            self.learn_under(found.name, found.value)
        for word, following in zip(command, [*command[1:], ""], strict=True):
            name, equals, value = word.partition("=")
            is_flag = re.fullmatch(r"--(?!no-)[\w-]+", name)
            if (is_flag or (equals and name.isidentifier())) and self.is_secret_name(
                name.lstrip("-")
            ):
                secret = os.fsencode(value if equals else following)
                is_prose = b" " in secret and "pass" not in name.lower()
                if not (secret.startswith(b"--") or is_prose or os.path.exists(secret)):
                    self.learn_under(name.lstrip("-"), secret)
            if "://" in word:
                self.learn_parameters(os.fsencode(word.partition("?")[2]))

    def learn_parameters(self, text: bytes) -> None:
        """In a query or a form."""
        for name, spelled in _PARAMETER.findall(text):
            value = unquote_to_bytes(spelled.replace(b"+", b" "))
            if unquote_to_bytes(spelled) in self.vault.replacements:
                value = unquote_to_bytes(spelled)  # its sender did not quote a plus sign
            if self.is_kept_name(name.decode()):
                continue
            if name.lower() in _VAGUE_PARAMETERS and name.lower().decode() not in self._names:
                if len(value) >= 16 and recognise.looks_generated(value) and b"." not in value:
                    self.learn_under("", value)
            elif self.is_secret_name(name.decode()) and not re.match(rb"\w++://", value):
                self.learn_under(name.decode(), value)
            self.vault.add_spelling(spelled, value)

    def scan(self, data: bytes) -> None:
        """Learns the secrets that can be told by their shape."""
        if len(data) <= _SHORT_TEXT:
            # Headers repeat, and a second look finds more only once more secrets are known.
            if self._looked_at.get(data) == len(self.vault.replacements):
                return
            if len(self._looked_at) > _MOST_REMEMBERED:
                self._looked_at.clear()
            self._looked_at[data] = len(self.vault.replacements)
        if self._patterns:
            self._scan_for_patterns(data.decode("utf-8", "surrogateescape"))
        if len(data) > _LONG_BODY:
            data, self._scanned = data[self._already_scanned(data) :], data
        self.scan_for_shapes(data)

    def scan_for_shapes(self, data: bytes) -> None:
        self._pseudonyms.scan(data)
        self._files.scan_for_plain(data)
        for secret in recognise.by_shape(data):
            self.learn(secret)
        for before, spelled in recognise.URL_PASSWORD.findall(data):
            self._learn_url_password(before, spelled)
        for name, spelled in (pair for field in self._fields for pair in field.findall(data)):
            value, name = _unescaped(spelled), name.decode().lower()
            if name in self._names:
                self.learn_under(name, value)
            elif name not in self._keep and recognise.looks_generated(value):
                self.learn(value)
            self.vault.add_spelling(spelled, value)

    def _learn_url_password(self, before: bytes, spelled: bytes) -> None:
        """Documentation is full of `user:password@`, so a plain word is replaced only there."""
        password = unquote_to_bytes(spelled)
        if recognise.is_reference(spelled) or PREFIX in spelled:
            return
        if recognise.looks_generated(password):
            self.learn(password)
        self.vault.add_spelling(spelled, password)
        if password not in self.vault.replacements and not self.vault.is_kept(password):
            hidden = before + self.vault.unnamed_placeholder(password) + b"@"
            self.vault.replacements.setdefault(before + spelled + b"@", hidden)

    def _scan_for_patterns(self, text: str) -> None:
        """The user's own patterns hold for short values too, but not inside a placeholder."""
        placeholders = re.finditer(self.vault.placeholder_pattern().pattern.decode(), text)
        spans = [found.span() for found in placeholders]
        for pattern in self._patterns:
            for found in pattern.finditer(text):
                group = next((n for n, part in enumerate(found.groups(), 1) if part), 0)
                start, end = found.span(group)
                before = bisect_left(spans, (end, 0))
                if not before or spans[before - 1][1] <= start:
                    self.vault.add(value := found[group].encode("utf-8", "surrogateescape"))
                    self.patterned.add(self.vault.unnamed_placeholder(value))

    def _already_scanned(self, data: bytes) -> int:
        """A conversation repeats its history in each request."""
        shared, view = 0, memoryview(self._scanned)
        while shared < len(view) and data.startswith(
            view[shared : shared + _LONGEST_SHAPE], shared
        ):
            shared += _LONGEST_SHAPE
        return data.rfind(b'"', 0, max(shared - 2 * _LONGEST_SHAPE, 0)) + 1

    def _known(self, since: int) -> Mapping[bytes, bytes]:
        known = self.vault.replacements
        return dict(islice(known.items(), since, None)) if since else known

    def clean(self, data: bytes, since: int = 0) -> bytes:
        """Replaces the secrets that are known so far, but for the first `since` spellings."""
        return rewrite.replace(data, self._known(since), self.vault.placeholder_pattern())

    def scan_file(self, path: str, data: bytes, *, is_written: bool = False) -> None:
        """`path` is absolute outside the workspace. `is_written` is for what the agent wrote."""
        self.scan(os.fsencode(path))
        data = _as_utf8(data)[0]
        self.scan(data)
        self.scan(b"\n".join(rewrite.reassembled(data)))
        self._files.scan(path, data, is_written=is_written)

    def clean_file(self, data: bytes, since: int = 0) -> bytes:
        text, encoding = _as_utf8(data)
        known = self._files.fit_for(text, self._known(since))
        cleaned = rewrite.replace(self._files.edited(text), known, self.vault.placeholder_pattern())
        if cleaned == text:
            return data
        self._files.note_cleaned(text, cleaned)
        self.vault.note_in_file(rewrite.present(text, known))
        return cleaned.decode(errors="replace").encode(encoding) if encoding else cleaned

    def chunks(self, chunks: Sequence[bytes]) -> list[bytes]:
        data = b"".join(chunks)
        self.scan(data)
        self.scan(b"\n".join(rewrite.reassembled(data)))
        spared = self.vault.placeholder_pattern()
        return rewrite.replace_in_chunks(chunks, self.vault.replacements, spared)

    def messages(self, messages: Sequence[bytes]) -> list[bytes]:
        """For one side of a WebSocket, whose messages may be the deltas of a text."""
        self.scan(b"\n".join(rewrite.joined_deltas(b"\n".join(messages))))
        spared = self.vault.placeholder_pattern()
        return rewrite.replace_in_messages(messages, self.vault.replacements, spared)

    def data(self, data: bytes) -> bytes:
        return self.chunks([data])[0]

    def text(self, text: str) -> str:
        return os.fsdecode(self.data(os.fsencode(text)))
