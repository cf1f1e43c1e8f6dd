"""The differences that a run's changed files and commits made, in unified form."""

import difflib
import os
from collections.abc import Iterable, Iterator
from functools import cached_property

from replay_mocks.matching.fields import text_or_bytes
from replay_runner.trace.events import FileChange
from replay_runner.trace.git import Commit, PathChange, RefChange, Repository
from replay_runner.trace.reader import Trace
from replay_runner.views import Document

_MOST_LINES_ALIGNED = 20_000


def _marked(lines: Iterable[str]) -> Iterator[str]:
    for line in lines:
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _lines(text: str) -> list[str]:
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + [last] * bool(last)


def unified(old: bytes | None, new: bytes | None) -> str | None:
    """Returns a diff without its two header lines. None unless both sides are known, text and not huge."""
    before, after = text_or_bytes(old or b""), text_or_bytes(new or b"")
    if old is None or new is None or not (isinstance(before, str) and isinstance(after, str)):
        return None
    was, now = _lines(before), _lines(after)
    if min(len(was), len(now)) > _MOST_LINES_ALIGNED:
        return None
    return "".join(_marked(list(difflib.unified_diff(was, now))[2:]))


class Diffs:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    @cached_property
    def _items(self) -> dict[str, int]:
        return {item.path: number for number, item in enumerate(self._trace.snapshot)}

    def _earlier(self, paths: Iterable[str]) -> dict[str, bytes]:
        items = [self._trace.snapshot[self._items[p]] for p in set(paths) if p in self._items]
        return {item.path: data for item, data in self._trace.objects.contents(items)}

    def of_files(self, changes: Iterable[FileChange]) -> dict[int, str | None]:
        """Returns each file's diff from before the run to after it, by step."""
        files = [change for change in changes if change.type == "file"]
        earlier = self._earlier(change.path for change in files)
        return {
            c.step: unified(b"" if c.change == "created" else earlier.get(c.path), c.body.read())
            for c in files
        }

    def _held_as(self, repository: Repository, path: str) -> str:
        whole = f"{repository.work_tree}/{path}"
        return whole.removeprefix(f"{self._trace.run.workspace}/")

    def _at_head(self, change: RefChange) -> tuple[str, dict[str, bytes]]:
        """The commit that was checked out before the run, and its version of the changed paths."""
        for found in self._trace.run.repositories:
            if change.git_folder in (found.git_folder, found.common_folder):
                own = os.path.relpath(found.git_folder, found.common_folder or found.git_folder)
                head = found.refs.get(os.path.normpath(f"{own}/HEAD"), "")
                paths = {each.path for commit in change.commits for each in commit.paths}
                held = {path: self._held_as(found, path) for path in paths - set(found.modified)}
                earlier = self._earlier(held.values())
                contents = {path: earlier[name] for path, name in held.items() if name in earlier}
                return found.refs.get(head.removeprefix("ref: "), head), contents
        return "", {}

    def of_commits(self, change: RefChange) -> list[Document]:
        """Returns the commits with diffs. A path has none where the trace lacks the parent's version."""
        head, contents = self._at_head(change)
        versions: dict[str, bytes | None] = dict(contents)
        documents = []
        for commit in change.commits:
            if commit.parents[:1] != (head,):
                versions = {}
            paths = [self._path(each, versions.get(each.path)) for each in commit.paths]
            documents.append(commit_document(commit) | {"paths": paths})
            versions |= {each.path: _content(each) for each in commit.paths}
            head = commit.id
        return documents

    def _path(self, change: PathChange, old: bytes | None) -> Document:
        diff = unified(b"" if change.change == "created" else old, _content(change))
        return path_document(change) | {"diff": diff}


def _content(change: PathChange) -> bytes | None:
    if change.change == "deleted":
        return b""
    return None if change.content is None else change.content.read()


def path_document(change: PathChange) -> Document:
    return change.model_dump(exclude={"content"})


def commit_document(commit: Commit) -> Document:
    return commit.model_dump(exclude={"paths"}) | {"paths": list(map(path_document, commit.paths))}
