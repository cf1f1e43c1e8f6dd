"""What the trials share: counting replays, and trying each agent in a folder of its own."""

import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from compat import load, table
from tests.support.project import Project

type Document = dict[str, Any]

PASSES = "identical", "equivalent"
_MAX_SECONDS_A_RUN = 240
_MOST_OTHER_RUNS = 14


class Miss(Exception):
    pass


def replay_report(project: Project, *flags: str) -> Document:
    arguments = "run", "--backend", project.backend, "--json", *flags
    done = project.cli(*arguments, program="replay-run", status=None)
    if not done.stdout:
        raise Miss(f"exit status {done.returncode} and no report\n{done.stderr}")
    report: Document = json.loads(done.stdout)
    return report


def describe(report: Document) -> str:
    keys = "step", "kind", "subject", "path", "recorded", "replayed"
    lines = [json.dumps({key: found[key] for key in keys}) for found in report["divergences"]]
    return "\n  ".join([f"{report['verdict']} ({report['replay_id']}) {report['error']}", *lines])


@dataclass
class Result:
    passed: int = 0
    verdicts: Counter[str] = field(default_factory=Counter)
    seconds: list[float] = field(default_factory=list)
    findings: dict[str, str] = field(default_factory=dict)
    """What each further check found, by its column."""
    misses: list[str] = field(default_factory=list)

    def attempt[T](self, stage: str, action: Callable[..., T], *arguments: object) -> T | None:
        try:
            return action(*arguments)
        except (Miss, AssertionError, subprocess.TimeoutExpired) as miss:
            self.misses.append(f"{stage}: {miss}")
            return None

    def check(self, column: str, action: Callable[..., str], *arguments: object) -> None:
        self.findings[column] = self.attempt(column, action, *arguments) or "missed"

    def reproduce(self, project: Project, replays: int, output: str | None = None) -> None:
        """`output` is what each replay must print, if that is known."""
        for number in range(1, replays + 1):
            self.attempt(f"replay {number}", self._reproduce_once, project, output)

    def _reproduce_once(self, project: Project, output: str | None) -> None:
        started = time.monotonic()
        report = replay_report(project)
        self.seconds.append(time.monotonic() - started)
        self.verdicts[report["verdict"]] += 1
        if report["verdict"] not in PASSES:
            raise Miss(describe(report))
        if output is not None and (printed := project.stdout_of(report["replay_id"])) != output:
            raise Miss(f"{report['verdict']}, but the agent printed {printed!r}")
        self.passed += 1


def try_all(
    versions: dict[str, str],
    try_agent: Callable[[str, Path], Result],
    checks: Sequence[str],
    *,
    replays: int,
    jobs: int,
    busy: bool,
) -> None:
    """Prints a row for each agent that `versions` names. Exits 1 on any miss."""
    folder, missed = Path(tempfile.mkdtemp(prefix="replay-compat-")), False
    table.print_head("agent", "package", "replays passed", "verdicts", *checks, "seconds a replay")
    limit = len(versions) * (replays + _MOST_OTHER_RUNS) * _MAX_SECONDS_A_RUN
    with (
        load.busy_cores(limit) if busy else contextlib.nullcontext(),
        ThreadPoolExecutor(jobs) as pool,
    ):
        results = pool.map(lambda name: try_agent(name, folder / name), versions)
        for name, result in zip(versions, results, strict=True):
            table.print_row(
                name,
                versions[name],
                f"{result.passed} of {replays}",
                table.tally(result.verdicts),
                *(result.findings.get(check, "not tried") for check in checks),
                f"{statistics.median(result.seconds):.1f}" if result.seconds else "",
            )
            for miss in result.misses:
                click.echo(f"{name}, {miss}", err=True)
            if result.misses:
                missed = True
                click.echo(f"{name}: its project and traces are under {folder / name}", err=True)
            else:
                shutil.rmtree(folder / name)
    if missed:
        sys.exit(1)
    folder.rmdir()
