"""`replay record` and `replay gateway`"""

import os
import signal
import sys
from typing import Any

import click

from replay_runner.base.errors import InputError
from replay_runner.cli.common import (
    PORT,
    backend_option,
    end_at_once,
    end_by_interrupt,
    find_project,
    number_option,
    open_store,
    pass_through,
    print_text,
    say,
)
from replay_runner.views.text import count

_LIMITS = {"time": "timeout", "memory": "memory_mb", "processes": "processes"}


def _meta_pairs(entries: tuple[str, ...]) -> dict[str, str]:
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
    from replay_runner.engine import record as session
    from replay_runner.engine.configured import configured_command
    from replay_runner.engine.console import Console
    from replay_runner.player import read_ahead
    from replay_runner.trace.outcome import outcome

    project = find_project()
    command = command or configured_command(project)
    if not command:
        raise InputError(
            "no command to record. Give it after `--`, as in `replay record -- python agent.py`, "
            "or set `command` under [agent] in replay.toml."
        )
    console = Console(say, pass_through, sys.stdin.fileno() if sys.stdin else None)
    store = open_store()
    trace, ended, gap = session.record(
        project, store, command, console,
        trace_id=trace_id, tags=tags, meta=_meta_pairs(meta), backend_name=backend,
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
        read_ahead.start(store, trace.id, trace.step_count)
    if ended.signal == signal.SIGINT:
        end_by_interrupt()
    end_at_once(ended.status)


@click.command()
@click.option(
    "--upstream",
    "upstreams",
    multiple=True,
    metavar="NAME=URL",
    help="A server that agents may reach, at /NAME or by proxy. May be repeated.",
)
@click.option("--agent", metavar="URL", help="An agent that is a server. Its callers are recorded.")
@click.option("--host", default="127.0.0.1", help="Any but loopback needs $REPLAY_GATEWAY_TOKEN.")
@number_option("--port", type=PORT, default=8470, help="8470; 0 takes a free one.")
@number_option("--agent-port", type=PORT, default=8471, help="For the agent's callers: 8471.")
@click.option(
    "--keep",
    multiple=True,
    metavar="all|failures|N%",
    help="Which episodes to keep. The default is all. May be repeated.",
)
@click.option(
    "--idle",
    type=click.FloatRange(0.1, 86400),
    default=60,
    metavar="SECONDS",
    help="The quiet that ends an episode: 60.",
)
@click.option(
    "--run-header",
    default="X-Replay-Run-Id",
    metavar="NAME",
    help="The header that names a request's episode: X-Replay-Run-Id.",
)
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="A label. May be repeated.")
@click.option("--meta", multiple=True, metavar="KEY=VALUE", help="An audit field. May be repeated.")
def gateway(tags: tuple[str, ...], meta: tuple[str, ...], agent: str | None, **given: Any) -> None:
    """Record agents that run elsewhere, as their base URL or proxy.

    Prints its URL, and with --agent a second one for the agent's callers. Runs until signalled.
    """
    from replay_runner.gateway import settings as parsing
    from replay_runner.gateway.orders import WriterConfig

    parsed = {
        "upstreams": parsing.parse_upstreams(given["upstreams"]),
        "agent": None if agent is None else parsing.parse_agent(agent),
        "keep": parsing.Keep.parse(given["keep"]),
        "run_header": given["run_header"].lower(),
    }
    settings = parsing.Settings(**given | parsed, token=os.environ.get(parsing.TOKEN_VARIABLE, ""))
    config, store = find_project().config, open_store()
    named = {"agent_name": config.agent.name} if config.agent.name else {}
    fields = {**named, **config.agent.meta, **_meta_pairs(meta)}

    from replay_runner.gateway.server import Gateway

    server = Gateway(
        settings, WriterConfig(store.root, config.redact, tags, fields, settings.token), say
    )

    def announce() -> None:
        base = server.urls[0] + ("/token=TOKEN" if settings.token else "")
        for name, upstream in settings.upstreams.items():
            say(f"{base}/{name} stands for {upstream.url}")
        if settings.agent:
            say(f"{server.urls[1]} stands for the agent at {settings.agent.url}")
        say(f"recording into {store.root}")
        print_text("\n".join(server.urls))

    server.run(announce)


COMMANDS = (record, gateway)
