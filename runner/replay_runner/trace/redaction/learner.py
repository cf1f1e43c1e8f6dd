"""Learns the secrets that a run is started with: in its variables, its command and `.env` files."""

import base64
import binascii
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import unquote_to_bytes

from replay_mocks import placeholders
from replay_mocks.codecs import lazy
from replay_runner.base.config import RedactSettings
from replay_runner.trace.redaction import (
    credential_files,
    dotenv,
    encoded,
    fields,
    key_shapes,
    names,
    tokens,
    urls,
    values,
)
from replay_runner.trace.redaction.project_words import ProjectWords
from replay_runner.trace.redaction.text_files import as_utf8
from replay_runner.trace.redaction.vault import Vault

_SHORTEST_NAMED = 4
_SHORTEST_WORD = 6
_PARAMETER = lazy.compile(rb"(?:^|(?<=[?&]))([\w.%-]++)=([^&#\s]*+)")
_PAIR = lazy.compile(rb"(?:^|(?<=[\s,;]))([\w.-]++)=([\w+/=-]{20,}+)")
_PLACE = lazy.compile(rb"\w++://|(?:~|\.\.?)/|[\w./-]+\.(?:json|pem|key|p12|txt|ya?ml|toml)\Z")
_HAS_PARTS = lazy.compile(rb'\A\s*+\{\s*+"|PRIVATE KEY|://|\A[\w ]++=[^;]*+;[\w ]++=')
_JSON_OR_PEM_IN_BASE64 = lazy.compile(rb"(?:eyJ|eyA|ewo|ew0|LS0tLS)[A-Za-z0-9+/]{40,}+=*+")
_LOGIN = lazy.compile(
    rb"[\w+]++://[^\s:/@]*+:(?!\d++/)(\S{1,200})@[\w.-]++(?:[:/?]\S*+)?"  # a password that is not quoted
    rb"|[\w.-]++:(?!//)(\S{1,200})@(?:tcp|unix)\(.*"  # Go's MySQL driver
    rb"|(?:jdbc:oracle:thin:)?\w++/(\S{1,200})@(?://)?[\w.-]++[:/]\S++"  # Oracle
)


def _is_place(value: bytes) -> bool:
    return bool(_PLACE.match(value)) or (b"/" in value and os.path.exists(value))


def _decoded(value: bytes) -> bytes:
    is_encoded = _JSON_OR_PEM_IN_BASE64.fullmatch(value)
    return (encoded.decoded(value, strict=False) or value) if is_encoded else value


class Learner:
    _vault_type = Vault

    def __init__(
        self, salt: bytes, settings: RedactSettings, earlier: Mapping[str, str] | None = None
    ) -> None:
        """`earlier` is given in a replay: the notes that the recording's vault left."""
        self.settings = settings
        self.vault = self._vault_type(salt, earlier or {})
        self.words = ProjectWords()
        """Set it before anything is learned."""
        self._is_replay = earlier is not None
        self._names = frozenset(name.lower() for name in settings.names)
        self._keep = {name.lower() for name in settings.keep}

    def scan_file(self, path: str, data: bytes, *, is_written: bool = False) -> None:
        raise NotImplementedError

    def is_kept_name(self, name: str) -> bool:
        return name.lower() in self._keep

    def is_secret_name(self, name: str) -> bool:
        is_secret = name.lower() in self._names or names.is_secret(name)
        return is_secret and not self.is_kept_name(name)

    def learn(
        self, secret: bytes, name: str = "", *, exclusive: bool = True, is_password: bool = False
    ) -> None:
        """Has a secret replaced everywhere, unless it is too plain to be told from other text."""
        vault = self.vault
        if vault.is_kept(secret):
            return
        if token := next(tokens.jwts_in(secret), None):
            self.learn_signature(token)
        elif not values.is_plain(secret):
            if values.could_be_secret(secret) and secret not in self.words:
                vault.add(secret, name, exclusive=exclusive)
        elif values.is_stock(secret) or values.is_no_value(secret):
            return
        elif len(secret) >= (_SHORTEST_WORD if is_password else values.SHORTEST_SECRET):
            is_new = secret not in vault.replacements
            if not (is_new and secret in self.words):
                vault.add_word(secret, name, exclusive=exclusive)

    def learn_signature(self, token: tokens.Jwt) -> None:
        vault = self.vault
        if token.signature not in vault.replacements:
            signer = tokens.signer_of(token, vault.keys_to_try())
            vault.add(token.signature, signer=signer)
            if signer and (placeholder := vault.replacements.get(token.signature)):
                vault.shapes[placeholder] = f"hmac {signer} {token.signed.decode()}"

    def learn_under(self, name: str, value: bytes) -> None:
        """Learns a value whose name says it is secret. The user's own names hold for short values too."""
        if name.lower() in self._names and len(value) >= _SHORTEST_NAMED:
            self.vault.add(value)
        elif value.endswith(b"/aws4_request"):  # the rest is the date, the region and the service
            self.learn(value.partition(b"/")[0])
        elif (replaced := self.vault.clean(value)) == value or tokens.JWT.search(value):
            self.learn(value, is_password=names.is_password(name))
        else:
            # The agent may have joined a known secret with more, as its replay will a stand-in.
            for rest in self.vault.placeholder_pattern().split(replaced):
                if len(rest) >= 16 and values.looks_generated(rest):
                    self.learn(rest.strip(b":._-"))

    def hide(self, value: bytes, *, signer: str | None = None) -> bytes:
        """Returns the placeholder for one place that holds a credential, however short or plain."""
        replaced = self.vault.clean(value)
        if placeholders.PREFIX in replaced or not value or self.vault.is_kept(value):
            return replaced
        return self.vault.placeholder(value, signer=signer)

    def hide_credential(self, value: bytes, name: str = "") -> bytes:
        self.learn_under(name, value)
        self.vault.in_use.add(hidden := self.hide(value))
        return hidden

    def hide_login(self, login: bytes, name: str) -> bytes:
        """Redacts Basic authentication, hiding the password inside the base64 as a replay will."""
        try:
            user, colon, password = base64.b64decode(login, validate=True).partition(b":")
        except binascii.Error:
            return self.hide_credential(login, name)
        # Some services take the key as the user's name, with no password or a fixed one.
        if not password or values.looks_like_a_key(user):
            user = self.hide_credential(user)
        password = self.hide_credential(password, "password")
        redacted = base64.b64encode(self.vault.clean(user) + colon + password)
        if self.vault.is_kept(login) or redacted == login:
            return login
        if len(login) < values.SHORTEST_SECRET:
            return redacted
        # If the agent was given it already login, a replay gives it that value's stand-in.
        return self.vault.replacements.setdefault(login, redacted)

    def learn_variables(self, variables: Iterable[tuple[str, str]]) -> None:
        # A replayed agent never gets the caller's variables, so they leave their names to `.env`.
        pairs = sorted((name, os.fsencode(text)) for name, text in variables)
        self._learn_variables(pairs, exclusive=not self._is_replay)

    def _learn_variables(self, pairs: list[tuple[str, bytes]], *, exclusive: bool = True) -> None:
        for name, value in pairs:
            if self.is_kept_name(name):
                for kept in (value, *key_shapes.find(value)):
                    self.vault.keep(kept)
        pairs = [(name, value) for name, value in pairs if not self.is_kept_name(name)]
        # A secret that a variable holds by itself gets that variable's name.
        for name, value in pairs:
            is_whole = name.lower() in self._names or self.vault.was_named_earlier(value)
            if is_whole or not _HAS_PARTS.search(_decoded(value)):
                self._learn_whole(name, value, exclusive)
        for name, value in pairs:
            if value in key_shapes.find(value):
                self.learn(value, name, exclusive=exclusive)
        for name, value in pairs:
            if value not in self.vault.replacements:
                self._learn_parts(name, value, exclusive)

    def _learn_whole(self, name: str, value: bytes, exclusive: bool) -> None:
        bare = re.sub(rb"(?i)^(?:bearer|token|basic) ", b"", value.strip())
        if name.lower() in self._names and len(bare) >= _SHORTEST_NAMED:
            self.vault.add(bare, name, exclusive=exclusive)
        elif self.is_secret_name(name) and not _is_place(value):
            is_password = names.is_password(name)
            if not names.is_certain(name) and values.SETTING.fullmatch(bare):
                return
            self.learn(bare, name, exclusive=exclusive, is_password=is_password)
            is_worth_hiding = values.could_be_secret(bare) or (
                is_password and not (values.is_stock(bare) or values.is_no_value(bare))
            )
            is_replaced = self.vault.clean(bare) != bare or placeholders.PREFIX in bare
            if is_worth_hiding and not (is_replaced or self.vault.is_kept(bare)):
                placeholder = self.vault.placeholder(bare, name, exclusive=exclusive)
                self.vault.add_with_label(os.fsencode(f"{name}="), bare, placeholder)

    def _learn_parts(self, name: str, value: bytes, exclusive: bool) -> None:
        """Looks into a URL, a connection string or a document, and at a value that is random."""
        text = _decoded(value)
        if b"://" in text:
            self.learn_parameters(text.partition(b"?")[2])
            for key in urls.keys_in(text, is_setting=True, is_webhook="HOOK" in name.upper()):
                self.learn_under("", key)
        login = _LOGIN.fullmatch(text)
        if login and not urls.PASSWORD.search(text):
            self.learn_under("password", login[login.lastindex or 0])
        for inner, key in _PAIR.findall(text):
            if values.looks_like_a_key(key) and not names.is_of_an_id(inner.decode()):
                self.learn_under("", key)
        if _HAS_PARTS.search(text) or b"=" in text.rstrip(b"="):
            is_document = self.is_secret_name(name) and text.lstrip().startswith(b"{")
            self.scan_file("/credentials.json" if is_document else credential_files.VARIABLE, text)
            if self.vault.clean(text) == text:
                self._learn_whole(name, value, exclusive)
        elif values.looks_like_a_key(value) and not (
            _is_place(value) or names.is_of_an_id(name) or values.is_commit_id(value)
        ):
            self.learn_under("", value)

    def learn_dotenv(self, data: bytes) -> None:
        # The last assignment to a name is the one in force, so it gets the name's placeholder.
        found = list(dotenv.assignments(as_utf8(data)))[::-1]
        found.sort(key=lambda line: line.name)
        self._learn_variables([(line.name, line.value) for line in found if not line.is_comment])
        for name, value, spelled, _ in found:
            is_key = (
                self.is_secret_name(name)
                and values.looks_generated(value)
                and not values.SETTING.fullmatch(value)
            )
            has_parts = _HAS_PARTS.search(_decoded(value))
            if (is_key or values.looks_like_a_key(value)) and not (_is_place(value) or has_parts):
                self.learn_under("", value)
            self.vault.add_spelling(spelled, value)

    def learn_command(self, command: Sequence[str]) -> None:
        for found in fields.in_options(os.fsencode(" ".join(command))):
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
                self.learn_url(os.fsencode(word))

    def learn_url(self, url: bytes) -> None:
        self.learn_parameters(url.partition(b"?")[2])
        for key in urls.keys_in(url):
            self.learn_under("", key)

    def learn_parameters(self, text: bytes) -> None:
        """Learns the secrets in a query or a form."""
        for found in _PARAMETER.finditer(text):
            name, spelled = (
                unquote_to_bytes(found[1]).decode(errors="replace").rstrip("]"),
                found[2],
            )
            value = unquote_to_bytes(spelled.replace(b"+", b" "))
            if unquote_to_bytes(spelled) in self.vault.replacements:
                value = unquote_to_bytes(spelled)  # its sender did not quote a plus sign
            if self.is_kept_name(name):
                continue
            if name.lower() in ("key", "appid") and name.lower() not in self._names:
                if len(value) >= 16 and values.looks_generated(value) and b"." not in value:
                    self.learn_under("", value)
            elif self.is_secret_name(name) and not re.match(rb"\w++://", value):
                self.learn_under(name, value)
                if names.is_certain(name) and not values.is_no_value(value):
                    self.learn_with_label(found[1] + b"=", spelled, value)
            self.vault.add_spelling(spelled, value)

    def learn_with_label(self, label: bytes, spelled: bytes, value: bytes) -> None:
        """Has a value replaced after this label, if `learn` found it too plain to replace anywhere."""
        is_replaced = self.vault.clean(value) != value or placeholders.PREFIX in value
        if not (is_replaced or self.vault.is_kept(value)):
            self.vault.add_with_label(label, spelled, self.vault.placeholder(value))
