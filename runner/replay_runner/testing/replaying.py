"""What the `replay` fixture returns."""

import copy
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import pytest

from replay_runner.api.calls import outside_any_loop, words
from replay_runner.base.config import Config, Project, load
from replay_runner.base.errors import InputError, ReplayError
from replay_runner.base.locations import FILE_NAME, root_in_a_clone
from replay_runner.engine.console import Console
from replay_runner.engine.replay import replay_on
from replay_runner.engine.runner import Runner
from replay_runner.formats.importing.bundle.unpacking import unpack
from replay_runner.formats.importing.limits import Unreadable
from replay_runner.testing import clone
from replay_runner.testing.assertions import Run
from replay_runner.testing.evidence import Evidence
from replay_runner.trace import arrival
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from replay_runner.views.text import safe


def _project(folder: Path, given: str | os.PathLike[str] | None) -> Project:
    root = root_in_a_clone(folder) if given is None else (folder / given).resolve()
    if root is None or not root.is_dir():
        raise InputError(
            f"found no project from {folder}. Put a replay.toml in its top folder, "
            'or give the way to it from the test, as in replay(FILE, project="..").'
        )
    return Project(root, load(path) if os.path.lexists(path := root / FILE_NAME) else Config())


def _unpacked(path: Path, store: Store) -> Trace:
    try:
        with path.open("rb") as file:
            trace, _ = unpack(file, store, None)
    except FileNotFoundError:
        raise InputError(
            f"{path} is missing. Commit it with its test, or write both again with "
            "`replay export ID --format pytest`."
        ) from None
    except Unreadable as error:
        raise InputError(f"{path} {error}") from None
    arrival.trust(trace.folder)  # whoever runs a project's tests runs its code already
    return trace


def _without_its_end(recorded: Trace) -> Trace:
    """Drops a minimized trace's end, where the agent would be stopped and a later repeat go unseen."""
    played = copy.copy(recorded)
    if recorded.exit and recorded.exit.stopped_by == "end":
        played.exit = recorded.exit.model_copy(update={"stopped_by": ""})
    return played


class Replay:
    """The type of the `replay` fixture."""

    def __init__(self, test_folder: Path, new_folder: Callable[[], Path], /) -> None:
        self._test_folder, self._new_folder = test_folder.resolve(), new_folder

    def __call__(
        self,
        bundle: str | os.PathLike[str],
        *,
        project: str | os.PathLike[str] | None = None,
        command: Sequence[str] = (),
        allow_unanswered: bool = False,
        until: str = "",
    ) -> Run:
        """Replays a bundle, or fails the test if it cannot. Paths count from the test's folder."""
        store = Store(self._new_folder())
        remarks: list[str] = []
        try:
            found, arguments = _project(self._test_folder, project), words("command", command)
            recorded = _unpacked(self._test_folder / bundle, store)
            played = _without_its_end(recorded) if until else recorded

            def play() -> Trace:
                with clone.entered(found.root), Runner(found, store) as runner:
                    console = Console(remarks.append)
                    return replay_on(runner, played, console, code="current", command=arguments)

            replayed = outside_any_loop(play)
        except (ReplayError, OSError) as error:
            problem = safe(str(error))
        else:
            report = compare(recorded, replayed)
            evidence = Evidence(recorded, replayed, report, store.root, remarks, until)
            return Run(evidence, allow_unanswered)
        pytest.fail(f"the replay could not be made: {problem}", pytrace=False)
