"""Reads a repository's objects as they are stored.

Only plumbing is used, and never the index, so no hook, filter, attribute or helper comes into play.
"""

import hashlib
import os
import re
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from replay_runner.base.errors import InputError, MachineError

_LFS_POINTER = re.compile(rb"version \S+/spec/v1\noid sha256:([0-9a-f]{64})\nsize \d+\n")
_ENVIRONMENT = {
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    # A partial clone would fetch what it lacks, through whatever command it configures.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    "LC_ALL": "C",
}


class GitError(InputError):
    """Git refused, or lacks an object."""


class Entry(NamedTuple):
    mode: str
    object: str
    path: str


class Repository:
    def __init__(self, folder: Path) -> None:
        """`folder` is anywhere in a working tree, or a repository's own folder."""
        self.folder = folder

    def _run(self, *arguments: str, given: bytes = b"") -> bytes:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith("GIT_CONFIG")
        }
        try:
            done = subprocess.run(
                ["git", "-c", "core.fsmonitor=false", *arguments],
                cwd=self.folder, env=inherited | _ENVIRONMENT, input=given, capture_output=True,
            )  # fmt: skip
        except FileNotFoundError:
            raise MachineError(
                "`replay bisect` needs git. Install it, or put it on PATH."
            ) from None
        if done.returncode < 0:
            raise MachineError(f"git was ended by signal {-done.returncode}. Try again.")
        if done.returncode:
            raise GitError(os.fsdecode(done.stderr).strip().removeprefix("fatal: "))
        return done.stdout

    def _line(self, *arguments: str) -> str:
        return os.fsdecode(self._run(*arguments)).removesuffix("\n")

    @cached_property
    def prefix(self) -> str:
        """The path of `folder` in the repository, with a closing slash; empty at its top."""
        return self._line("rev-parse", "--show-prefix")

    @cached_property
    def git_folder(self) -> Path:
        return self.folder / self._line("rev-parse", "--git-common-dir")

    @property
    def shallow_ends(self) -> set[str]:
        """The commits whose parents this clone lacks."""
        listed = self.git_folder / "shallow"
        return set(listed.read_text().split()) if listed.exists() else set()

    def _find(self, name: str) -> str:
        try:
            return self._line("rev-parse", "--quiet", "--verify", "--end-of-options", name)
        except GitError:
            return ""

    def commit(self, revision: str) -> str:
        """Returns the id of a revision's commit, or "" if there is none."""
        found = self._find(revision)
        return self._find(f"{found}^{{commit}}") if found.isalnum() else ""

    def subject(self, commit: str) -> str:
        message = self._run("cat-file", "commit", commit).partition(b"\n\n")[2]
        return message.partition(b"\n")[0].decode(errors="replace")

    def merge_base(self, first: str, second: str) -> str:
        try:
            return self._line("merge-base", first, second)
        except GitError:
            return ""

    def parents_between(self, good: str, bad: str) -> dict[str, list[str]]:
        """Maps each commit that leads to `bad` and not to `good` to its parents, parents first."""
        order = "--topo-order", "--reverse", "--parents"
        lines = self._line("rev-list", *order, bad, f"^{good}", "--").splitlines()
        return {commit: parents for commit, *parents in map(str.split, lines)}

    def entries(self, commit: str, prefix: str = "") -> list[Entry]:
        """Files, links and submodules, with paths that start after `prefix`."""
        found = []
        for line in self._run("ls-tree", "-r", "-z", "--full-tree", commit).split(b"\0")[:-1]:
            about, _, path = os.fsdecode(line).partition("\t")
            mode, _, name = about.split()
            if path.startswith(prefix):
                found.append(Entry(mode, name, path.removeprefix(prefix)))
        return found

    def blobs(self, names: Sequence[str]) -> list[bytes]:
        output = self._run("cat-file", "--batch", given="".join(f"{n}\n" for n in names).encode())
        contents, start = [], 0
        for name in names:
            end = output.index(b"\n", start)
            size = output[start:end].split()[-1]
            if not size.isdigit():
                raise GitError(f"this clone lacks the object {name[:12]}")
            start = end + int(size) + 2
            contents.append(output[end + 1 : start - 1])
        return contents

    def resolve_lfs(self, data: bytes) -> bytes | None:
        """The file that a Git LFS pointer stands for, or None if it was never fetched."""
        if not (pointer := _LFS_POINTER.fullmatch(data)):
            return data
        name = pointer[1].decode()
        stored = self.git_folder / "lfs/objects" / name[:2] / name[2:4] / name
        content = stored.read_bytes() if stored.is_file() else b""
        return content if hashlib.sha256(content).hexdigest() == name else None
