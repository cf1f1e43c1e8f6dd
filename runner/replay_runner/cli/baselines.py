"""`replay accept` and `replay calibrate`"""

import sys

import click

from replay_runner.base.errors import InputError
from replay_runner.cli.common import backend_option, json_option, open_store, print_json, say
from replay_runner.views.text import count, one_line


@click.command()
@click.argument("replay_id", metavar="REPLAY_ID")
@click.option(
    "--id", "trace_id", metavar="ID", help="The new baseline's id, in place of a random one."
)
@json_option
def accept(replay_id: str, trace_id: str | None, as_json: bool) -> None:
    """Make a reviewed replay the new baseline.

    The original stays as it is. Here, `last` is the newest replay. A fork that varies more than
    the code must be named by its id.
    """
    from replay_runner.engine import accept as session
    from replay_runner.trace.events import Http
    from replay_runner.verdict.compare import compare

    store = open_store()
    replayed = store.open(replay_id, replays=True)
    if replayed.run.role != "replay":
        raise InputError(
            f"{replayed.id} is a baseline, not a replay. Run `replay-run {replayed.id} --code current`, "
            "and accept the replay that it names."
        )
    variation = replayed.run.variation
    # `faults` leaves forks that nobody has read, and one would take the baseline's place unseen.
    if replay_id == "last" and variation and variation.factor not in ("", "code"):
        raise InputError(
            f"the newest replay, {replayed.id}, is a fork at step {variation.at} "
            f"({one_line(variation.description)}). To accept your code's change, run "
            f"`replay-run {replayed.run.parent} --code current` first. To accept the fork, give its id."
        )
    original = store.open(replayed.run.parent)
    for trace in (original, replayed):
        trace.verify()
    report = compare(original, replayed)
    accepted = session.accept(store, original, replayed, report, trace_id)
    borrowed = [exchange.step for exchange in accepted.of_type(Http) if exchange.borrowed]
    if as_json:
        print_json({"id": accepted.id, "parent": original.id, "borrowed_steps": borrowed})
        return
    click.echo(f"{accepted.id} is the new baseline, in place of {original.id}.")
    if causes := dict.fromkeys(divergence.cause for divergence in report.divergences):
        click.echo(f"Accepted: {one_line('; '.join(causes), 300)}.")
    if borrowed:
        click.echo(
            f"It has {count(len(borrowed), 'answer')} recorded for a different request "
            f"(step {', '.join(map(str, borrowed))}). Record again to learn the real ones."
        )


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


COMMANDS = (accept, calibrate)
