"""Redacts a SQLite database and its write-ahead log so that both can still be opened."""

import re

from replay_mocks.codecs import rewrite
from replay_runner.trace import sqlite_pages
from replay_runner.trace.redaction import sqlite_cells, values
from replay_runner.trace.redaction.sqlite_cells import Edit
from replay_runner.trace.redaction.vault import Vault

_WHOLE_PIECE, _SHORTEST_CUT = re.compile(rb".{8}"), 16


class Databases:
    def __init__(self, vault: Vault) -> None:
        self._vault = vault
        self._files_of_logs: dict[bytes, bytes] = {}

    def pair(self, log: bytes, database: bytes) -> bytes:
        """Notes whose log this is, and returns the database that the two make."""
        self._files_of_logs[log] = database
        return sqlite_pages.with_commits(database, log)

    def cleaned(self, data: bytes, clean: Edit) -> bytes:
        """Cleans a file. Where pages cannot be read as rows, their bytes are cleaned, which shifts them."""
        if not sqlite_pages.has_pages(data):
            return clean(data)
        is_log = sqlite_pages.is_log(data)
        new = self._cleaned_log(data, clean) if is_log else self._cleaned_database(data, clean)
        return self._without_pieces(clean(data)) if new is None else new

    def _cleaned_database(self, data: bytes, clean: Edit, *, must: bool = False) -> bytes | None:
        new = sqlite_cells.edited(data, clean, has_leftovers=must or self._shows(data, clean))
        # Two cells may spell a secret together.
        return new if new is None or new is data else clean(new)

    def _cleaned_log(self, log: bytes, clean: Edit) -> bytes | None:
        if (file := b"" if sqlite_pages.is_full_log(log) else self._files_of_logs.get(log)) is None:
            return None
        # A log no longer fits a file that is rewritten.
        must = self._shows(log, clean) or self.cleaned(file, clean) != file
        database = sqlite_pages.with_commits(file, log)
        new = self._cleaned_database(database, clean, must=must)
        if new is None or not sqlite_pages.is_intact(new):
            return None
        return sqlite_pages.full_log_of(new) if must or new != database else log

    def _shows(self, data: bytes, clean: Edit) -> bool:
        # No search finds a secret that free space holds in UTF-16.
        return sqlite_pages.is_in_utf16(data) or self._without_pieces(clean(data)) != data

    def _without_pieces(self, data: bytes) -> bytes:
        """Replaces what is left of each secret that the end of a page, or a later row, has cut."""
        vault = self._vault
        pieces = [
            (placeholder, _WHOLE_PIECE.findall(secret))
            for placeholder, secret in (*vault.secrets.items(), *vault.stand_ins.items())
            if len(secret) >= _SHORTEST_CUT
            and secret in vault.replacements
            and values.looks_generated(secret)
        ]
        found = rewrite.present(data, {piece: b"" for _, each in pieces for piece in each})
        cut = {
            piece: placeholder
            for placeholder, each in pieces
            if 2 * len(found.intersection(each)) >= len(each)
            for piece in each
        }
        return vault.replace(data, cut) if cut else data
