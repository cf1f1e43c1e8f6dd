"""Runs a fixture's agent in a clone at another path, with its interpreter somewhere else."""

import contextlib
import copy
import dataclasses
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from unittest import mock

from replay_runner.base.config import Project
from replay_runner.engine import environment
from replay_runner.engine.code import Code, WorkingTree
from replay_runner.engine.console import Console
from replay_runner.engine.runner import Runner
from replay_runner.sandbox import runtime
from replay_runner.sandbox.workspace.seen import Seen, as_stored
from replay_runner.trace.events import Run
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.dotenv import is_dotenv
from replay_runner.trace.snapshot import Item
from replay_runner.trace.store import Store


def _in_workspace(run: Run, variable: str) -> list[Path]:
    """The entries of a recorded search path that were the project's own, relative to it."""
    entries = filter(None, run.environment.get(variable, "").split(":"))
    places = (Path(os.path.normpath(Path(run.cwd, entry))) for entry in entries)
    return [p.relative_to(run.workspace) for p in places if p.is_relative_to(run.workspace)]


def _search_path(run: Run, root: Path) -> str:
    """The project's own folders, then the environment that is active or else the one of pytest."""
    today = os.environ.get("PATH", os.defpath).split(":")
    own = [str(root / entry) for entry in _in_workspace(run, "PATH") if (root / entry).is_dir()]
    beside_pytest = os.path.dirname(sys.executable)
    if beside_pytest not in today and "VIRTUAL_ENV" not in os.environ:
        own.append(beside_pytest)
    return ":".join([*own, *today])


@contextlib.contextmanager
def entered(root: Path, run: Run) -> Iterator[None]:
    """Enters the project's folder and PATH, from which the runner takes its bearings."""
    with contextlib.chdir(root), mock.patch.dict(os.environ, PATH=_search_path(run, root)):
        yield


def _portable_command(run: Run, root: Path) -> tuple[str, ...]:
    """Returns the command with its program to be found on PATH, or () if it can stay as recorded."""
    if run.image_digest or not run.command or "/" not in run.command[0]:
        return ()
    program = Path(os.path.normpath(Path(run.cwd, run.command[0])))
    if (
        program.is_relative_to(run.workspace)
        and (root / program.relative_to(run.workspace)).exists()
    ):
        return ()
    return program.name, *run.command[1:]


def _naming_what_it_opened(recording: Trace) -> Trace:
    """Names the files that the run opened. A fixture lacks ignored ones, so the clone's must serve."""
    run, named = recording.run, copy.copy(recording)
    seen = Seen.load(run.seen.read())
    paths = (as_stored(path, run.workspace) for path in seen.statuses.keys() - seen.stubs)
    named.snapshot = [Item(path=path, type="file", on_use=True) for path in paths]
    return named


class CloneRunner(Runner):
    def __init__(self, project: Project, store: Store) -> None:
        super().__init__(project, store, source=self._with_recorded_settings)
        self._tree = WorkingTree(project, store)

    def _with_recorded_settings(self, recording: Trace) -> Code:
        """Returns the code with the fixture's redacted `.env`, since git leaves that out of a clone."""
        code = self._tree(_naming_what_it_opened(recording))
        present = {item.path for item, _ in code.contents}
        lacking = [
            (item, data)
            for item, data in recording.files()
            if is_dotenv(item.path) and not item.is_outside and item.path not in present
        ]
        return dataclasses.replace(code, contents=[*code.contents, *lacking])

    def runnable(self, recording: Trace, console: Console, command: Sequence[str] = ()) -> Trace:
        recorded, root = recording.run, self.project.root
        command = command or _portable_command(recorded, root)
        here = copy.copy(super().runnable(recording, console, command))
        if recorded.source or recorded.image_digest:
            return here
        # The sandbox shows the clone at the recorded path, and search paths must lead there.
        variables = dict(here.run.environment)
        for name in environment.HOST_RUNTIME - {"VIRTUAL_ENV", "PYTHONHOME"}:
            own = [str(recorded.workspace / entry) for entry in _in_workspace(recorded, name)]
            if entries := [*own, *filter(None, [variables.get(name)])]:
                variables[name] = ":".join(entries)
        # An editable install names the clone by its own path.
        sites = runtime.python_sites(here.run.command, os.environ)
        editable = (source for site in sites for source in runtime.editable_sources(site))
        moved = root != Path(recorded.workspace)
        shown = [str(source) for source in editable if moved and source.is_relative_to(root)]
        changes = {"environment": variables, "runtime": (*here.run.runtime, *shown)}
        here.run = here.run.model_copy(update=changes)
        return here
