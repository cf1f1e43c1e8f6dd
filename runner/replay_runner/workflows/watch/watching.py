"""Replays a trace again at each save, in a sandbox that keeps the agent's libraries loaded."""

import contextlib
import hashlib
import time
from collections.abc import Callable, Generator, Sequence

from replay_runner.base.config import Project
from replay_runner.base.errors import ReplayError
from replay_runner.engine import mounts
from replay_runner.engine.code import WorkingTree, ignored_in_use
from replay_runner.engine.console import Console
from replay_runner.engine.own_output import files_but_our_output
from replay_runner.engine.replay import patience_for, replay_on
from replay_runner.engine.runner import Runner
from replay_runner.sandbox.sitecustomize.leading import outline
from replay_runner.sandbox.workspace.tree import Tree
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from replay_runner.verdict.report import Report

_SHORTEST_PAUSE = 0.02
_PAUSE_FACTOR = 4
"""A large project is looked through less often, so that the watch takes a fifth of a core at most."""

type _Stamps = dict[str, tuple[int, int, int]]
type _Files = dict[str, tuple[int, bytes]]


def _stamps(tree: Tree) -> _Stamps:
    return {
        item.path: (status.st_ino, status.st_size, status.st_ctime_ns)
        for item, status in files_but_our_output(tree)
    }


def _wait_for_a_save(tree: Tree, before: _Stamps) -> None:
    """Returns once the files have changed, and have then stayed so for a moment."""
    last = before
    while True:
        started = time.monotonic()
        if (now := _stamps(tree)) == last != before:
            return
        last = now
        time.sleep(max(_SHORTEST_PAUSE, _PAUSE_FACTOR * (time.monotonic() - started)))


def _note_same_imports(runner: Runner, before: _Files, now: _Files) -> None:
    """Lets the loaded libraries serve the edited files that still begin with the same imports."""
    same = runner.templates.same_imports
    for path in (
        p for p in now.keys() & before.keys() if p.endswith(".py") and now[p] != before[p]
    ):
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            if outline(before[path][1]) == outline(now[path][1]):
                old, new = (hashlib.sha256(files[path][1]).hexdigest() for files in (before, now))
                same[new] = same.get(old, old)


class Watch:
    def __init__(
        self,
        store: Store,
        recording: Trace,
        console: Console,
        backend_name: str | None,
        command: Sequence[str],
    ) -> None:
        self._store, self._recording, self._console = store, recording, console
        self._backend_name, self._command = backend_name, command
        self._runner = Runner(Project.find(), store, backend_name)
        self._files: _Files | None = None

    def _replay(self, console: Console) -> Report:
        replayed = replay_on(
            self._runner, self._recording, console, code="current", command=self._command,
            may_fork=True, patience=patience_for(self._recording),
        )  # fmt: skip
        return compare(self._recording, replayed)

    def _takes_in_changes(self, watched: _Stamps) -> bool:
        """Reads the project again, and returns whether the agent would get other files."""
        if (project := Project.find()) != self._runner.project:
            self._runner.discard_sandbox()
            self._runner = Runner(project, self._store, self._backend_name)
        self._runner.source = WorkingTree(project, self._store)
        contents = self._runner.source(self._recording).contents
        before = self._files
        self._files = {
            item.path: (item.mode, data) for item, data in contents if item.path in watched
        }
        _note_same_imports(self._runner, before or {}, self._files)
        return self._files != before

    def reports(self, on_waiting: Callable[[], None]) -> Generator[Report | ReplayError]:
        """Yields a report now and after each save. A later error does not end the watch."""
        try:
            while True:
                used = ignored_in_use(self._recording)
                tree = mounts.workspace_tree(self._runner.project, self._store.root, used)
                before, is_first = _stamps(tree), self._files is None
                try:
                    if self._takes_in_changes(before):
                        yield self._replay(self._console)
                        if is_first and self._runner.templates.must_load:
                            # This loads what the libraries import when they are first used.
                            self._replay(Console())
                        on_waiting()
                except ReplayError as error:
                    if is_first:
                        raise
                    self._files = {}
                    yield error
                _wait_for_a_save(tree, before)
        finally:
            self._runner.discard_sandbox()
