"""`replay sweep`"""

import contextlib
import math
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
    find_project,
    jobs_option,
    json_option,
    number_option,
    open_store,
    print_json,
    print_report,
    print_text,
    say,
)
from replay_runner.views.text import count, one_line

if TYPE_CHECKING:
    from replay_runner.workflows.sweep.live_calls import LiveOptions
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
        from replay_runner.verdict.behaviour import said_of

        self._done += 1
        self._failed += not result.has_passed
        if self._bar:
            self._bar.update(1)
            return
        cause = result.divergences[0].cause if result.divergences else result.error
        if result.live:
            cause = result.undecided or "".join(said_of(1, c.what) for c in result.changes[:1])
            cause = cause and ("it varies as the model did before" if result.has_passed else cause)
        detail = f": {one_line(cause, 200)}" if cause else ""
        state = result.behaviour if result.live else result.status
        say(f"[{self._done}/{self._total}] {result.trace_id} {state}{detail}")

    def end(self) -> None:
        self._shown.close()


def _live_options(given: dict[str, Any]) -> "LiveOptions | None":
    from replay_runner.engine.live.budget import Caps
    from replay_runner.engine.live.keys import allowed_hosts
    from replay_runner.workflows.sweep.live_calls import LiveOptions

    kinds = {kind.strip() for entry in given["live"] for kind in entry.split(",")}
    if unknown := kinds - {"model", "reads"}:
        raise InputError(
            f"--live takes model, reads or model,reads, and not {min(unknown)!r}. No write is ever live."
        )
    needed = "times", "max_calls", "max_tokens", "max_cost", "allow_hosted_tools", "estimate"
    for name in (*(() if "model" in kinds else needed), *(() if kinds else ("allow_host",))):
        if given[name]:
            raise InputError(f"--{name.replace('_', '-')} is for a live sweep. Add --live model.")
    allowed_hosts(given["allow_host"])
    caps = Caps(*(given[name] or math.inf for name in ("max_calls", "max_tokens", "max_cost")))
    options = LiveOptions(
        "model" in kinds, "reads" in kinds, given["times"] or 1, given["allow_host"],
        given["allow_hosted_tools"], caps,
    )  # fmt: skip
    return options if kinds else None


def _print_estimate(options: "Options", as_json: bool) -> None:
    from replay_runner.workflows.sweep import estimate, running

    found, caps = running.estimated(find_project(), open_store(), options)
    if as_json:
        print_json({"estimate": found.model_dump()})
    else:
        print_text(f"The {estimate.in_words(found, caps)}.")


def _options(names: tuple[str, ...], outputs: list[Path], given: dict[str, Any]) -> "Options":
    from replay_runner.workflows.sweep.running import Options
    from replay_runner.workflows.sweep.selection import Selection
    from replay_runner.workflows.sweep.trial import Rules

    filters = "tags", "agents", "since", "until", "outcome", "shard"
    return Options(
        Selection(names, **{name: given[name] for name in filters}),
        Rules(
            given["code"], given["retries"], given["timeout"], _live_options(given), given["lines"]
        ),
        backend_name=given["backend"], jobs=given["jobs"], scheduler=given["scheduler"],
        warm=not given["cold"], restart=given["restart"], only_changed=given["changed"],
        outputs=outputs,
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
@click.option(
    "--changed", is_flag=True, help="Skip each trace whose last pass used nothing that has changed."
)
@click.option("--shard", default="", metavar="I/N", help="Only the I-th of N parts, from 1.")
@click.option(
    "--merge", is_flag=True, help="Replay nothing: join the --json reports given as arguments."
)
@code_option("Run the working tree (the default), or each trace's snapshot.", default="current")
@click.option(
    "--live",
    multiple=True,
    metavar="model,reads",
    help="Make these calls for real where they differ, and judge behaviour. Writes stay held.",
)
@click.option(
    "--times",
    type=click.IntRange(1, 100),
    metavar="K",
    help="Live runs of each trace, to tell a change from the model's variance.",
)
@click.option("--estimate", is_flag=True, help="Say what the live sweep would cost, and stop.")
@click.option(
    "--max-cost",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="DOLLARS",
    help="For all live calls, at list prices (default 10).",
)
@number_option(
    "--max-tokens",
    type=click.IntRange(1),
    help="Default: three times the estimate, and 200000 more.",
)
@number_option("--max-calls", type=click.IntRange(1), help="Live model calls in all.")
@click.option(
    "--allow-host",
    multiple=True,
    metavar="HOST[=VARIABLE]",
    help="Let live calls go to this host, with the key in that variable.",
)
@click.option("--allow-hosted-tools", is_flag=True, help="Let the provider run tools itself.")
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
    flaky, and otherwise 3 if one could not be replayed. With --live, a trace fails only if its
    behaviour changed or is undecided.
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
    if coverage and (merge or given["live"] or given["scheduler"] or given["code"] != "current"):
        raise InputError(
            "--coverage measures the working tree, on this machine, with the recorded answers. Leave "
            "out --live, --merge, --scheduler and `--code recorded`; `coverage combine` "
            "joins the files of shards."
        )
    if given["changed"] and (given["live"] or coverage):
        raise InputError("--live and --coverage need every trace replayed. Leave out --changed.")
    if merge:
        report = merging.merge(open_store(), [Path(name) for name in names])
    else:
        _refuse_files(names)
        if given["estimate"]:
            _print_estimate(_options(names, outputs, given | {"lines": ""}), as_json)
            return
        project = Project.find()
        try:
            with line_coverage.collecting(coverage, project.root) as given["lines"]:
                options = _options(names, outputs, given)
                report = running.sweep(project, open_store(), options, _Progress())
        except KeyboardInterrupt:
            if not coverage:  # the lines counted so far are gone
                say("the same command resumes this sweep")
            raise
    print_report(report, as_json, rendering.text)
    if junit:
        junit.write_text(rendering.junit(report), encoding="utf-8")
    if markdown:
        markdown.write_text(rendering.markdown(report), encoding="utf-8")
    has_failed = any(not r.has_passed and r.status != "error" for r in report.results)
    sys.exit(1 if has_failed else 3 if report.counts.get("error") else 0)


COMMANDS = (sweep,)
