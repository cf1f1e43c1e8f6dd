"""The process in which one marked test runs, in a recording or in the sandbox.

Its output is compared, so pytest's is dropped. Standard output has what the test prints and then
one line with its outcome. A failure's traceback goes to standard error, after a heading.
"""

from __future__ import annotations

import argparse
import io
import os
import sys
import warnings

import pytest
from _pytest.config import create_terminal_writer

from replay_pytest import options

OPTION = "--replay-alone"
_FAILURE_HEADING = "---- from pytest ----"


def node_id(item: pytest.Item, folder: os.PathLike[str]) -> str:
    """Returns a test's id as seen from `folder`, whatever the rootdir is and whatever xdist adds."""
    in_file: list[str] = []
    for node in item.listchain():
        in_file = [] if isinstance(node, pytest.File) else [*in_file, node.name]
    return "::".join([os.path.relpath(os.path.realpath(item.path), folder), *in_file])


def reset_options(config: pytest.Config, values: argparse.Namespace) -> None:
    for option in options.of_the_session(config):
        setattr(values, option.dest, getattr(option, "default", None))
    values.capture, values.color, values.log_file = "no", "no", os.devnull
    values.no_header = values.no_summary = True
    values.verbose = 2  # nobody can ask again with -vv
    warnings.showwarning = lambda *_, **__: None  # plugins warn as they start, with their paths
    # The session's own cache is neither an input of this test nor its to write.
    config._inicache["cache_dir"] = f"{values.basetemp}-cache/.pytest_cache"


class Alone:
    def __init__(self, config: pytest.Config) -> None:
        self._config, self._folder = config, config.invocation_params.dir
        del config.args[:-1]  # the paths that `addopts` names
        self._test = config.args[0]
        self._reports: list[pytest.TestReport | pytest.CollectReport] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        plugins = self._config.pluginmanager
        for name in ("lfplugin", "nfplugin", "stepwise"):  # each writes to the cache at the end
            if plugins.has_plugin(name):
                plugins.unregister(name=name)
        if plugins.has_plugin("terminalreporter"):
            self._config.get_terminal_writer()._file = io.StringIO()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Leaves out the cases of a test that has gained parameters, which its id selects too."""
        items[:] = [item for item in items if node_id(item, self._folder) == self._test]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._reports.append(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, exitstatus: int) -> None:
        outcome, reason = self._outcome(exitstatus)
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        if outcome == "FAILED":
            with open(2, "w", encoding="utf-8", errors="replace", closefd=False) as errors:
                print(f"\n{_FAILURE_HEADING}\n{self._account(exitstatus)}", file=errors)
        because = f" ({' '.join(reason.split())})" if reason else ""
        os.write(1, f"\n{outcome} {self._test}{because}\n".encode(errors="replace"))

    def _outcome(self, status: int) -> tuple[str, str]:
        # A subtest has reports of its own class, and only its failure is the test's.
        own = [report for report in self._reports if type(report).__name__ == "TestReport"]
        last = next((r for r in reversed(own) if r.when == "call" or r.skipped), None)
        if status or not last or any(report.failed for report in self._reports):
            return "FAILED", ""
        if hasattr(last, "wasxfail"):
            return "XFAILED" if last.skipped else "XPASSED", last.wasxfail
        if last.skipped and isinstance(last.longrepr, tuple):
            return "SKIPPED", last.longrepr[2].removeprefix("Skipped: ")
        return "PASSED" if last.passed else "SKIPPED", ""

    def _traceback(self, report: pytest.TestReport | pytest.CollectReport) -> str:
        text = io.StringIO()
        report.toterminal(create_terminal_writer(self._config, text))
        return text.getvalue().strip("\n")  # `longreprtext` drops the first line's indent

    def _account(self, status: int) -> str:
        """Returns a line that sums the failure up, and the tracebacks."""
        failed = [report for report in self._reports if report.failed]
        if not failed:
            return f"pytest ended with status {int(status)}, and did not run the test to its end"
        crash = getattr(failed[0].longrepr, "reprcrash", None)
        gist = (crash.message if crash else failed[0].longreprtext).strip().partition("\n")[0]
        parts = [gist if failed[0].when == "call" else f"error in {failed[0].when}: {gist}"]
        parts += map(self._traceback, failed)
        parts += [f"{title}\n{text}" for title, text in self._reports[-1].sections]
        return "\n\n".join(parts)
