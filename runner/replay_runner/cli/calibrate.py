"""`replay calibrate`"""

import sys

import click

from replay_runner.cli.common import backend_option, json_option, open_store, print_json, say
from replay_runner.views.text import one_line


@click.command()
@click.argument("trace_id", metavar="ID")
@click.option(
    "--times", type=click.IntRange(2, 100), default=3, help="How many replays (default 3)."
)
@backend_option
@json_option
def calibrate(trace_id: str, times: int, backend: str | None, as_json: bool) -> None:
    """Replay unchanged code several times, and propose rules for what varies.

    Prints them as TOML, to review and add to replay.toml. None covers a steady value, or a
    request that may write. Exits 1 if something diverges that no rule should hide.
    """
    from replay_runner.base.config import Project
    from replay_runner.engine.console import Console
    from replay_runner.engine.replay import replay
    from replay_runner.verdict.calibration import propose

    project, store = Project.find(), open_store()
    recording = store.open(trace_id)
    replays = [
        replay(project, store, recording, Console(say), backend_name=backend) for _ in range(times)
    ]
    proposal = propose(recording, replays, project.config.match)
    if as_json:
        print_json(
            {
                "trace_id": recording.id,
                "replay_ids": [trace.id for trace in replays],
                "rules": proposal.rules.model_dump(exclude_defaults=True),
                "toml": proposal.toml,
                "unexplained": [divergence.model_dump() for divergence in proposal.unexplained],
            }
        )
    elif proposal.toml:
        say("add these rules to replay.toml, if what they cover does not matter to you:")
        click.echo(proposal.toml)
    elif not proposal.unexplained:
        say(f"all {times} replays reproduced {recording.id}; no rules are needed")
    for divergence in proposal.unexplained:
        where = one_line(divergence.path or divergence.subject)
        why = f" ({one_line(divergence.detail, 300)})" if divergence.detail else ""
        say(f"no rule proposed for step {divergence.step}, {divergence.cause}: {where}{why}")
    if proposal.unexplained:
        say("these are steady, are part of a write, or are more than a value. Look at them with "
            f"`replay diff {recording.id} {replays[0].id}`")  # fmt: skip
    sys.exit(1 if proposal.unexplained else 0)


COMMANDS = (calibrate,)
