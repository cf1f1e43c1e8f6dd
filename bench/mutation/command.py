"""The command line of `bench/run mutation`."""

import compileall
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from bench.mutation import edits, report
from bench.mutation.edits import Edit
from bench.mutation.subjects import SUBJECTS
from bench.mutation.trial import Result
from bench.mutation.world import REPOSITORY
from compat import environments
from tests.support.project import apart

_TRIAL = "import sys; from bench.mutation import trial; trial.main(*sys.argv[1:])"


def _named(name: str) -> Edit:
    if not (subject := SUBJECTS.get(name.partition(":")[0])):
        raise click.UsageError(
            f"{name} names no agent. Write AGENT:OPERATOR:NUMBER, with one of {', '.join(SUBJECTS)}."
        )
    if not (edit := edits.by_name(subject).get(name)):
        known = [f"{operator}:1-{len(each)}" for operator, each in edits.all_edits(subject).items()]
        raise click.UsageError(f"There is no edit {name}. {subject.name} has {', '.join(known)}.")
    return edit


def _try_agent(agent: str, prefix: Path | None, chosen: Sequence[Edit]) -> list[Result] | None:
    """Returns None if the trial broke off, which has then said why."""
    results = []
    # Not in /tmp, because each run has a folder of its own mounted there.
    with tempfile.TemporaryDirectory(prefix="replay-mutation-", dir="/var/tmp") as folder:
        arguments = agent, folder, prefix or "", *(edit.name for edit in chosen)
        command = *apart(folder), sys.executable, "-c", _TRIAL, *arguments
        with subprocess.Popen(command, cwd=REPOSITORY, stdout=subprocess.PIPE) as process:
            for line in process.stdout:
                results.append(result := Result(**json.loads(line)))
                click.echo(f"{result.name}: {report.outcome(result)}", err=True)
    return None if process.returncode else results


@click.command()
@click.option("--seed", type=int, default=1, show_default=True)
@click.option("--edits", "count", type=click.IntRange(min=1), default=320, show_default=True)
@click.option("--edit", "names", multiple=True, metavar="NAME", help="Try only this edit.")
@click.option("--jobs", type=click.IntRange(min=1), default=2, help="Agents at a time.")
@click.argument("agents", nargs=-1, type=click.Choice(list(SUBJECTS)), metavar="[AGENT]...")
def _command(seed: int, count: int, names: Sequence[str], jobs: int, agents: Sequence[str]) -> None:
    """Edit each named agent, or all, and count the replays whose verdict is wrong.

    Exits 1 if a target is missed, and 3 if an agent cannot be tried.
    """
    if names and agents:
        raise click.UsageError("An edit's name holds its agent. Give --edit or agents, not both.")
    subjects = [subject for name, subject in SUBJECTS.items() if name in agents or not agents]
    chosen = [_named(name) for name in dict.fromkeys(names)] or edits.draw(subjects, count, seed)
    if not names and len(chosen) < count:
        raise click.UsageError(
            f"These agents have {len(chosen)} edits. Lower --edits, or name more."
        )
    shares = {name: [edit for edit in chosen if edit.subject == name] for name in SUBJECTS}
    shares = {name: share for name, share in shares.items() if share}
    try:
        needs = {name: SUBJECTS[name].requirements for name in shares}
        prefixes = {name: environments.prepare(need) for name, need in needs.items() if need}
    except environments.SetupError as error:
        click.echo(f"bench: {error}", err=True)
        sys.exit(3)

    # A trial cannot write to the repository, so each replay would compile the product anew.
    for source_root in ("runner", "mocks"):
        compileall.compile_dir(REPOSITORY / source_root, quiet=1)

    started = time.monotonic()
    with ThreadPoolExecutor(jobs) as pool:
        trials = pool.map(_try_agent, shares, map(prefixes.get, shares), shares.values())
        by_agent = dict(zip(shares, trials, strict=True))
    results = [result for each in by_agent.values() for result in each or ()]
    is_met = report.summarise(results, list_all=bool(names))
    print(
        f"\nThis took {time.monotonic() - started:.0f} s"
        + ("." if names else f", with seed {seed}.")
    )
    if broken := [name for name, each in by_agent.items() if each is None]:
        click.echo(f"bench: the figures lack {', '.join(broken)}. The cause is above.", err=True)
        sys.exit(3)
    if not is_met:
        sys.exit(1)


def main() -> None:
    _command(prog_name="bench/run mutation")
