"""What the `replay` fixture returns."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import pytest

from replay_pytest.program import Failure, Program
from replay_pytest.values import Report, Trace

__tracebackhide__ = True


class Run:
    """A replay on the working tree. Steps in a failure's first lines count in the replay."""

    def __init__(self, program: Program, made: dict[str, Any], allow_unanswered: bool, /) -> None:
        self._program, self._replay = program, made["replay"]
        self._allow_unanswered, self._is_status_intended = bool(allow_unanswered), False
        self.report = Report(made["report"], made["text"])
        self.trace = Trace(made["trace"], program.ask)

    def __repr__(self) -> str:
        return f"<Run of {self.report.trace_id}: {self.report.verdict}>"

    def __bool__(self) -> NoReturn:
        raise TypeError("a run is neither true nor false. Use one of its assert_ methods.")

    def assert_reproduced(self) -> None:
        """Asserts that every recorded event happened again, and nothing else did."""
        self._assert("reproduced")

    def assert_called(
        self, name: str, *, at_least: int | None = None, at_most: int | None = None
    ) -> None:
        """Counts a tool's calls, or requests. `at_least` is 1, unless `at_most` is 0."""
        self._assert("called", name=name, at_least=at_least, at_most=at_most)

    def assert_writes(self, name: str, expected: int) -> None:
        """Asserts `expected` different writes, none twice. A retry with its idempotency key is one."""
        self._assert("writes", name=name, expected=expected)

    def assert_approved(self, name: str, *, action: str | None = None) -> None:
        """Asserts that each call spent an earlier, granted approval of `action`, by default `name`."""
        self._assert("approved", name=name, action=action)

    def assert_no_new_writes(self) -> None:
        """Asserts that the agent attempted no write that the recording lacks."""
        self._assert("no_new_writes")

    def assert_exit_status(self, status: int) -> None:
        """Asserts the exit status. Later assertions on this run accept that ending, even a failure."""
        self._assert("exit_status", status=status)
        self._is_status_intended = True

    def _assert(self, claim: str, **arguments: object) -> None:
        self._program.ask(
            "assert", replay=self._replay, claim=claim, arguments=arguments,
            allow_unanswered=self._allow_unanswered, is_status_intended=self._is_status_intended,
        )  # fmt: skip


class Replay:
    """The type of the `replay` fixture."""

    def __init__(
        self, program: Program, test_folder: Path, new_folder: Callable[[], Path], /
    ) -> None:
        self._program = program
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
        try:
            made = self._program.ask(
                "replay bundle",
                folder=str(self._test_folder),
                bundle=os.fspath(bundle),
                project=None if project is None else os.fspath(project),
                command=command if isinstance(command, str) else [os.fspath(w) for w in command],
                until=until,
                store=str(self._new_folder()),
                environment=_with_this_python(dict(os.environ)),
            )
        except Failure as failure:
            problem = str(failure)
        else:
            return Run(self._program, made, allow_unanswered)
        pytest.fail(f"the replay could not be made: {problem}", pytrace=False)


def _with_this_python(environment: dict[str, str]) -> dict[str, str]:
    """Puts pytest's programs first on PATH, unless they are on it or an environment is active."""
    path, here = environment.get("PATH", os.defpath), os.path.dirname(sys.executable)
    if here in path.split(os.pathsep) or "VIRTUAL_ENV" in environment:
        return environment
    return {**environment, "PATH": f"{here}{os.pathsep}{path}"}
