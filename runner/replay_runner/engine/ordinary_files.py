"""Sorts out a project's ordinary files, and has the store remember them for the next run.

The store's file is a row of digests, one for each ordinary file. A digest is keyed with the store's
salt, and covers all on which the answer depends. One that is damaged, foreign or out of date matches
no file, so the store's file needs no check, no lock and no careful writing.
"""

import contextlib
import hashlib
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from replay_mocks import codecs
from replay_runner.base.config import RedactSettings
from replay_runner.engine.tracing import runner_version
from replay_runner.sandbox.workspace.tree import read_content
from replay_runner.trace import redaction, seed_and_salt
from replay_runner.trace.redaction.ordinary import Probe
from replay_runner.trace.snapshot import Content
from replay_runner.trace.store import ORDINARY_FILES, Store

_DIGEST_BYTES = 16


def _rules(settings: RedactSettings) -> bytes:
    """Returns a digest of all but a file itself that decides whether it is ordinary."""
    # The version alone would miss a change in a checkout.
    folders = *redaction.__path__, *codecs.__path__
    code = [path.read_bytes() for folder in folders for path in sorted(Path(folder).glob("*.py"))]
    keys_folder = os.environ.get("XDG_CONFIG_HOME")  # a file in it is never stored
    others = runner_version(), sys.version, settings.model_dump(), keys_folder
    return hashlib.sha256(b"".join([ascii(others).encode(), *code])).digest()


def _digester(store: Store, settings: RedactSettings) -> Callable[[str, bytes], bytes]:
    salt = seed_and_salt.salt_of_store(store)
    begun = hashlib.blake2b(_rules(settings), key=salt, digest_size=_DIGEST_BYTES)

    def digest(path: str, data: bytes) -> bytes:
        hasher = begun.copy()
        hasher.update(f"{path}\0".encode(errors="surrogatepass"))
        hasher.update(data)
        return hasher.digest()

    return digest


def _load(store: Store) -> set[bytes]:
    with contextlib.suppress(OSError):
        data = read_content(store.root / ORDINARY_FILES, "file")
        return {data[at : at + _DIGEST_BYTES] for at in range(0, len(data), _DIGEST_BYTES)}
    return set()


def _save(store: Store, digests: Iterable[bytes]) -> None:
    path = store.root / ORDINARY_FILES
    with contextlib.suppress(OSError):
        path.unlink(missing_ok=True)  # it may be a link to some other file
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(b"".join(digests))


def split(
    contents: Iterable[Content], settings: RedactSettings, store: Store | None
) -> tuple[list[Content], list[Content]]:
    """Returns the ordinary files, and the others. The store then remembers only these ordinary ones."""
    probe, ordinary, others = Probe(settings), list[Content](), list[Content]()
    if store is None:
        for content in contents:
            (ordinary if probe.is_ordinary(content[0].path, content[1]) else others).append(content)
        return ordinary, others
    digest_of, before, now = _digester(store, settings), _load(store), set[bytes]()
    for content in contents:
        path, data = content[0].path, content[1]
        if (digest := digest_of(path, data)) in before or probe.is_ordinary(path, data):
            now.add(digest)
            ordinary.append(content)
        else:
            others.append(content)
    if now != before:
        _save(store, now)
    return ordinary, others
