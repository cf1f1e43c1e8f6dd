"""Reads refs from the files of a git folder."""

import os
import re
from collections.abc import Iterator

from replay_runner.sandbox.git.folder import content, split_worktree
from replay_runner.trace.git import GitFile

type Refs = dict[str, str]
"""Each ref's object id, or `ref: ` and a name. A linked worktree's start with `worktrees/NAME/`."""

OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_HEADS = ("HEAD", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD")
_PACKED = re.compile(r"^([0-9a-f]{40,64}) (refs/.+)$", re.MULTILINE)
_LOGGED = re.compile(r"^[0-9a-f]{40,64} ([0-9a-f]{40,64}) ", re.MULTILINE)
_DEEPEST = 5


def is_ref(path: str) -> bool:
    name = split_worktree(path)[1]
    return name in _HEADS or (name.startswith("refs/") and not name.endswith(".lock"))


def logged(files: dict[str, GitFile], name: str) -> list[str]:
    """The values that a ref has had, the newest first."""
    prefix, name = split_worktree(name)
    return _LOGGED.findall(os.fsdecode(content(files, f"{prefix}logs/{name}")))[::-1]


def read(files: dict[str, GitFile]) -> Refs:
    refs = {
        name: value for value, name in _PACKED.findall(os.fsdecode(content(files, "packed-refs")))
    }
    for path, file in files.items():
        if file.type != "folder" and is_ref(path):
            value = os.fsdecode(file.body.read()).partition("\n")[0].strip()
            refs[path] = f"ref: {value}" if file.type == "link" else value
    # The older entries of the stash exist only in its log.
    older = enumerate(logged(files, "refs/stash")[1:], 1)
    return refs | {f"refs/stash@{{{number}}}": value for number, value in older}


def resolve(refs: Refs, name: str) -> str:
    """The object id that a ref leads to, or ""."""
    value = refs.get(name, "")
    for _ in range(_DEEPEST):
        if value.startswith("ref: "):
            value = refs.get(value.removeprefix("ref: "), "")
    return value if OBJECT_ID.fullmatch(value) else ""


def ids(refs: Refs, *prefixes: str) -> set[str]:
    """The objects of the refs whose names start with one of the prefixes, or of all refs."""
    names = (name for name in refs if name.startswith(prefixes or ""))
    return {resolve(refs, name) for name in names} - {""}


def worktrees(refs: Refs) -> Iterator[str]:
    """The start of the paths of each worktree's own files. It is "" for the main one."""
    return (prefix for prefix, name in map(split_worktree, refs) if name == "HEAD")
