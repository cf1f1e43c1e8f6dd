"""Describes new commits, tags and staged changes, with their text redacted."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

from replay_mocks.exchange import Body
from replay_runner.sandbox.git import program
from replay_runner.sandbox.git.folder import Clean
from replay_runner.sandbox.git.reader import Reader, lines
from replay_runner.trace.git import Commit, PathChange, Tag

# Past these, a trace keeps object ids, and a replay has to give the very same ones.
MOST_COMMITS = 1000
MOST_PATHS = 20_000
MOST_FILE_BYTES = 4 << 20
MOST_BYTES = 64 << 20
_CHANGES: dict[str, Literal["created", "deleted", "unmerged"]] = {
    "A": "created", "D": "deleted", "U": "unmerged",
}  # fmt: skip


def _parsed(data: bytes) -> tuple[dict[str, list[str]], str]:
    """A commit's or a tag's headers, and its message."""
    head, _, message = os.fsdecode(data).partition("\n\n")
    headers: dict[str, list[str]] = {}
    for name, _, value in (line.partition(" ") for line in head.split("\n")):
        headers.setdefault(name, []).append(value)
    return headers, message


class Describer:
    def __init__(
        self,
        reader: Reader,
        earlier: Iterable[str],
        work_tree: str,
        clean: Clean,
        may_keep: Callable[[set[str]], set[str]],
        redacted: Mapping[str, str],
    ) -> None:
        """`earlier` are the objects that refs led to. `may_keep` picks the files to store.

        `redacted` has, by a file's id, that of the copy which a replay got in its place.
        """
        self._redacted = redacted
        self._reader, self._work_tree = reader, work_tree
        self._clean, self._may_keep = clean, may_keep
        self._not_earlier = [f"^{each}" for each in sorted(earlier)]
        self._commits: dict[str, Commit] = {}
        self._left = {"commits": MOST_COMMITS, "paths": MOST_PATHS, "bytes": MOST_BYTES}

    def text(self, text: str) -> str:
        return os.fsdecode(self._clean(f"{self._work_tree}/.git/COMMIT_EDITMSG", os.fsencode(text)))

    def tag(self, object_id: str) -> Tag:
        headers, message = _parsed(self._reader.contents([object_id])[object_id])
        unsigned = message.partition("\n-----BEGIN ")[0].rstrip("\n")
        return Tag(target=headers["object"][0], message=self.text(unsigned))

    def new_commits(self, tip: str) -> tuple[Commit, ...]:
        """Returns the new commits that lead to `tip`, each after its parents."""
        if self._left["commits"] <= 0:
            return ()
        options = "--topo-order", "--reverse", f"--max-count={self._left['commits']}", "--stdin"
        given = lines([tip, *self._not_earlier])
        try:
            ids = (
                self._reader.run("rev-list", "--ignore-missing", *options, given=given)
                .decode()
                .split()
            )
            self._read([each for each in ids if each not in self._commits])
        except program.GitError:  # an object is missing, so the ref is compared by its id
            return ()
        self._left["commits"] -= len(ids)
        return tuple(self._commits[each] for each in ids)

    def _read(self, ids: list[str]) -> None:
        parsed = {each: _parsed(data) for each, data in self._reader.contents(ids).items()}
        pairs = (" ".join([each, *parsed[each][0].get("parent", [])[:1]]) for each in ids)
        options = "-r", "--root", "--raw", "-z", "--no-renames", "--always", "--stdin"
        output = self._reader.run("diff-tree", *options, given=lines(pairs)) if ids else b""
        diffs: dict[str, list[str]] = {}
        current: list[str] = []
        words = iter(program.fields(output))
        for word in words:
            if word.startswith(":"):
                current += word, next(words)
            else:
                current = diffs.setdefault(word, [])
        for each, paths in zip(ids, self.paths([diffs[each] for each in ids]), strict=True):
            headers, message = parsed[each]
            self._commits[each] = Commit(
                id=each, tree=headers["tree"][0], parents=tuple(headers.get("parent", ())),
                author=self.text(headers.get("author", [""])[0].rpartition(" <")[0]),
                message=self.text(message), paths=paths,
                has_all_paths=len(paths) * 2 == len(diffs[each]),
            )  # fmt: skip

    def paths(self, diffs: Sequence[list[str]]) -> list[tuple[PathChange, ...]]:
        """Returns the changed paths of each raw diff. The paths past the limit are left off."""
        tables = []
        for diff in diffs:
            rows = list(zip(diff[::2], diff[1::2], strict=True))[: self._left["paths"]]
            self._left["paths"] -= len(rows)
            tables.append([(row.split(), path) for row, path in rows])
        blobs = {
            row[3] for table in tables for row, _ in table if row[1] not in ("000000", "160000")
        }
        wanted = []
        for each, (_, size) in self._reader.describe(sorted(self._may_keep(blobs))).items():
            if size <= min(MOST_FILE_BYTES, self._left["bytes"]):
                self._left["bytes"] -= size
                wanted.append(each)
        contents = self._reader.contents(wanted)
        bodies: dict[str, Body] = {}

        def change(row: list[str], path: str) -> PathChange:
            old_mode, mode, old_id, object_id, status = row
            if object_id in contents:
                bodies[object_id] = Body(
                    self._clean(f"{self._work_tree}/{path}", contents.pop(object_id))
                )
            is_there = mode != "000000"
            return PathChange(
                path=self.text(path), change=_CHANGES.get(status, "changed"), mode=mode if is_there else "",
                id=object_id if is_there else "", content=bodies.get(object_id),
                is_only_redacted=old_mode == f":{mode}" and self._redacted.get(old_id) == object_id,
            )  # fmt: skip

        return [tuple(change(*each) for each in table) for table in tables]


def digest(diff: list[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join(diff))).hexdigest()
