"""The working tree, as it goes into a trace."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from replay_runner.sandbox.workspace.tree import Tree
from replay_runner.trace.redaction import dotenv
from replay_runner.trace.redaction.credential_files import cannot_be_redacted
from replay_runner.trace.redaction.project_words import ProjectWords, is_code
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.snapshot import Content

_LARGEST_SOURCE = 1 << 20
_LARGEST_LINKED = 1 << 26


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


def redacted_tree(contents: list[Content], tree: Tree, redactor: Redactor) -> Iterator[Content]:
    """Redacts the tree's `contents`, having learned the secrets of its ignored `.env` files."""
    # The shell may have loaded one that the agent never opens, and that is not stored.
    for path in filter(dotenv.is_dotenv, sorted(tree.ignored or ())):
        with contextlib.suppress(OSError):
            redactor.learn_dotenv(_read_small(tree.root / path))
    return redacted(contents, tree.root, redactor)


def redacted(contents: list[Content], root: Path, redactor: Redactor) -> Iterator[Content]:
    """Redacts the files, having searched them all for secrets first. It empties `contents`."""
    for item, data in sorted(contents, key=lambda content: content[0].path):
        if dotenv.is_dotenv(item.path):
            with contextlib.suppress(OSError):
                text = _read_small(root / item.path) if item.type == "link" else data
                redactor.learn_dotenv(text)
    for item, data in contents:
        redactor.scan_file(item.path, data)
    redactor.vault.recall(
        data for _, data in contents if len(data) <= _LARGEST_SOURCE and b"\0" not in data
    )
    return cleaned(contents, redactor)


def cleaned(contents: list[Content], redactor: Redactor) -> Iterator[Content]:
    """Takes the secrets that are known out of each file and its path. It empties `contents`."""
    while contents:
        item, data = contents.pop()
        path = os.fsdecode(redactor.clean(os.fsencode(item.path)))
        is_withheld = item.type == "file" and cannot_be_redacted(item.path, data)
        clean = b"" if is_withheld else redactor.clean_file(data)
        yield item._replace(path=path, redacted=clean != data), clean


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
