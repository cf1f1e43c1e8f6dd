"""Gives a replayed agent, for each placeholder, a text of the same shape as the secret.

Invariants:
- The vault turns every stand-in back into its placeholder, so traces hold only placeholders.
- No secret of the machine that replays is ever given out.
"""

import base64
import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from replay_mocks import placeholders
from replay_mocks.codecs import rewrite
from replay_mocks.exchange import Body, Request, Response
from replay_runner.trace.redaction import archives, encoded, private_keys, shapes, tokens
from replay_runner.trace.redaction.sqlite_cells import edit_file
from replay_runner.trace.redaction.text_files import as_utf8, edit_as_utf8
from replay_runner.trace.redaction.vault import Vault

_IN_BASE64 = dict.fromkeys(encoded.traces_of(placeholders.PREFIX), b"")
_AFTER_PEM_START = re.compile(rb"-----((?:\\++[rn]|\s)++)(" + placeholders.ANY.pattern + rb")")
_NEEDS_NO_QUOTING = re.compile(rb"[\w.~+/=:!-]++")
_NUMBER = "number "


def shapes_in(vault: Vault) -> dict[bytes, str]:
    """Returns the shape of each of the vault's secrets, by its placeholder."""
    found = {name: shapes.describe(secret) for name, secret in vault.secrets.items()}
    noted = {name: shape for name, shape in vault.shapes.items() if shape}
    return found | {name: _without_secrets(shape, vault) for name, shape in noted.items()}


def _without_secrets(shape: str, vault: Vault) -> str:
    """Redacts the base64 in a shape: a JWT's claims or a Fernet token's text may hold a secret."""
    if not shape.startswith(("hmac ", "fernet ")):
        return shape
    start, _, text = shape.encode().rpartition(b" ")
    edits = encoded.replacements(text, rewrite.places(text, vault.in_base64), vault.clean)
    return (start + b" " + rewrite.replace(text, edits)).decode()


def shape_of_number(secret: bytes) -> str:
    """Returns the shape of a secret that JSON held with no quotes."""
    return _NUMBER + shapes.describe(secret)


def placeholders_in(file: bytes) -> set[bytes]:
    """Returns those of a redacted file, also where they are in base64 or in an archive."""
    found: set[bytes] = set()

    def note(data: bytes) -> bytes:
        found.update(placeholders.ANY.findall(data))
        encoded.replacements(data, rewrite.places(data, _IN_BASE64), note)
        return data

    for content in (file, *(content for _, content in archives.members(file))):
        note(as_utf8(content))
    return found


class StandIns:
    def __init__(self, vault: Vault, recorded: Mapping[bytes, str]) -> None:
        """`recorded` has the recording's shapes. The vault may know those of the working tree."""
        self._vault = vault
        self.shapes = shapes_in(vault) | dict(recorded)
        self._given = vault.stand_ins
        self._keys: dict[bytes, bytes] = {}
        self._lengths = sorted(set(map(len, (*self._given, *self.shapes))), reverse=True)
        # Those that are made with another's stand-in come last.
        for placeholder, shape in sorted(self.shapes.items(), key=lambda pair: " " in pair[1]):
            with contextlib.suppress(ValueError, KeyError, OverflowError):  # a forged shape
                self._add(placeholder, self._make(placeholder, shape))

    def _make(self, placeholder: bytes, shape: str) -> bytes:
        match shape.split(" "):
            case ["key", _, _, _, *passphrase]:
                given = self._given[passphrase[0].encode()] if passphrase else b""
                body = self._keys[placeholder] = private_keys.make(placeholder, shape, given)
                for text in (body, *private_keys.long_lines(body)):
                    self._vault.replace_everywhere(text, placeholder)
                return private_keys.on_one_line(body)
            case ["hmac", algorithm, key, signed]:
                return tokens.sign(self._given[key.encode()], self.data(signed.encode()), algorithm)
            case ["fernet", key, time, text]:
                plain = rewrite.replace(base64.b64decode(text), self._given)
                return tokens.encrypt(plain, self._given[key.encode()], int(time))
        return shapes.make(placeholder, shape.removeprefix(_NUMBER))

    def _add(self, placeholder: bytes, stand_in: bytes) -> None:
        self._given[placeholder] = stand_in
        self._vault.replace_everywhere(stand_in, placeholder)

    @contextlib.contextmanager
    def hearing_the_agent(self) -> Iterator[None]:
        """Makes each secret that the agent comes up with meanwhile its own stand-in from then on."""
        secrets, before = self._vault.secrets, len(self._vault.secrets)
        yield
        for placeholder in islice(reversed(secrets), len(secrets) - before):
            if _NEEDS_NO_QUOTING.fullmatch(secrets[placeholder]):
                self._given[placeholder] = secrets[placeholder]
                self._lengths = sorted({*self._lengths, len(placeholder)}, reverse=True)

    def replacements_in(self, data: bytes) -> dict[bytes, bytes]:
        """Returns what must be replaced in a stored text before the agent gets it."""
        if not self._given:
            return {}
        found = encoded.replacements(data, rewrite.places(data, _IN_BASE64), self.data)
        for word in set(placeholders.ANY.findall(data)):
            for piece in word.split(placeholders.PREFIX)[1:]:
                found |= self._of_placeholder(placeholders.PREFIX + piece)
        for pem in _AFTER_PEM_START.finditer(data) if self._keys else ():
            if body := self._keys.get(pem[2]):
                found[pem[0]] = b"-----" + pem[1] + body.replace(b"\n", pem[1])
        return found

    def _of_placeholder(self, word: bytes) -> dict[bytes, bytes]:
        """Returns the replacements for a word that begins with a placeholder, and may go on after it."""
        starts = (word[:length] for length in self._lengths)
        if not (placeholder := next((start for start in starts if start in self._given), None)):
            return {}
        is_number = self.shapes.get(placeholder, "").startswith(_NUMBER)
        quotes = (b"", b'"', b'\\"') if is_number else (b"",)
        return {quote + placeholder + quote: self._given[placeholder] for quote in quotes}

    def in_answer(self, response: Response, bound: rewrite.Replacements) -> rewrite.Replacements:
        """Returns `bound`, which has the values that this run made up, with the stand-ins added."""
        head = "\n".join(value for _, value in response.headers).encode("latin-1", "replace")
        body = response.body.read()
        if not (found := self.replacements_in(head + b"\n" + body) | self._in_archives(body)):
            return bound
        return {**bound, **found, **{old: self.data(bound[old]) for old in found.keys() & bound}}

    def request(self, request: Request) -> Request:
        headers = (
            (name, self.data(value.encode("latin-1", "replace")).decode("latin-1"))
            for name, value in request.headers
        )
        body = Body(self.file(request.body.read()))
        return Request(
            method=request.method, url=self.text(request.url), headers=tuple(headers), body=body
        )

    def data(self, data: bytes) -> bytes:
        return rewrite.replace(data, self.replacements_in(data))

    def text(self, text: str) -> str:
        return os.fsdecode(self.data(os.fsencode(text)))

    def texts(self, texts: Sequence[str]) -> tuple[str, ...]:
        return tuple(map(self.text, texts))

    def _in_archives(self, data: bytes) -> dict[bytes, bytes]:
        def in_member(_name: str, content: bytes) -> bytes:
            return edit_file(content, lambda part: edit_as_utf8(part, self.data))

        with contextlib.suppress(archives.TooLarge):  # then the recording put no placeholder there
            return archives.edits(data, in_member) if self._given else {}
        return {}

    def file(self, data: bytes) -> bytes:
        return edit_file(data, self._whole_file)

    def _whole_file(self, data: bytes) -> bytes:
        given = edit_as_utf8(rewrite.replace(data, self._in_archives(data)), self.data)
        # Claude Code remembers which keys the user approved by their last 20 characters.
        if b'"customApiKeyResponses"' in given:
            ends = {b'"%b"' % old[-20:]: b'"%b"' % new[-20:] for old, new in self._given.items()}
            return rewrite.replace(given, ends)
        return given
