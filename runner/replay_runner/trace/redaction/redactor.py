"""Learns secrets from what passes through it, and replaces each with its placeholder.

Redacting twice changes nothing, and a stand-in becomes the placeholder that it stands for.
"""

import base64
import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from urllib.parse import unquote_to_bytes

from replay_mocks import placeholders
from replay_mocks.codecs import rewrite
from replay_runner.base.config import RedactSettings
from replay_runner.trace import sqlite_pages
from replay_runner.trace.redaction import (
    archives,
    columns,
    credential_files,
    dotenv,
    encoded,
    key_shapes,
    labelled,
    nearby,
    private_keys,
    secret_stores,
    spreadsheets,
    sqlite_cells,
    tokens,
    urls,
    values,
)
from replay_runner.trace.redaction.databases import Databases
from replay_runner.trace.redaction.file_secrets import FileSecrets
from replay_runner.trace.redaction.known import KnownSecrets
from replay_runner.trace.redaction.learner import Learner
from replay_runner.trace.redaction.personal import Pseudonyms
from replay_runner.trace.redaction.stand_ins import shape_of_number
from replay_runner.trace.redaction.text_files import as_utf8, edit_as_utf8
from replay_runner.trace.snapshot import is_bundle

_SHORT_TEXT, _SHORT_ENTRY = 256, 2048
_MOST_REMEMBERED = 1024
_LONG_BODY = 16384
_LONGEST_SHAPE = 8192
_BUNDLE_LEFT_OUT = b"\0A bundle of Replay Runner's, which a trace leaves out.\n"
_ARCHIVE_LEFT_OUT = b"\0An archive that is too large to search, which a trace leaves out: %b\n"


class Redactor(Learner):
    """Finds the secrets in a run's data, and replaces them with placeholders."""

    def __init__(
        self,
        salt: bytes,
        settings: RedactSettings,
        earlier: Mapping[str, str] | None = None,
        known: KnownSecrets | None = None,
    ) -> None:
        super().__init__(salt, settings, earlier)
        self._patterns = [re.compile(pattern) for pattern in settings.patterns]
        self._scanned = b""
        self._looked_at: dict[bytes, int] = {}
        self._pseudonyms = Pseudonyms(self.vault, salt, settings.personal)
        self._packages: set[int] = set()
        self._base64_texts: set[bytes] = set()
        self._files = FileSecrets(self)
        self._databases = Databases(self.vault)
        self._known, self._compared_with_known = known, 0
        self.may_recall: Callable[[bytes], bool] = bool
        """Whether to redact a secret that only the store's other runs recognised."""
        self.follows_format_1 = False
        """Format 1 has a placeholder in `user:password@`, keeps pushed packs and redacts a database
        as bytes, so its replays must."""
        self.tables: dict[str, list[str]] | None = {}
        """The columns of the SQL tables that the run has created. None where the recording did not
        look at rows with no names, since its replays could not match it otherwise."""
        self.is_as_recorded = False
        """Whether it is a replay's, and looks for no more than the recording's did."""
        self.on_text: Callable[[bytes], None] | None = None
        """It is shown all that is scanned."""
        self.own_key = b""
        """The key that seals traces. It counts as a secret only once the run has shown it."""
        self.patterned: set[bytes] = set()
        """The unnamed placeholders of what the user's patterns found."""

    def scan(self, data: bytes, text: labelled.Text = "unknown") -> None:
        """Learns the secrets that can be told by their shape or their label."""
        if not self._was_looked_at(data, _SHORT_TEXT):
            self._scan_for_shapes(self._begin_scan(data), text)

    def _was_looked_at(self, data: bytes, longest: int) -> bool:
        """Notes a short text. Headers repeat, and a second look finds more only once more is known."""
        if len(data) > longest:
            return False
        if self._looked_at.get(data) == len(self.vault.replacements):
            return True
        if len(self._looked_at) > _MOST_REMEMBERED:
            self._looked_at.clear()
        self._looked_at[data] = len(self.vault.replacements)
        return False

    def scan_entry(self, texts: bytes) -> None:
        """Scans the texts of a trace's entry, which NULs separate. Many entries have the same."""
        if not self._was_looked_at(b"\0entry\0" + texts, _SHORT_ENTRY):
            self.scan_fields(texts.split(b"\0"))

    def scan_fields(self, fields: Sequence[bytes], text: labelled.Text = "unknown") -> None:
        """Scans separate texts, such as headers or arguments. They are no rows of one table."""
        self._scan_lines(b"\n".join(fields), text)
        for field in filter(columns.has_rows, fields if columns.has_rows(b"".join(fields)) else ()):
            self._learn_named(columns.find(field, text))

    def _scan_streamed(self, texts: Sequence[bytes], text: labelled.Text = "unknown") -> None:
        """Scans the texts that a stream's deltas add up to. A line break in one is still escaped."""
        if texts:
            self.scan_fields(self._begin_scan(b"\n".join(texts)).split(b"\n"), text)

    def _begin_scan(self, data: bytes) -> bytes:
        """Looks for the user's own patterns, and returns the part that the other searches need."""
        if self._patterns:
            self._scan_for_patterns(data.decode("utf-8", "surrogateescape"))
        if len(data) > _LONG_BODY:
            data, self._scanned = data[self._already_scanned(data) :], data
        return data

    def _scan_for_shapes(self, data: bytes, text: labelled.Text = "unknown") -> None:
        self._scan_lines(data, text)
        self._learn_named(columns.find(data, text))

    def _learn_named(self, found: Iterable[tuple[str, bytes]]) -> None:
        for name, value in found:
            if not self.is_kept_name(name):
                self.learn_under(name, value)

    def _scan_lines(self, data: bytes, text: labelled.Text) -> None:
        self._pseudonyms.scan(data)
        self._files.scan_for_plain(data)
        self._scan_for_keys(data)
        for before, spelled in urls.PASSWORD.findall(data):
            self._learn_url_password(before, spelled)
        for field in labelled.Finder(data, self._names, text):
            if not self.is_kept_name(field.name):
                self._learn_field(field)
        self._learn_named(nearby.find(data, text))
        self.learn_stored(secret_stores.find(data))
        for password in urls.passwords_for_go(data):
            self.learn_under("password", password)
        self.scan_for_known(data)
        self._learn_base64(data)

    def _scan_for_keys(self, data: bytes) -> None:
        for key in key_shapes.find(data):
            self.learn_under("", key)
        for token in tokens.jwts_in(data):
            self.learn_signature(token)
        for body in private_keys.bodies_in(data):
            self._learn_private_key(body)
        for token_text in tokens.FERNET.findall(data):
            self._learn_fernet_token(token_text)

    def scan_for_known(self, data: bytes) -> None:
        """Looks for what counts only once it is seen: variables, our key, and earlier runs' secrets."""
        if self.on_text:
            self.on_text(data)
        if self.own_key and self.own_key in data:
            self.vault.add(self.own_key)
        self._recall(data)

    def scan_for_other_forms(self, data: bytes) -> None:
        """Looks for the secrets that are known so far inside base64, and under other labels."""
        self._files.scan_for_plain(data)
        self._learn_base64(data)

    def learn_stored(self, found: Iterable[bytes]) -> None:
        """Learns the values of a secret manager. One that is a document keeps its form."""
        for value in found:
            if re.search(rb"[\n{]|://", value):
                self._scan_for_shapes(value)
            else:
                self.learn_under("password", value)

    def _learn_field(self, field: labelled.Labelled) -> None:
        vault, value = self.vault, field.value
        if field.quote and not vault.is_kept(value):
            placeholder = vault.placeholder(value)
            vault.shapes.setdefault(placeholder, shape_of_number(value))
            vault.add_with_label(
                field.label, field.spelled, field.quote + placeholder + field.quote
            )
        elif field.is_signature:
            if self.vault.clean(value) == value:
                vault.add(value, signer="")
        elif field.label.lower().endswith(b"basic "):
            self.hide_login(value, field.name)
        elif value not in vault.replacements:
            self.learn_under(field.name, value)
            self.learn_with_label(field.label, field.spelled, value)
        vault.add_spelling(field.spelled, value)

    def _learn_private_key(self, body: bytes) -> None:
        """Learns a private key under one placeholder, however its lines are broken or escaped."""
        vault, line = self.vault, private_keys.on_one_line(body)
        if line in vault.replacements:
            vault.add_spelling(body, line)
        elif placeholders.PREFIX not in body and not vault.is_kept(body):
            vault.add(body)
            vault.add_spelling(line, body)
            passphrases = {k: v for k, v in vault.keys_to_try() if b"PASS" in k.upper()}
            vault.shapes[vault.replacements[body]] = private_keys.describe(body, passphrases)

    def _learn_fernet_token(self, token: bytes) -> None:
        """Gives a token a placeholder by its plain text, so that a replay that encrypts the same matches."""
        vault = self.vault
        for key, name in () if token in vault.replacements else list(vault.fernet_keys.items()):
            if (opened := tokens.decrypt(token, key)) and not vault.is_kept(token):
                self.learn_under("", opened[0])
                text = base64.b64encode(self.hide(opened[0]))
                placeholder = vault.placeholder(b"fernet %b %b" % (name, text))
                vault.shapes[placeholder] = f"fernet {name.decode()} {opened[1]} {text.decode()}"
                vault.replace_everywhere(token, placeholder)

    def _learn_url_password(self, before: bytes, spelled: bytes) -> None:
        """Learns a URL's password. A plain word is replaced only there: docs are full of `user:password@`."""
        password = unquote_to_bytes(spelled)
        is_left = values.is_stock(spelled) and not self.follows_format_1
        if values.is_reference(spelled) or is_left or placeholders.PREFIX in spelled:
            return
        if values.looks_generated(password):
            self.learn(password)
        self.vault.add_spelling(spelled, password)
        if password not in self.vault.replacements and not self.vault.is_kept(password):
            hidden = before + self.vault.placeholder(password) + b"@"
            self.vault.replacements.setdefault(before + spelled + b"@", hidden)

    def _learn_base64(self, data: bytes) -> None:
        places = rewrite.places(data, self.vault.in_base64)
        for old, new in encoded.replacements(data, places, self.vault.clean).items():
            # What an earlier look made of this text may still hold a secret that is known only now.
            if old in self._base64_texts or old not in self.vault.replacements:
                self._base64_texts.add(old)
                self.vault.replacements[old] = new

    def _recall(self, data: bytes) -> None:
        if not self._known:
            return
        secrets = self.vault.secrets
        for secret in islice(reversed(secrets.values()), len(secrets) - self._compared_with_known):
            if secret in self.vault.replacements:
                self._known.stop_looking_for(secret)
        self._compared_with_known = len(secrets)
        for secret in filter(self.may_recall, self._known.find(data)):
            self.learn(secret, is_password=True)

    def remember_secrets(self) -> None:
        """Makes this run's secrets known to the store's later runs."""
        if self._known and not self._is_replay:
            self._known.remember(
                secret
                for name, secret in self.vault.secrets.items()
                if secret in self.vault.replacements
                and not (values.is_plain(secret) and placeholders.UNNAMED.fullmatch(name))
                and not name.startswith(placeholders.SIGNATURE_PREFIX)
                and name not in self.patterned
            )

    def _scan_for_patterns(self, text: str) -> None:
        """Learns what the user's own patterns match: short values too, but not inside a placeholder."""
        if not any(pattern.search(text) for pattern in self._patterns):
            return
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
        """Returns how much of the data needs no scan. A conversation repeats its history in each request."""
        shared, view = 0, memoryview(self._scanned)
        while shared < len(view) and data.startswith(
            view[shared : shared + _LONGEST_SHAPE], shared
        ):
            shared += _LONGEST_SHAPE
        return data.rfind(b'"', 0, max(shared - 2 * _LONGEST_SHAPE, 0)) + 1

    def _learned_after(self, count: int) -> Mapping[bytes, bytes]:
        learned = self.vault.replacements
        return dict(islice(learned.items(), count, None)) if count else learned

    def clean(self, data: bytes, since: int = 0) -> bytes:
        """Replaces the secrets that are known so far, but for the first `since` spellings."""
        vault = self.vault
        return vault.replace(data, self._learned_after(since)) if since else vault.clean(data)

    def clean_again(self, data: bytes, since: int) -> bytes:
        """Redacts stored data that was scanned before the latest secrets were known."""
        if sqlite_pages.has_pages(data):
            return self.clean_file(data, since)
        self._learn_base64(data)
        data = rewrite.replace(data, self._archives_without_secrets(data))
        return self.vault.replace(data, self._files.fit_for(data, self._learned_after(since)))

    def scan_file(self, path: str, data: bytes, *, is_written: bool = False) -> None:
        """Learns a file's secrets. `path` is absolute outside the workspace. `is_written`: by the agent."""
        self.scan(os.fsencode(path))
        if is_bundle(data):
            return
        self._scan_archives(data, may_be_public=path.startswith("/") and not is_written)
        self._scan_cells(sqlite_pages.unpacked(data))
        self._scan_text(path, as_utf8(data), is_written=is_written)

    def scan_sqlite_log(self, log: bytes, database: bytes) -> None:
        """Learns the secrets in a write-ahead log's rows. Call it before either file is cleaned."""
        self._scan_cells(self._databases.pair(log, database))

    def _scan_cells(self, database: bytes) -> None:
        if texts := sqlite_cells.texts_in(database):
            (self._scan_for_keys if self.follows_format_1 else self.scan)(texts)
        if sqlite_pages.has_pages(database):
            for part in sqlite_cells.indexed_parts(database, list(self.vault.replacements)):
                self.learn_under("", part)

    def _scan_text(self, path: str, data: bytes, *, is_written: bool) -> None:
        text = credential_files.kind_of_text(path)
        self._files.scan(path, data, is_written=is_written)
        self.scan(data, text)
        self._scan_streamed(rewrite.reassembled(data), text)
        self._files.learn_key_lines(path, data)

    def clean_file(self, data: bytes, since: int = 0) -> bytes:
        if is_bundle(data):
            return _BUNDLE_LEFT_OUT

        def clean(data: bytes) -> bytes:
            data = rewrite.replace(data, self._archives_without_secrets(data))
            return edit_as_utf8(data, lambda text: self._clean_text(text, since))

        return self._by_cells(data, clean)

    def _by_cells(self, data: bytes, clean: Callable[[bytes], bytes]) -> bytes:
        is_needless = self.follows_format_1 or not self.vault.replacements
        return clean(data) if is_needless else self._databases.cleaned(data, clean)

    def note_ordinary_file(self, path: str, data: bytes) -> None:
        """Takes the place of `scan_file` for a file in which that would find nothing new."""
        self._files.note_if_code(path, data)

    def is_copy_of_credential_file(self, data: bytes) -> bool:
        return self._files.edited(data) is not data

    def clean_file_again(self, path: str, data: bytes, since: int) -> bytes:
        self._files.note_if_code(path, data)
        return self.clean_file(data, since)

    def _clean_text(self, text: bytes, since: int) -> bytes:
        if since:
            self._learn_base64(text)
        learned = self._files.fit_for(text, self._learned_after(since))
        cleaned = self.vault.replace(self._files.edited(text), learned)
        if cleaned != text:
            self._files.note_cleaned(text, cleaned)
            self.vault.note_in_file(rewrite.present(text, learned))
        return cleaned

    def _scan_archives(self, data: bytes, *, may_be_public: bool) -> None:
        """Learns from the members. Of a package from elsewhere, only credential files count.

        Such a package is full of examples, and its installer checks its digest.
        """
        found = archives.members(data)
        if may_be_public and archives.is_package(name for name, _ in found):
            self._packages.add(hash(data))
        is_package, before = hash(data) in self._packages, len(self.vault.secrets)
        for name, content in (*found, *(("", sheet) for sheet in spreadsheets.sheets(data))):
            if not is_package:
                self._scan_cells(content)
            is_wanted = not is_package or credential_files.is_known(name) or dotenv.is_dotenv(name)
            if is_wanted and b"\0" not in (text := as_utf8(content)):
                self._scan_text(name, text, is_written=False)
        if is_package:
            self.vault.in_use.update(islice(self.vault.secrets, before, None))

    def _archives_without_secrets(self, data: bytes) -> dict[bytes, bytes]:
        """Returns each archive in the data that holds a known secret, with its redacted form."""
        vault = self.vault

        def in_package(_name: str, content: bytes) -> bytes:
            return vault.replace(content, credentials)

        def clean(content: bytes) -> bytes:
            return edit_as_utf8(content, lambda text: self._clean_text(text, 0))

        def in_other(_name: str, content: bytes) -> bytes:
            return self._by_cells(content, clean)

        is_package = bool(self._packages) and hash(data) in self._packages
        credentials = vault.replacements_in_use() if is_package else {}
        try:
            change = in_package if is_package else in_other
            return archives.edits(data, change) if vault.secrets or vault.replacements else {}
        except archives.TooLarge:
            return {data: _ARCHIVE_LEFT_OUT % vault.unnamed_placeholder(data)}

    def chunks(self, chunks: Sequence[bytes], *, is_answer: bool = False) -> list[bytes]:
        self._scan_archives(data := b"".join(chunks), may_be_public=is_answer)
        self.scan(data)
        self._scan_streamed(rewrite.reassembled(data))
        chunks = rewrite.replace_in_chunks(chunks, self._archives_without_secrets(data))
        spared = self.vault.placeholder_pattern()
        return rewrite.replace_in_chunks(chunks, self.vault.replacements, spared)

    def repeat_answer(self, data: bytes) -> None:
        """Takes in an answer that was stored in just this form, and so needs no search for secrets."""
        self._scan_archives(data, may_be_public=True)

    def messages(self, messages: Sequence[bytes]) -> list[bytes]:
        """Redacts one side of a WebSocket, whose messages may be the deltas of a text."""
        self._scan_streamed(rewrite.joined_deltas(b"\n".join(messages)))
        spared = self.vault.placeholder_pattern()
        return rewrite.replace_in_messages(messages, self.vault.replacements, spared)

    def data(self, data: bytes) -> bytes:
        return self.chunks([data])[0]

    def text(self, text: str) -> str:
        return os.fsdecode(self.data(os.fsencode(text)))
