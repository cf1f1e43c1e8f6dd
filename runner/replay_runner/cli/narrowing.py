"""`replay bisect` and `replay minimize`"""

import sys
from typing import Any

import click

from replay_runner.base.errors import InputError
from replay_runner.cli.common import (
    backend_option,
    code_option,
    find_project,
    json_option,
    number_option,
    open_store,
    print_report,
    reporting_errors,
    say,
)


@click.command()
@click.argument("trace_id", metavar="ID")
@click.option("--good", metavar="REV", help="Where it reproduces. Default: where it was recorded.")
@click.option("--bad", metavar="REV", default="HEAD", help="Where it does not. Default: HEAD.")
@backend_option
@json_option
def bisect(trace_id: str, good: str | None, bad: str, backend: str | None, as_json: bool) -> None:
    """Find the commit at which a trace stops reproducing.

    The working tree and the index stay as they are. Exits 0 if one commit was found, and 1 if it
    is one of several or the trace is flaky.
    """
    with reporting_errors(trace_id, as_json):
        from replay_runner.workflows.narrowing import rendering
        from replay_runner.workflows.narrowing.bisect import bisect

        project, store = find_project(), open_store()
        recording = store.open(trace_id)
        found = bisect(project, store, recording, good=good, bad=bad, backend_name=backend, say=say)
    print_report(found, as_json, rendering.bisection)
    sys.exit(0 if found.status == "found" else 1)


@click.command()
@click.argument("trace_id", metavar="ID")
@number_option("--step", type=int, help="Keep this step, or the failure at it.")
@code_option("With current, keep the working tree's first divergence.")
@click.option("--id", "new_id", metavar="ID", help="The id of the minimized trace.")
@number_option(
    "--max-replays",
    "most_replays",
    type=click.IntRange(min=0),
    default=150,
    help="How many replays may be spent on trying cuts. Default: 150.",
)
@backend_option
@json_option
def minimize(
    trace_id: str, new_id: str | None, backend: str | None, as_json: bool, **given: Any
) -> None:
    """Shrink a trace to a small one in which the same failure occurs.

    The failure is the run's crash, or else its gravest flag, such as a duplicated write, or else
    the first divergence of the working tree.
    """
    with reporting_errors(trace_id, as_json):
        from replay_runner.workflows.narrowing import rendering
        from replay_runner.workflows.narrowing.minimize import Wishes, minimize

        wishes = Wishes(trace_id=new_id, **given)
        if wishes.step is not None and wishes.code == "current":
            raise InputError("--step and --code current name two different failures. Give one.")
        project, store = find_project(), open_store()
        recording = store.open(trace_id)
        found = minimize(project, store, recording, wishes, backend_name=backend, say=say)
    print_report(found, as_json, rendering.minimization)


COMMANDS = (bisect, minimize)
