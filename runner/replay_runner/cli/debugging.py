"""`replay debug` and `replay shell`"""

import sys
from typing import Literal

import click

from replay_runner.cli.common import (
    PORT,
    backend_option,
    code_option,
    find_project,
    number_option,
    open_store,
    pass_through,
    say,
)
from replay_runner.cli.run import confirm_bundle


@click.command()
@click.argument("trace_id", metavar="ID")
@click.option(
    "--at", "step", type=int, metavar="STEP", help="Stop at the line that makes this step."
)
@code_option()
@number_option(
    "--port",
    type=PORT,
    help="Wait on 127.0.0.1 for a DAP client, or a client of Node's inspector. 0 finds a port.",
)
@backend_option
def debug(
    trace_id: str,
    step: int | None,
    code: Literal["recorded", "current"],
    port: int | None,
    backend: str | None,
) -> None:
    """Replay a trace under a debugger.

    A Python agent stops in pdb at the step, at breakpoint(), and at a crash. Its clock stands still
    meanwhile. No trace is kept. Exits 1 if the replay never came to the step.
    """
    from replay_runner.engine.console import Console
    from replay_runner.workflows.debugging.debug import debug
    from replay_runner.workflows.debugging.stopping import runner_without_traces

    project, store = find_project(), open_store()
    recording, console = store.open(trace_id), Console(say, pass_through)
    confirm_bundle(recording, trusts=False)
    with runner_without_traces(project, store, backend) as runner:
        has_come = debug(runner, recording, console, step=step, code=code, port_number=port)
    sys.exit(0 if has_come else 1)


@click.command()
@click.argument("trace_id", metavar="ID")
@click.option(
    "--at", "step", type=int, metavar="STEP", help="As this step began. Default: at the run's end."
)
@code_option()
@backend_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def shell(
    trace_id: str,
    step: int | None,
    code: Literal["recorded", "current"],
    backend: str | None,
    command: tuple[str, ...],
) -> None:
    """Open a shell, or run a command, among a run's files as they were at a step.

    It runs in the sandbox, with no network, and its changes are thrown away. Exits with its status.
    """
    from replay_runner.engine.console import Console
    from replay_runner.workflows.debugging.shell import shell
    from replay_runner.workflows.debugging.stopping import runner_without_traces

    project, store = find_project(), open_store()
    recording, console = store.open(trace_id), Console(say, pass_through)
    confirm_bundle(recording, trusts=False)
    with runner_without_traces(project, store, backend) as runner:
        status = shell(runner, recording, console, step=step, code=code, command=command)
    sys.exit(status)


COMMANDS = (debug, shell)
