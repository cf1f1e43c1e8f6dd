"""The working tree, as it goes into a trace."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from replay_mocks.codecs import rewrite
from replay_runner.engine import ordinary_files
from replay_runner.sandbox.workspace.tree import Tree
from replay_runner.trace.redaction import dotenv
from replay_runner.trace.redaction.credential_files import cannot_be_redacted
from replay_runner.trace.redaction.project_words import ProjectWords, is_code
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.redaction.text_files import as_utf8
from replay_runner.trace.snapshot import Content
from replay_runner.trace.sqlite_pages import LOG_SUFFIX, is_database, is_log
from replay_runner.trace.store import Store

_LARGEST_SOURCE = 1 << 20
_LARGEST_LINKED = 1 << 26
_GROUP_FILES, _GROUP_BYTES = 256, 1 << 18
_BETWEEN = "\n\0\n"
"""It ends a word, a line and a run of base64, so a file's edges are read as they are in the file alone."""


def _read_small(path: Path) -> bytes:
    """Reads the start of a regular file. A link may lead to a device, a pipe or a file of any size."""
    if not path.is_file():
        raise FileNotFoundError(path)
    with path.open("rb") as file:
        return file.read(_LARGEST_LINKED)


def read(tree: Tree) -> list[Content]:
    return list(tree.read(tree.survey()))


def words_of(contents: Iterable[Content], root: Path) -> ProjectWords:
    code = [(item, data if is_code(item.path) else b"") for item, data in contents]
    return ProjectWords(code.copy, [str(root), os.environ.get("HOME", "")])


def redacted_tree(
    contents: list[Content], tree: Tree, redactor: Redactor, store: Store | None = None
) -> Iterator[Content]:
    """Redacts the tree's `contents`, having learned the secrets of its ignored `.env` files."""
    # The shell may have loaded one that the agent never opens, and that is not stored.
    for path in filter(dotenv.is_dotenv, sorted(tree.ignored or ())):
        with contextlib.suppress(OSError):
            redactor.learn_dotenv(_read_small(tree.root / path))
    return redacted(contents, tree.root, redactor, store)


def redacted(
    contents: list[Content], root: Path, redactor: Redactor, store: Store | None = None
) -> Iterator[Content]:
    """Redacts the files, having searched them all for secrets first. It empties `contents`.

    `store` remembers which files are ordinary, which only saves time.
    """
    dotenvs = (content for content in contents if dotenv.is_dotenv(content[0].path))
    for item, data in sorted(dotenvs, key=lambda content: content[0].path):
        with contextlib.suppress(OSError):
            redactor.learn_dotenv(_read_small(root / item.path) if item.type == "link" else data)
    ordinary, others = ordinary_files.split(contents, redactor.settings, store)
    contents.clear()
    groups = list(_groups(ordinary))
    _scan(groups, others, redactor)
    return chain(cleaned(others, redactor), _cleaned_groups(groups, redactor))


def _groups(contents: Iterable[Content]) -> Iterator[list[Content]]:
    """Yields the files in groups, since one search of many small files is far quicker than many."""
    group: list[Content] = []
    size = 0
    for content in contents:
        group.append(content)
        size += len(content[1])
        if size >= _GROUP_BYTES or len(group) >= _GROUP_FILES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _text_of(group: list[Content]) -> bytes:
    """Returns the group's paths and contents as one text."""
    paths = os.fsencode(_BETWEEN.join([item.path for item, _ in group]))
    return _BETWEEN.encode().join([paths, *[data for _, data in group]])


def _scan(groups: list[list[Content]], others: list[Content], redactor: Redactor) -> None:
    """Learns the secrets in the groups of ordinary files, and in the other files."""
    for group in groups:
        redactor.scan_for_known(_text_of(group))
        for item, data in group:
            redactor.note_ordinary_file(item.path, data)
    known = len(redactor.vault.replacements)
    for item, data in others:
        redactor.scan_file(item.path, data)
    everything = (data for _, data in chain(others, *groups))
    redactor.vault.recall(d for d in everything if len(d) <= _LARGEST_SOURCE and b"\0" not in d)
    # A file may hold another form of a secret that only a later file gave away.
    for _, data in others if len(redactor.vault.replacements) > known else ():
        redactor.scan_for_other_forms(as_utf8(data))
    for group in groups:
        redactor.scan_for_other_forms(_text_of(group))


def _cleaned_groups(groups: list[list[Content]], redactor: Redactor) -> Iterator[Content]:
    while groups:
        group = groups.pop()
        has_secret = rewrite.present(_text_of(group), redactor.vault.replacements) or any(
            redactor.is_copy_of_credential_file(data) for _, data in group
        )
        yield from cleaned(group, redactor) if has_secret else group


def cleaned(contents: list[Content], redactor: Redactor) -> Iterator[Content]:
    """Takes the secrets that are known out of each file and its path. It empties `contents`."""
    for log, database in _sqlite_logs(contents):
        redactor.scan_sqlite_log(log, database)
    while contents:
        item, data = contents.pop()
        path = os.fsdecode(redactor.clean(os.fsencode(item.path)))
        is_withheld = item.type == "file" and cannot_be_redacted(item.path, data)
        clean = b"" if is_withheld else redactor.clean_file(data)
        yield item._replace(path=path, redacted=clean != data), clean


def _sqlite_logs(contents: list[Content]) -> list[tuple[bytes, bytes]]:
    """Returns each write-ahead log with its database."""
    files = {item.path + LOG_SUFFIX: data for item, data in contents if is_database(data)}
    return [(log, files[item.path]) for item, log in contents if item.path in files and is_log(log)]


def git_commit(root: Path) -> str:
    """Returns HEAD's commit, or "" unless it is a hash: a link or a `ref:` can name any file."""
    found = _head(root)
    return found if re.fullmatch("[0-9a-f]{4,64}", found) else ""


def _text(path: Path) -> str:
    return _read_small(path).decode().strip()


def _head(root: Path) -> str:
    """Reads HEAD from git's files, because running git would also run what the repository configures."""
    for folder in (root, *root.parents):
        git = folder / ".git"
        with contextlib.suppress(OSError, ValueError):
            if git.is_file():
                git = folder / _text(git).removeprefix("gitdir:").strip()
            head = _text(git / "HEAD")
            if (git / "commondir").exists():
                git = git / _text(git / "commondir")
            name = head.removeprefix("ref: ")
            if name == head:
                return head
            if (git / name).exists():
                return _text(git / name)
            packed = git / "packed-refs"
            lines = _text(packed).splitlines() if packed.exists() else []
            return next((line.split()[0] for line in lines if line.endswith(f" {name}")), "")
    return ""
