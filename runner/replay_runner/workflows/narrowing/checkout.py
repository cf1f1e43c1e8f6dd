"""The workspace that a checkout of some commit would give, put together in memory."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath

from replay_runner.base.config import Project
from replay_runner.engine import mounts, redactors, snapshots
from replay_runner.engine.code import Code, code_of, ignored_in_use
from replay_runner.sandbox.git.program import GitError
from replay_runner.sandbox.workspace.tree import is_in_left_out_folder
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import Content, Item
from replay_runner.trace.store import Store
from replay_runner.workflows.narrowing.git import Entry, Repository

_LINK, _SUBMODULE, _EXECUTABLE = "120000", "160000", "100755"


def _parents(path: str) -> list[str]:
    return [str(parent) for parent in PurePosixPath(path).parents[:-1]]


class Checkouts:
    def __init__(
        self, project: Project, store: Store, repository: Repository, recording: Trace
    ) -> None:
        self._project, self._repository = project, repository
        self._tree = mounts.workspace_tree(project, store.root, ignored_in_use(recording))
        self.notes: dict[str, None] = {}
        found = self._tree.survey()
        self._today = {item.path: item for item, _ in found}
        head = repository.commit("HEAD")
        tracked = {entry.path for _, entry in self._entries(head, must_exist=False)} if head else ()
        taken = {*tracked, *(parent for path in tracked for parent in _parents(path))}
        self._untracked = list(self._tree.read(p for p in found if p[0].path not in taken))
        self._now = max((item.modified_ns for item, _ in found), default=0)

    def _submodule(self, parent: Repository, path: str, name: str) -> Repository | None:
        places = (self._project.root / path / ".git", parent.git_folder / "modules" / name)
        if places[0].exists():
            return Repository(places[0].parent)
        return Repository(places[1]) if (places[1] / "HEAD").exists() else None

    def _entries(
        self, commit: str, inner: Repository | None = None, at: str = "", *, must_exist: bool = True
    ) -> Iterator[tuple[Repository, Entry]]:
        repository = inner or self._repository
        prefix = "" if inner else repository.prefix
        for listed in repository.entries(commit, prefix):
            entry = listed._replace(path=at + listed.path)
            if self._tree.leaves_out(entry.path) or ".." in entry.path.split("/"):
                continue
            yield repository, entry
            if entry.mode != _SUBMODULE:
                continue
            if not (module := self._submodule(repository, entry.path, prefix + listed.path)):
                self.notes[f"the submodule {entry.path} is not checked out, so it is empty"] = None
            elif pinned := module.commit(entry.object if must_exist else "HEAD"):
                yield from self._entries(pinned, module, f"{entry.path}/", must_exist=must_exist)
            elif must_exist:
                raise GitError(f"the submodule {entry.path} lacks its commit {entry.object[:12]}")

    def listing(self, commit: str) -> tuple[Entry, ...]:
        """Equal for commits that give the agent the same files."""
        return tuple(entry for _, entry in self._entries(commit))

    def _item(self, path: str, git_mode: str = _SUBMODULE) -> Item:
        """Returns a path's item with today's time and permissions, which git mostly does not keep."""
        fresh = Item(path=path, type="folder", mode=0o755, modified_ns=self._now)
        if git_mode == _LINK:
            fresh = fresh._replace(type="link", mode=0o777)
        elif git_mode != _SUBMODULE:
            mode = 0o755 if git_mode == _EXECUTABLE else 0o644
            fresh = fresh._replace(type="file", mode=mode)
        today = self._today.get(path, fresh)
        fits = (today.type, today.mode & 0o100) == (fresh.type, fresh.mode & 0o100)
        return today if fits else fresh

    def _committed(self, commit: str) -> Iterator[Content]:
        by_repository: dict[Path, tuple[Repository, list[Entry]]] = {}
        for repository, entry in self._entries(commit):
            if entry.mode == _SUBMODULE:
                yield self._item(entry.path), b""
            else:
                by_repository.setdefault(repository.folder, (repository, []))[1].append(entry)
        for repository, entries in by_repository.values():
            blobs = repository.blobs([entry.object for entry in entries])
            for entry, blob in zip(entries, blobs, strict=True):
                if (data := repository.resolve_lfs(blob)) is None:
                    self.notes[f"Git LFS has not fetched {entry.path}, so it is a pointer"] = None
                yield self._item(entry.path, entry.mode), blob if data is None else data

    def _contents(self, commit: str) -> list[Content]:
        files = {item.path: (item, data) for item, data in self._committed(commit)}
        if not files:
            raise GitError("it has no file of this project")
        not_folders = {path for path, (item, _) in files.items() if item.type != "folder"}
        folders = {parent for path in files for parent in _parents(path)}
        for item, data in self._untracked:
            parents = _parents(item.path)
            # A cache must not bring back a package that the commit lacks.
            is_stray_cache = is_in_left_out_folder(item.path) and not folders >= set(parents)
            is_taken = item.path in folders or not not_folders.isdisjoint(parents)
            if not (is_stray_cache or is_taken):
                files.setdefault(item.path, (item, data))
        for parent in {parent for path in files for parent in _parents(path)}:
            files.setdefault(parent, (self._item(parent), b""))
        return list(files.values())

    def code(self, commit: str, recording: Trace) -> Code:
        redactor = redactors.for_replay(recording, self._project.config.redact)
        root, read = self._project.root, self._contents(commit)
        return code_of(read, partial(snapshots.redacted, read, root), redactor, root, commit)
