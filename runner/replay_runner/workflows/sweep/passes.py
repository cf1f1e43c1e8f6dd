"""What each trace's last pass used, so that `sweep --changed` can skip it while all that stays the same.

Invariants:
- A pass is kept only if all that it used is known. So none is kept of a run in an image, with tool
  containers, on a remote engine or with a sandbox of its own, nor of a trace from outside.
- The worker that replayed and the sweep that skips work the key out with the same function.
"""

import contextlib
import functools
import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from replay_mocks.exchange import Model
from replay_runner.base.errors import ReplayError
from replay_runner.engine.console import Console
from replay_runner.engine.runner import Runner
from replay_runner.engine.tracing import runner_version
from replay_runner.sandbox.layout import binaries, is_provided
from replay_runner.sandbox.workspace.seen import is_within, parents
from replay_runner.trace import seed_and_salt
from replay_runner.trace.events import FileChange
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import Content
from replay_runner.trace.store import Store
from replay_runner.workflows.sweep.library_stamps import Asked, LibraryStamps

FOLDER = "sweeps/passes"
_FILE = "passes.json"


class Pass(Model):
    key: str
    paths: tuple[str, ...]
    listed: tuple[str, ...]
    """The project's paths that the run asked about, and its folders that the run listed."""
    scope: Literal["paths", "names", "all"]
    """With links, a look-up can fail anywhere, so all names count. With git, all files do."""
    libraries: tuple[str, ...]
    verdict: Literal["identical", "equivalent"] = "identical"
    stale_answers: int = 0
    is_warm: bool = False


class _Files:
    """A working tree's contents, by path."""

    def __init__(self, contents: Sequence[Content]) -> None:
        self.contents, self.by_path = contents, {content[0].path: content for content in contents}
        self.children = defaultdict(list)
        for path, (item, _) in sorted(self.by_path.items()):
            self.children[os.path.dirname(path)].append((os.path.basename(path), item.type))
        self.links = sorted(path for path, (item, _) in self.by_path.items() if item.type == "link")
        self.outside = sorted(path for path in self.by_path if path.startswith("/"))
        self.digest = functools.cache(lambda p: hashlib.sha256(self.by_path[p][1]).hexdigest())

    def state(self, path: str, recorded: Mapping[str, str]) -> object:
        """Returns all that a replay can learn of a path. A file that is as recorded has its recorded time."""
        if path not in self.by_path:
            return None
        item, digest = self.by_path[path][0], self.digest(path)
        has_own_time = item.type == "file" and recorded.get(path) != digest
        return item.type, item.mode, digest, has_own_time and item.modified_ns


class _Used(NamedTuple):
    paths: frozenset[str]
    listed: frozenset[str]
    libraries: str


class Keys:
    """Works out what a runner's replays used, and whether that is still the same."""

    def __init__(self, runner: Runner, settings: object, *, is_current: bool) -> None:
        self._runner, self._is_current = runner, is_current
        self._common = repr(
            (runner.project.root, runner.project.config, runner.backend_name, settings, is_current)
        ) + repr((runner_version(), (binaries() / "init").stat().st_ctime_ns))
        self._stamps = LibraryStamps(runner.store.root / FOLDER)
        self._files = _Files(())
        self._sorted = functools.lru_cache(8)(self._sort)

    def _parts(self, recording: Trace, used: Pass) -> Iterator[object]:
        run = self._runner.runnable(recording, Console()).run
        has_keys = [
            bool(of(recording).value) for of in (seed_and_salt.seed_of, seed_and_salt.salt_of)
        ]
        yield self._common, recording.head, has_keys, run.command, run.environment
        yield [(path, os.path.exists(path)) for path in run.runtime]
        if not self._is_current:
            return
        code = self._runner.source(recording)
        if self._files.contents is not code.contents:
            self._files = _Files(code.contents)
        files, recorded = self._files, {item.path: item.digest for item in recording.snapshot}
        yield sorted(code.variables.over(recording).items()), code.as_recorded
        yield sorted(code.redactor.vault.rotated())
        paths = sorted(files.by_path) if used.scope == "all" else used.paths
        yield [
            (path, files.state(path, recorded)) for path in (*paths, *files.links, *files.outside)
        ]
        yield [files.children.get(folder) for folder in used.listed]
        yield sorted(files.by_path) if used.scope == "names" or files.links else ()

    def _key(self, recording: Trace, used: Pass) -> str:
        return hashlib.sha256(ascii(list(self._parts(recording, used))).encode()).hexdigest()

    def _sort(self, notes: bytes, workspace: str, sources: tuple[tuple[str, str], ...]) -> _Used:
        """Sorts the init's notes into the project's paths, and those of this machine's own."""
        paths, listed, libraries = set[str](), set[str](), list[Asked]()
        mounted, here = dict(sources), str(self._runner.project.root)
        for note in os.fsdecode(notes).split("\0")[:-1]:
            is_listed, path = note[0] == "l", "/" + os.path.normpath(note[1:]).lstrip("/")
            if is_within(path, here) and not is_within(path, workspace):  # a link leads from there
                path = workspace + path.removeprefix(here)
            if top := next((place for place in (path, *parents(path)) if place in mounted), ""):
                libraries += [(mounted[top] + path.removeprefix(top), is_listed)] * bool(
                    mounted[top]
                )
            elif is_within(path, workspace):
                inside = path.removeprefix(workspace).lstrip("/")
                paths.update((inside, *parents(inside)))
                listed.update([inside] * is_listed)
            elif is_provided(path):
                libraries.append((path, is_listed))
        kept = self._stamps.keep(libraries, self._runner.began_ns)
        return _Used(frozenset(paths), frozenset(listed), kept)

    def of_replay(self, recording: Trace, replayed: Trace) -> Pass | None:
        """Returns what the replay that has just ended used, or None if some of that is unknown."""
        runner, spec, run = self._runner, self._runner.sandbox_spec, replayed.run
        is_elsewhere = (
            run.image_digest or runner.backend.bridge or runner.project.config.tools.containers
        )
        notes = runner.session.sandbox.inputs
        if not (spec and notes) or None in notes or is_elsewhere or recording.run.source:
            return None
        sources = (*((mount.target, mount.source) for mount in spec.shown), *spec.copies)
        # The kernel opens a program's interpreter by itself.
        pinned = (path for pin in run.pins for path in (pin.path, pin.called) if path)
        programs = b"".join(b"r%s\0" % os.fsencode(path) for path in pinned)
        parts = [self._sorted(each, run.workspace, sources) for each in (*notes, programs)]
        if not all(part.libraries for part in parts):
            return None
        has_links = any(change.type == "link" for change in replayed.of_type(FileChange))
        used = Pass(
            key="",
            paths=tuple(sorted({path for part in parts for path in part.paths})),
            listed=tuple(sorted({path for part in parts for path in part.listed})),
            scope="all" if run.repositories else "names" if has_links else "paths",
            libraries=tuple(dict.fromkeys(part.libraries for part in parts)),
        )
        return used.model_copy(update={"key": self._key(recording, used)})

    def still_holds(self, trace_id: str, used: Pass) -> bool:
        with contextlib.suppress(ReplayError):  # its replay names the problem
            recording = self._runner.store.open(trace_id)
            if (
                all(map(self._stamps.hold, used.libraries))
                and self._key(recording, used) == used.key
            ):
                recording.verify()
                return True
        return False


def _path(store: Store) -> Path:
    return store.root / FOLDER / _FILE


def read(store: Store) -> dict[str, Pass]:
    """Returns the passes by trace. What cannot be read costs only a replay."""
    try:
        return {k: Pass.model_validate(v) for k, v in json.loads(_path(store).read_bytes()).items()}
    except (OSError, ValueError, AttributeError):
        return {}


def update(store: Store, replayed: Collection[str], passed: Mapping[str, Pass]) -> None:
    """Keeps the new passes, and forgets those of all other traces that were replayed or are gone."""
    present = set(store.ids()).difference(replayed)
    kept = {name: used for name, used in read(store).items() if name in present} | dict(passed)
    path = _path(store)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.getpid()}")
    partial.write_text(json.dumps({name: used.model_dump() for name, used in kept.items()}))
    partial.replace(path)
    LibraryStamps(path.parent).keep_only(
        {name for used in kept.values() for name in used.libraries}
    )
