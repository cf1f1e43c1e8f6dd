"""Has the runner record or replay each test marked `replay`, in place of running it here."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import pytest
from _pytest.skipping import evaluate_skip_marks

from replay_pytest import alone, options
from replay_pytest.program import Failure, Program

_OF_THIS_SESSION = ("PYTEST_XDIST_", "PYTEST_CURRENT_TEST", "COV_CORE_", "COVERAGE_PROCESS_")


def _folder_of(item: pytest.Item) -> Path:
    """Returns the folder in which a test runs, which does not depend on where pytest was started."""
    settings = item.config.inipath
    for folder in item.path.resolve().parents:
        has_settings = settings and settings.parent.resolve() == folder
        if has_settings or any((folder / name).exists() for name in ("replay.toml", ".git")):
            return folder
    return item.config.rootpath.resolve()


def _amend(report: pytest.TestReport, item: pytest.Item, result: dict[str, Any]) -> None:
    """Puts the runner's result into a report, which xdist then carries with all its attributes."""
    outcome, text = result["outcome"], result["text"]
    streams = filter(result.get, ("stdout", "stderr"))
    report.sections += [(f"Captured {name} call", result[name]) for name in streams]
    if outcome in ("SKIPPED", "XFAILED"):
        line = (item.location[1] or 0) + 1
        report.outcome, report.longrepr = "skipped", (str(item.path), line, f"Skipped: {text}")
    elif outcome not in ("PASSED", "XPASSED"):
        report.outcome, report.longrepr = "failed", text
    if outcome in ("XFAILED", "XPASSED"):
        report.wasxfail = text
    if result.get("saved"):
        vars(report).update(replay_saved=result["saved"], replay_ignored=result["ignored"])


class MarkedTests:
    def __init__(self, config: pytest.Config, program: Program) -> None:
        self._config, self._program = config, program
        self._saved: list[str] = []
        self._ignored: set[str] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        """Calls none of the hooks that set a test up, since fixtures and hooks may reach the world."""
        if not item.get_closest_marker("replay"):
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        if self._phase(item, "setup", lambda: self._check(item)):
            self._phase(item, "call", lambda: self._run(item))
        # Earlier tests may have left fixtures that last to the end of this class or file.
        self._phase(item, "teardown", lambda: item.session._setupstate.teardown_exact(nextitem))
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item.get_closest_marker("replay"):
            pytest.fail(
                "another plugin took this test over, and would run it for real. "
                "Turn that plugin off for tests marked `replay`.",
                pytrace=False,
            )

    def _phase(
        self,
        item: pytest.Item,
        when: Literal["setup", "call", "teardown"],
        work: Callable[[], Any],
    ) -> bool:
        """Does `work`, reports it with the result that it returns, and says whether it passed."""
        call = pytest.CallInfo.from_call(work, when, (pytest.exit.Exception, KeyboardInterrupt))
        report = pytest.TestReport.from_item_and_call(item, call)
        if call.excinfo and report.skipped:
            _amend(report, item, {"outcome": "SKIPPED", "text": str(call.excinfo.value)})
        elif not call.excinfo and call.result:
            _amend(report, item, call.result)
        item.ihook.pytest_runtest_logreport(report=report)
        return report.passed

    def _check(self, item: pytest.Item) -> None:
        if skip := evaluate_skip_marks(item):
            pytest.skip(skip.reason)
        if self._config.getoption("setuponly", False):
            pytest.skip("a test marked `replay` is set up only where it runs")
        if any(mark.args or mark.kwargs for mark in item.iter_markers("replay")):
            pytest.fail("@pytest.mark.replay takes no arguments.", pytrace=False)

    def _run(self, item: pytest.Item) -> dict[str, Any]:
        folder = _folder_of(item)
        command = [sys.executable, "-m", "pytest", alone.OPTION]
        if self._config.option.inifilename and self._config.inipath:
            command += ["-c", os.path.relpath(self._config.inipath, folder)]
        try:
            return dict(
                self._program.ask(
                    "marked test",
                    folder=str(folder),
                    test=alone.node_id(item, folder),
                    command=command,
                    record=self._config.option.replay_record,
                    environment=self._environment(),
                )
            )
        except Failure as failure:
            return {"outcome": "FAILED", "text": str(failure)}

    def _environment(self) -> dict[str, str]:
        """Options go in a variable, because a replay takes today's variables and the recorded command."""
        given = self._program.environment
        words = [
            *shlex.split(given.get("PYTEST_ADDOPTS", "")),
            *self._config.invocation_params.args,
        ]
        kept = {name: text for name, text in given.items() if not name.startswith(_OF_THIS_SESSION)}
        passed = options.for_the_test(self._config, [str(word) for word in words])
        return {**kept, "PYTEST_ADDOPTS": shlex.join(passed)}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if saved := getattr(report, "replay_saved", ""):
            self._saved.append(saved)
            self._ignored.update(getattr(report, "replay_ignored", ()))

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._saved:
            terminalreporter.section("recorded: read these, then commit all of their folder")
        for path in sorted(self._saved):
            terminalreporter.line(os.path.relpath(path, self._config.invocation_params.dir))
        if self._ignored:
            names = ", ".join(sorted(self._ignored))
            terminalreporter.line(f"A clone also needs these files, which git ignores: {names}")
