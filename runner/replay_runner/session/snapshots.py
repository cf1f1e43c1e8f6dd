"""The working tree, as it goes into a trace."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from replay_runner.redaction import dotenv
from replay_runner.redaction.redactor import Redactor
from replay_runner.trace.snapshot import Content
from replay_runner.workspace.tree import Tree

_LARGEST_SOURCE = 1 << 20


def redacted_tree(tree: Tree, redactor: Redactor) -> Iterator[Content]:
    return redacted(list(tree.read(tree.survey())), tree.root, redactor)


def redacted(contents: list[Content], root: Path, redactor: Redactor) -> Iterator[Content]:
    """All files are searched for secrets before the first is given out. It empties `contents`."""
    for item, data in sorted(contents, key=lambda content: content[0].path):
        if dotenv.is_dotenv(item.path):
            with contextlib.suppress(OSError):
                text = (root / item.path).read_bytes() if item.type == "link" else data
                redactor.learn_dotenv(text)
    for item, data in contents:
        redactor.scan_file(item.path, data)
    redactor.vault.recall(
        data for _, data in contents if len(data) <= _LARGEST_SOURCE and b"\0" not in data
    )
    return _cleaned(contents, redactor)


def _cleaned(contents: list[Content], redactor: Redactor) -> Iterator[Content]:
    while contents:
        item, data = contents.pop()
        path = os.fsdecode(redactor.clean(os.fsencode(item.path)))
        yield item.model_copy(update={"path": path}), redactor.clean_file(data)


def git_commit(root: Path) -> str:
    """Read from the files, because running git would also run what the repository configures."""
    for folder in (root, *root.parents):
        git = folder / ".git"
        with contextlib.suppress(OSError, ValueError):
            if git.is_file():
                git = folder / git.read_text().removeprefix("gitdir:").strip()
            head = (git / "HEAD").read_text().strip()
            if (git / "commondir").exists():
                git = git / (git / "commondir").read_text().strip()
            name = head.removeprefix("ref: ")
            if name == head:
                return head
            if (git / name).exists():
                return (git / name).read_text().strip()
            packed = git / "packed-refs"
            lines = packed.read_text().splitlines() if packed.exists() else []
            return next((line.split()[0] for line in lines if line.endswith(f" {name}")), "")
    return ""
