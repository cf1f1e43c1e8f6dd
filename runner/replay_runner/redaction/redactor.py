"""Learns secrets, and replaces each with its placeholder.

Invariants:
- Redacting twice changes nothing, because a replayed agent sends the placeholders it was given.
- A placeholder is unchanged by URL, JSON and shell quoting, so it stands for every such spelling.
- Two different secrets of one run never share a placeholder.
"""

import base64
import hmac
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import quote_from_bytes

from replay_mocks.codecs import rewrite
from replay_runner.config import RedactSettings
from replay_runner.redaction import recognise

PREFIX = b"REPLAY_SECRET_"
_LONG_BODY = 16384
_LONGEST_SHAPE = 8192


def _spellings(secret: bytes) -> set[bytes]:
    quoted = quote_from_bytes(secret, safe="").encode()
    escaped = json.dumps(secret.decode("utf-8", "replace"))[1:-1].encode()
    return {
        secret, quoted, quoted.replace(b"%20", b"+"), quote_from_bytes(secret).encode(),
        escaped, escaped.replace(b"/", b"\\/"), escaped.replace(b"\\", b"\\\\"),
    }  # fmt: skip


class Redactor:
    def __init__(
        self, salt: bytes, settings: RedactSettings, earlier: Mapping[str, str] | None = None
    ) -> None:
        """`earlier` maps fingerprints to the placeholders that they had in the recording."""
        self._salt = salt
        self.settings = settings
        self._patterns = [re.compile(pattern.encode()) for pattern in settings.patterns if pattern]
        self._earlier = dict(earlier or {})
        self._placeholders: dict[bytes, bytes] = {}
        self._kept: set[bytes] = set()
        self._scanned = b""
        self.replacements: dict[bytes, bytes] = {}
        self.named = dict(self._earlier)
        """The fingerprint of each secret whose placeholder comes from its name."""

    def _fingerprint(self, secret: bytes) -> str:
        return hmac.digest(self._salt, secret, "sha256").hex()[:12]

    def stand_in(self, value: bytes) -> bytes:
        """For one place that is known to hold a credential, however short or plain it is."""
        cleaned = self.clean(value)
        if PREFIX in cleaned or not value or value in self._kept:
            return cleaned
        return PREFIX + self._fingerprint(value).encode()

    def is_secret_name(self, name: str) -> bool:
        if name.lower() in map(str.lower, self.settings.keep):
            return False
        return name.lower() in map(str.lower, self.settings.names) or recognise.is_secret_name(name)

    def learn(self, secret: bytes, name: str = "") -> None:
        if token := recognise.JWT.search(secret):
            secret, name = token[1], ""
        if len(secret) < recognise.SHORTEST_SECRET or PREFIX in secret:
            return
        if secret in self._placeholders or secret in self._kept:
            return
        fingerprint = self._fingerprint(secret)
        label = re.sub(r"\W", "_", name, flags=re.ASCII) or fingerprint
        placeholder = self._earlier.get(fingerprint, "").encode() or PREFIX + label.encode()
        if placeholder in self._placeholders.values():
            placeholder = PREFIX + fingerprint.encode()
        if name:
            self.named[fingerprint] = placeholder.decode()
        self._placeholders[secret] = placeholder
        self.replacements |= dict.fromkeys(_spellings(secret), placeholder)
        self.replacements[base64.b64encode(secret)] = base64.b64encode(placeholder)

    def learn_variables(
        self, variables: Iterable[tuple[str, str]], *, dotenv: bool = False
    ) -> None:
        for name, text in sorted(variables):
            value = os.fsencode(text)
            is_place = re.match(r"\w+://", text) or (text[:1] == "/" and os.path.exists(text))
            if name in self.settings.keep:
                self._kept.add(value)
            elif name in self.settings.names:
                self.learn(value, name)
            elif self.is_secret_name(name) and not is_place:
                self.learn(re.sub(rb"(?i)^(bearer|token) ", b"", value), name)
            elif dotenv and recognise.looks_like_a_key(value):
                self.learn(value)

    def learn_command(self, command: Sequence[str]) -> None:
        for word, following in zip(command, [*command[1:], ""], strict=True):
            name, equals, value = word.partition("=")
            if re.fullmatch(r"--[\w-]+" + r"|\w+" * bool(equals), name) and self.is_secret_name(
                name
            ):
                secret = os.fsencode(value if equals else following)
                if not secret.startswith(b"-") and not os.path.exists(secret):
                    self.learn(secret)

    def scan(self, data: bytes) -> None:
        """Learns the secrets that can be told by their shape."""
        for pattern in self._patterns:
            for found in pattern.finditer(data):
                self._learn_match(found[1 if found.lastindex else 0] or b"")
        if len(data) > _LONG_BODY:
            data, self._scanned = data[self._already_scanned(data) :], data
        for secret in recognise.by_shape(data):
            self.learn(secret)

    def _learn_match(self, value: bytes) -> None:
        """The user's own patterns hold for short values too."""
        self.learn(value)
        if 0 < len(value) < recognise.SHORTEST_SECRET and value not in PREFIX:
            self.replacements.setdefault(value, PREFIX + self._fingerprint(value).encode())

    def _already_scanned(self, data: bytes) -> int:
        """A conversation repeats its history in each request."""
        shared, view = 0, memoryview(self._scanned)
        while shared < len(view) and data.startswith(
            view[shared : shared + _LONGEST_SHAPE], shared
        ):
            shared += _LONGEST_SHAPE
        return data.rfind(b'"', 0, max(shared - 2 * _LONGEST_SHAPE, 0)) + 1

    def clean(self, data: bytes) -> bytes:
        """Replaces the secrets that are known so far."""
        return rewrite.replace(data, self.replacements)

    def chunks(self, chunks: Sequence[bytes]) -> list[bytes]:
        data = b"".join(chunks)
        self.scan(data)
        self.scan(b"\n".join(rewrite.reassembled(data)))
        return rewrite.replace_in_chunks(chunks, self.replacements)

    def data(self, data: bytes) -> bytes:
        return self.chunks([data])[0]

    def text(self, text: str) -> str:
        return os.fsdecode(self.data(os.fsencode(text)))
