"""Tells the files in which no search for a new secret finds anything, whatever a run knows.

Invariant: whether a file is ordinary depends only on its path, its content, the settings and our
code. The real search decides it, with a vault that ends the search as soon as it is touched. So a
search that is added later counts here too.
"""

import os
from collections.abc import Mapping
from typing import NoReturn

from replay_mocks.codecs import eventstream, rewrite
from replay_runner.base.config import RedactSettings
from replay_runner.trace import sqlite_pages
from replay_runner.trace.redaction import archives
from replay_runner.trace.redaction.credential_files import cannot_be_redacted
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.redaction.text_files import as_utf8
from replay_runner.trace.redaction.vault import Vault


class _NotOrdinary(Exception):
    pass


class _UnusableVault(Vault):
    def __init__(self, salt: bytes, earlier: Mapping[str, str]) -> None:
        pass

    def __getattribute__(self, name: str) -> NoReturn:
        raise _NotOrdinary


def _is_encoded(data: bytes) -> bool:
    """Whether a secret could stand in the data in pieces, packed, or in another encoding."""
    is_packed = archives.may_be_in(data) or data.startswith(b"PK")  # as `spreadsheets` has it
    is_a_stream = bool(rewrite.reassembled(data) or eventstream.split(data)[0])
    return is_packed or is_a_stream or sqlite_pages.has_pages(data) or as_utf8(data) is not data


class Probe(Redactor):
    """Searches a file as a redactor does, but only to see whether there is anything to consider."""

    _vault_type = _UnusableVault

    def __init__(self, settings: RedactSettings) -> None:
        super().__init__(b"", settings)
        self.follows_format_1 = True  # which takes more for a password

    def is_ordinary(self, path: str, data: bytes) -> bool:
        """Whether the file needs only the searches for known secrets, which can take many files at once."""
        if _is_encoded(data) or _is_encoded(os.fsencode(path)) or cannot_be_redacted(path, data):
            return False
        try:
            self.scan_file(path, data)
        except _NotOrdinary:
            return False
        return True

    # These skip text by what came before it.

    def _was_looked_at(self, data: bytes, longest: int) -> bool:
        return False

    def _already_scanned(self, data: bytes) -> int:
        return 0

    # Each run makes these searches in an ordinary file too.

    def scan_for_known(self, data: bytes) -> None:
        pass

    def _learn_base64(self, data: bytes) -> None:
        pass

    def _scan_archives(self, data: bytes, *, may_be_public: bool) -> None:
        """Does nothing, since a file that may hold an archive never gets here."""
