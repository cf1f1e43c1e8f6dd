"""`replay record`"""

import signal
import sys

import click

from replay_runner.base.errors import InputError
from replay_runner.cli.common import backend_option, end_by_interrupt, open_store, pass_through, say
from replay_runner.views.text import count

_LIMITS = {"time": "timeout", "memory": "memory_mb", "processes": "processes"}


def meta_pairs(entries: tuple[str, ...]) -> dict[str, str]:
    for entry in entries:
        if not entry.partition("=")[0] or "=" not in entry:
            raise InputError("--meta takes KEY=VALUE, as in --meta release_version=1.4.")
    return dict(entry.partition("=")[::2] for entry in entries)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--id", "trace_id", metavar="ID", help="The trace's id, in place of a random one.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="A label. May be repeated.")
@click.option("--meta", multiple=True, metavar="KEY=VALUE", help="An audit field. May be repeated.")
@backend_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="-- COMMAND...")
def record(
    trace_id: str | None,
    tags: tuple[str, ...],
    meta: tuple[str, ...],
    backend: str | None,
    command: tuple[str, ...],
) -> None:
    """Run an agent for real, and record it.

    It runs as it would without us: its requests go out and its writes land. Exits with the agent's status.
    """
    from replay_runner.engine.helper_processes import started_ahead

    click.get_current_context().with_resource(started_ahead(forwarding=True))
    from replay_runner.base.config import Project
    from replay_runner.engine import record as session
    from replay_runner.engine.configured import configured_command
    from replay_runner.engine.console import Console
    from replay_runner.trace.outcome import outcome

    project = Project.find()
    command = command or configured_command(project)
    if not command:
        raise InputError(
            "no command to record. Give it after `--`, as in `replay record -- python agent.py`, "
            "or set `command` under [agent] in replay.toml."
        )
    console = Console(say, pass_through, sys.stdin.fileno() if sys.stdin else None)
    trace, ended, gap = session.record(
        project, open_store(), command, console,
        trace_id=trace_id, tags=tags, meta=meta_pairs(meta), backend_name=backend,
    )  # fmt: skip
    if setting := _LIMITS.get(ended.stopped_by):
        say(f"the agent was {outcome(ended)}. To raise it, set `{setting}` under [sandbox].")
    summary = f"{count(trace.step_count, 'step')}, {outcome(ended)}"
    if gap or not trace.complete:
        say(f"kept {trace.id}, incomplete: {summary}. Read it with: replay show {trace.id}")
    else:
        if not any(link.kind == "http" for link in trace.links):
            say("the agent sent no request")
        say(f"recorded {trace.id}: {summary}. Replay it with: replay-run {trace.id}")
    if ended.signal == signal.SIGINT:
        end_by_interrupt()
    sys.exit(ended.status)


COMMANDS = (record,)
