"""`replay gateway`"""

import os

import click

from replay_runner.cli.common import open_store, print_text, say
from replay_runner.cli.record import meta_pairs

_PORT = click.IntRange(0, 65535)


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
@click.option("--port", type=_PORT, default=8470, metavar="N", help="8470; 0 takes a free one.")
@click.option(
    "--agent-port", type=_PORT, default=8471, metavar="N", help="For the agent's callers: 8471."
)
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
def gateway(
    upstreams: tuple[str, ...],
    agent: str | None,
    host: str,
    port: int,
    agent_port: int,
    keep: tuple[str, ...],
    idle: float,
    run_header: str,
    tags: tuple[str, ...],
    meta: tuple[str, ...],
) -> None:
    """Record agents that run elsewhere, as their base URL or proxy.

    Prints its URL, and with --agent a second one for the agent's callers. Runs until signalled.
    """
    from replay_runner.base.config import Project
    from replay_runner.gateway import settings as parsing
    from replay_runner.gateway.orders import WriterConfig

    settings = parsing.Settings(
        host, port, parsing.parse_upstreams(upstreams),
        None if agent is None else parsing.parse_agent(agent), agent_port, parsing.Keep.parse(keep),
        idle, run_header.lower(), os.environ.get(parsing.TOKEN_VARIABLE, ""),
    )  # fmt: skip
    config, store = Project.find().config, open_store()
    named = {"agent_name": config.agent.name} if config.agent.name else {}
    fields = {**named, **config.agent.meta, **meta_pairs(meta)}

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


COMMANDS = (gateway,)
