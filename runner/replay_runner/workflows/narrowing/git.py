"""Reads a repository's objects as they are stored.

Only plumbing is used, and never the index, so no hook, filter, attribute or helper comes into play.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from replay_runner.base.errors import MachineError
from replay_runner.sandbox.git import program
from replay_runner.sandbox.git.program import GitError

_LFS_POINTER = re.compile(rb"version \S+/spec/v1\noid sha256:([0-9a-f]{64})\nsize \d+\n")


class Entry(NamedTuple):
    mode: str
    object: str
    path: str


class Repository:
    def __init__(self, folder: Path) -> None:
        """`folder` is anywhere in a working tree, or a repository's own folder."""
        self.folder = folder

    def _run(self, *arguments: str, given: bytes = b"") -> bytes:
        # CI systems give `safe.directory` in these.
        settings = {k: v for k, v in os.environ.items() if k.startswith("GIT_CONFIG")}
        try:
            return program.run(arguments, self.folder, settings, given, seconds=None)
        except program.NoGit:
            raise MachineError(
                "`replay bisect` needs git. Install it, or put it on PATH."
            ) from None
        except program.Failed as error:
            if error.status < 0:
                raise MachineError(f"git was ended by signal {-error.status}. Try again.") from None
            raise GitError(error.said) from None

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

    def _line_if_any(self, *arguments: str) -> str:
        try:
            return self._line(*arguments)
        except GitError:
            return ""

    def commit(self, revision: str) -> str:
        """Returns the id of a revision's commit, or "" if there is none."""
        verify = "rev-parse", "--quiet", "--verify", "--end-of-options"
        found = self._line_if_any(*verify, revision)
        return self._line_if_any(*verify, f"{found}^{{commit}}") if found.isalnum() else ""

    def subject(self, commit: str) -> str:
        message = self._run("cat-file", "commit", commit).partition(b"\n\n")[2]
        return message.partition(b"\n")[0].decode(errors="replace")

    def merge_base(self, first: str, second: str) -> str:
        return self._line_if_any("merge-base", first, second)

    def parents_between(self, good: str, bad: str) -> dict[str, list[str]]:
        """Maps each commit that leads to `bad` and not to `good` to its parents, parents first."""
        order = "--topo-order", "--reverse", "--parents"
        lines = self._line("rev-list", *order, bad, f"^{good}", "--").splitlines()
        return {commit: parents for commit, *parents in map(str.split, lines)}

    def entries(self, commit: str, prefix: str = "") -> list[Entry]:
        """Files, links and submodules, with paths that start after `prefix`."""
        found = []
        for line in program.fields(self._run("ls-tree", "-r", "-z", "--full-tree", commit)):
            about, _, path = line.partition("\t")
            mode, _, name = about.split()
            if path.startswith(prefix):
                found.append(Entry(mode, name, path.removeprefix(prefix)))
        return found

    def blobs(self, names: Sequence[str]) -> list[bytes]:
        output = self._run("cat-file", "--batch", given="".join(f"{n}\n" for n in names).encode())
        contents = program.contents(output)
        if missing := [name for name in names if name not in contents]:
            raise GitError(f"this clone lacks the object {missing[0][:12]}")
        return [contents[name] for name in names]

    def resolve_lfs(self, data: bytes) -> bytes | None:
        """The file that a Git LFS pointer stands for, or None if it was never fetched."""
        if not (pointer := _LFS_POINTER.fullmatch(data)):
            return data
        name = pointer[1].decode()
        stored = self.git_folder / "lfs/objects" / name[:2] / name[2:4] / name
        content = stored.read_bytes() if stored.is_file() else b""
        return content if hashlib.sha256(content).hexdigest() == name else None
