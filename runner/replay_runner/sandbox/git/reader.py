"""Reads a repository through a temporary one of our own, so that its settings play no part.

The temporary repository has our config, no hook, and the other's objects as alternates. Git never
opens the other's git folder, and whatever git writes goes into the temporary one.
"""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from replay_runner.sandbox.git import folder, program, refs
from replay_runner.trace.git import GitFile

_SHA256 = re.compile(rb"^\s*objectformat\s*=\s*sha256", re.MULTILINE | re.IGNORECASE)


def is_sha256(files: dict[str, GitFile]) -> bool:
    return bool(_SHA256.search(folder.content(files, "config")))


def lines(words: Iterable[str]) -> bytes:
    return "".join(f"{word}\n" for word in words).encode()


class Reader:
    def __init__(self, place: Path, files: dict[str, GitFile], objects: Sequence[Path]) -> None:
        self.place = place
        self._config = "[core]\nrepositoryformatversion = 1\n[extensions]\n"
        self._config += "objectformat = sha256\n" if is_sha256(files) else ""
        self.environment = program.NO_USER_SETTINGS | {"GIT_DIR": str(place)}
        for name in ("objects/info", "objects/pack", "refs"):
            (place / name).mkdir(parents=True)
        (place / "HEAD").write_text("ref: refs/heads/none\n")
        (place / "config").write_text(self._config)
        (place / "shallow").write_bytes(folder.content(files, "shallow"))
        alternates = b"".join(os.fsencode(f"{each}\n") for each in objects)
        (place / "objects/info/alternates").write_bytes(alternates)

    def run(self, *arguments: str, given: bytes = b"", **variables: str) -> bytes:
        return program.run(arguments, self.place, self.environment | variables, given)

    def first_lines(self, most: int, *arguments: str, given: bytes) -> list[str] | None:
        """Returns git's output lines. If there are more than `most`, stops git and returns None."""
        with program.start(arguments, self.place, self.environment) as process:
            assert process.stdin and process.stdout
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(given)
            found = [
                line.decode().strip()
                for _, line in zip(range(most + 1), process.stdout, strict=False)
            ]
            if len(found) > most:
                process.kill()
                return None
            errors = process.stderr.read() if process.stderr else b""
        if process.returncode:
            raise program.Failed(arguments[0], process.returncode, errors)
        return found

    def describe(self, ids: Iterable[str], size: str = "objectsize") -> dict[str, tuple[str, int]]:
        """The type and size of each object that is there."""
        given = lines(ids)
        option = f"--batch-check=%(objectname) %(objecttype) %({size})"
        output = self.run("cat-file", "--buffer", option, given=given) if given else b""
        rows = (line.split() for line in output.decode().splitlines())
        return {row[0]: (row[1], int(row[2])) for row in rows if len(row) == 3}

    def contents(self, ids: Iterable[str]) -> dict[str, bytes]:
        given = lines(ids)
        output = self.run("cat-file", "--buffer", "--batch", given=given) if given else b""
        return program.contents(output)

    def use_index(self, files: dict[str, GitFile], worktree: str) -> None:
        """Makes that worktree's index the temporary repository's."""
        for old in (self.place / "index", *self.place.glob("sharedindex.*")):
            old.unlink(missing_ok=True)
        own = (
            file.model_copy(update={"path": name, "mode": 0o600})
            for file in files.values()
            for prefix, name in [folder.split_worktree(file.path)]
            if prefix == worktree and "/" not in name and file.type == "file"
        )
        folder.write(self.place, (file for file in own if folder.is_binary_table(file.path)))

    def staged(self, head: str) -> list[str]:
        """The fields of a raw diff from a commit, or from nothing, to the index."""
        base = head or self.run("hash-object", "-t", "tree", "--stdin").decode().strip()
        return program.fields(
            self.run("diff-index", "--cached", "--raw", "-z", "--no-renames", base)
        )

    def table_refs(self, files: dict[str, GitFile]) -> refs.Refs:
        """The refs of a repository that keeps them in the reftable format."""
        place = Path(tempfile.mkdtemp(dir=self.place))
        found = refs.read(files)
        tables = (
            file
            for file in files.values()
            if file.type == "file" and folder.split_worktree(file.path)[1].startswith("reftable/")
        )
        folder.write(place, tables)
        (place / "refs").mkdir()
        (place / "config").write_text(f"{self._config}refstorage = reftable\n")
        for worktree in sorted(refs.worktrees(found)):
            (own := place / worktree).mkdir(parents=True, exist_ok=True)
            (own / "HEAD").write_text("ref: refs/heads/.invalid\n")
            if worktree:
                (own / "commondir").write_text("../..\n")
            where = self.environment | {
                "GIT_DIR": str(own), "GIT_OBJECT_DIRECTORY": str(self.place / "objects"),
            }  # fmt: skip
            option = (
                "--format=%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)"
            )
            listed = program.run(["for-each-ref", "--include-root-refs", option], place, where)
            for name, _, value in (row.partition(" ") for row in os.fsdecode(listed).splitlines()):
                if refs.is_ref(name):
                    found[name if name.startswith("refs/") else worktree + name] = value
            if head := program.run(["symbolic-ref", "-q", "HEAD"], place, where, statuses=(0, 1)):
                found[f"{worktree}HEAD"] = f"ref: {os.fsdecode(head).strip()}"
            if not worktree and "refs/stash" in found:
                log = program.run(["rev-list", "-g", "refs/stash"], place, where).decode().split()
                found |= {f"refs/stash@{{{n}}}": value for n, value in enumerate(log[1:], 1)}
        return {name: value for name, value in found.items() if name != "refs/heads"}

    def refs(self, files: dict[str, GitFile]) -> refs.Refs:
        return self.table_refs(files) if "reftable" in files else refs.read(files)


@contextlib.contextmanager
def reading(files: dict[str, GitFile], objects: Sequence[Path]) -> Iterator[Reader]:
    with tempfile.TemporaryDirectory(prefix="replay-git-") as place:
        yield Reader(Path(place), files, objects)
