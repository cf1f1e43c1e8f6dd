"""`replay sweep`"""

import contextlib
import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from replay_runner.base.errors import InputError
from replay_runner.cli.common import (
    OutputFile,
    backend_option,
    code_option,
    jobs_option,
    json_option,
    open_store,
    print_report,
    say,
)
from replay_runner.views.text import count, one_line

if TYPE_CHECKING:
    from replay_runner.workflows.sweep.report import Result
    from replay_runner.workflows.sweep.running import Options

_OUTPUT = OutputFile(dir_okay=False, writable=True, path_type=Path)


class _Progress:
    """A bar on a terminal, and a line for each trace elsewhere."""

    say = staticmethod(say)

    def __init__(self) -> None:
        self._shown = contextlib.ExitStack()

    def begin(self, total: int, *, is_check: bool) -> None:
        self._total, self._done, self._failed = total, 0, 0
        traces = count(total, "trace")
        label = f"checking {traces} cold" if is_check else f"replaying {traces}"
        self._bar: Any = None
        if sys.stderr.isatty():
            bar: Any = click.progressbar(
                length=total, label=label, file=sys.stderr, show_pos=True, width=0,
                item_show_func=lambda _: f"{self._failed} failed" if self._failed else None,
            )  # fmt: skip
            self._bar = self._shown.enter_context(bar)
        else:
            say(label)

    def advance(self, result: "Result") -> None:
        self._done += 1
        self._failed += result.status != "reproduced"
        if self._bar:
            self._bar.update(1)
            return
        cause = result.divergences[0].cause if result.divergences else result.error
        detail = f": {one_line(cause, 200)}" if cause else ""
        say(f"[{self._done}/{self._total}] {result.trace_id} {result.status}{detail}")

    def end(self) -> None:
        self._shown.close()


def _options(names: tuple[str, ...], outputs: list[Path], given: dict[str, Any]) -> "Options":
    from replay_runner.workflows.sweep.running import Options
    from replay_runner.workflows.sweep.selection import Selection
    from replay_runner.workflows.sweep.trial import Rules

    filters = "tags", "agents", "since", "until", "outcome", "shard"
    return Options(
        Selection(names, **{name: given[name] for name in filters}),
        Rules(given["code"], given["retries"], given["timeout"], given["lines"]),
        backend_name=given["backend"], jobs=given["jobs"], scheduler=given["scheduler"],
        warm=not given["cold"], restart=given["restart"], outputs=outputs,
    )  # fmt: skip


def _refuse_files(names: tuple[str, ...]) -> None:
    for name in filter(os.path.isfile, names):
        try:
            open_store().resolve(name)
        except InputError:
            raise InputError(
                f"{name} is a file, not a trace's id. To join reports, add --merge."
            ) from None


@click.command()
@click.argument("names", nargs=-1, metavar="[ID]...")
@click.option(
    "--tag", "tags", multiple=True, metavar="TAG", help="Only traces with one of these tags."
)
@click.option("--agent", "agents", multiple=True, metavar="NAME", help="Only traces of this agent.")
@click.option(
    "--since", default="", metavar="DATE", help="From this UTC date, or an age such as 7d."
)
@click.option("--until", default="", metavar="DATE", help="Up to and including this date.")
@click.option(
    "--outcome",
    type=click.Choice(["succeeded", "failed", "diverged"]),
    help="By the recorded exit status; or those that diverged when last swept.",
)
@click.option("--shard", default="", metavar="I/N", help="Only the I-th of N parts, from 1.")
@click.option(
    "--merge", is_flag=True, help="Replay nothing: join the --json reports given as arguments."
)
@code_option("Run the working tree (the default), or each trace's snapshot.", default="current")
@jobs_option
@click.option(
    "--scheduler", default="", metavar="ADDRESS", help="Run on this Dask scheduler's workers."
)
@click.option(
    "--retries",
    type=click.IntRange(0, 100),
    default=1,
    metavar="N",
    help="For each failure (default 1).",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="SECONDS",
    help="For each replay. Default: three times the recording, and at least 120.",
)
@click.option("--cold", is_flag=True, help="Give every trace a new sandbox and process.")
@click.option("--restart", is_flag=True, help="Do not resume an interrupted sweep.")
@click.option("--junit", type=_OUTPUT, metavar="FILE", help="Also write JUnit XML.")
@click.option("--markdown", type=_OUTPUT, metavar="FILE", help="Also write a Markdown summary.")
@click.option(
    "--coverage",
    type=_OUTPUT,
    metavar="FILE",
    help="Also write coverage.py's data for Python code.",
)
@backend_option
@json_option
def sweep(
    names: tuple[str, ...],
    merge: bool,
    junit: Path | None,
    markdown: Path | None,
    coverage: Path | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Replay many traces, and group the failures by cause.

    The default is every baseline, with the current code. Exits 1 if a trace diverged or was
    flaky, and otherwise 3 if one could not be replayed.
    """
    from replay_runner.base.config import Project
    from replay_runner.engine import line_coverage
    from replay_runner.workflows.sweep import merging, rendering, running

    outputs = [path for path in (junit, markdown, coverage) if path]
    for path in outputs:
        if not os.access(path.parent, os.W_OK) and not path.exists():
            raise InputError(f"cannot write {path}. Make its folder first, or choose another.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if merge and not names:
        raise InputError("--merge needs the shards' reports, as in `replay sweep --merge *.json`.")
    if coverage and (merge or given["scheduler"] or given["code"] != "current"):
        raise InputError(
            "--coverage measures the working tree, on this machine. Leave out --merge, --scheduler "
            "and `--code recorded`; `coverage combine` joins the files of shards."
        )
    if merge:
        report = merging.merge(open_store(), [Path(name) for name in names])
    else:
        _refuse_files(names)
        project = Project.find()
        try:
            with line_coverage.collecting(coverage, project.root) as given["lines"]:
                options = _options(names, outputs, given)
                report = running.sweep(project, open_store(), options, _Progress())
        except KeyboardInterrupt:
            say("the same command resumes this sweep")
            raise
    print_report(report, as_json, rendering.text)
    if junit:
        junit.write_text(rendering.junit(report), encoding="utf-8")
    if markdown:
        markdown.write_text(rendering.markdown(report), encoding="utf-8")
    has_failed = report.counts.get("diverged") or report.counts.get("flaky")
    sys.exit(1 if has_failed else 3 if report.counts.get("error") else 0)


COMMANDS = (sweep,)
