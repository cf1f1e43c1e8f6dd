"""`replay run`, which is also `replay-run`"""

import sys
from functools import partial
from typing import TYPE_CHECKING, Literal

import click

from replay_runner.base.errors import InputError, ReplayError
from replay_runner.cli.common import (
    backend_option,
    finish_with,
    json_option,
    open_store,
    pass_through,
    print_report,
    reporting_errors,
    say,
)

if TYPE_CHECKING:
    from replay_runner.trace.reader import Trace
    from replay_runner.workflows.watch.watching import Watch


def confirm_bundle(trace: "Trace", *, trusts: bool) -> None:
    """Asks on a terminal. With no answer, the replay itself refuses."""
    from replay_runner.engine import trust
    from replay_runner.trace import arrival

    can_ask = all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr))
    if trust.is_awaited(trace) and (trusts or can_ask):
        say(trust.what_would_run(trace))
        if not (trusts or click.confirm("Run it?", err=True)):
            raise InputError(f"{trace.id} was not run. Read it with `replay show {trace.id}`.")
        arrival.trust(trace.folder)


def _watch(watch: "Watch", as_json: bool) -> None:
    """Prints a report for each save, until it is interrupted."""
    import contextlib
    import signal

    from replay_runner.views.report import render

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    waiting = partial(say, "waiting for a save. Press Ctrl-C to stop")
    with contextlib.closing(watch.reports(waiting)) as reports:
        for report in reports:
            if isinstance(report, ReplayError):
                say(str(report))
            else:
                print_report(report, as_json, render)


@click.command()
@click.argument("trace_id", metavar="ID")
@click.option(
    "--code",
    type=click.Choice(["recorded", "current"]),
    help="Run the recorded snapshot (the default), or the working tree.",
)
@click.option("--watch", is_flag=True, help="Replay the working tree again at each save.")
@click.option("--pace", is_flag=True, help="Replay at the recorded speed, skipping no waits.")
@click.option(
    "--show-output",
    is_flag=True,
    help="Show the agent's output as it comes; with --json, on stderr.",
)
@click.option("--trust", "trusts", is_flag=True, help="Run a bundle's command without asking.")
@backend_option
@json_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def run(
    trace_id: str,
    command: tuple[str, ...],
    code: Literal["recorded", "current"] | None,
    watch: bool,
    pace: bool,
    show_output: bool,
    trusts: bool,
    backend: str | None,
    as_json: bool,
) -> None:
    """Replay a trace in a sandbox, and compare the result with it.

    An imported or captured trace has no code. It replays the working tree, with COMMAND or the
    command in replay.toml.
    """
    from replay_runner.engine.helper_processes import started_ahead

    if watch and (pace or code == "recorded"):
        raise InputError("--watch replays the working tree at once. Leave out --pace and --code.")
    with reporting_errors(trace_id, as_json), started_ahead(forwarding=False):
        from replay_runner.base.config import Project
        from replay_runner.engine.console import Console
        from replay_runner.engine.replay import replay_on
        from replay_runner.engine.runner import Runner
        from replay_runner.verdict.compare import compare

        project, store = Project.find(), open_store()
        recording = store.open(trace_id)
        if code == "current" and store.folder(f"{recording.id}.2").is_dir():
            say(f"{recording.id} has had a successor. `replay list` shows the baselines")
        confirm_bundle(recording, trusts=trusts)
        last_bytes: dict[int, bytes] = {}

        def show(stream: int, data: bytes) -> None:
            stream = 2 if as_json else stream
            pass_through(stream, data)
            last_bytes[stream] = data[-1:] or last_bytes.get(stream, b"\n")

        console = Console(say, show) if show_output else Console(say)
        if watch:
            from replay_runner.workflows.watch.watching import Watch

            _watch(Watch(store, recording, console, backend, command), as_json)
        with Runner(project, store, backend) as runner:
            replayed = replay_on(
                runner, recording, console, code=code or "recorded", real_time=pace, command=command
            )
            runner.session.wind_down()
            report = compare(recording, replayed)
        for stream, last in last_bytes.items():
            if last != b"\n":  # the verdict begins a line
                pass_through(stream, b"\n")
    finish_with(report, as_json)


COMMANDS = (run,)
