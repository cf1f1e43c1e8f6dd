"""`replay demo`, `init`, `doctor` and `schema`, which help to set a project up"""

import sys
from pathlib import Path

import click

from replay_runner.cli.common import backend_option, json_option, print_json, print_text
from replay_runner.views import schemas
from replay_runner.views.text import safe


@click.command()
@click.option(
    "--copy",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Run nothing: put the agent and its services there, for the tutorial.",
)
@backend_option
def demo(folder: Path | None, backend: str | None) -> None:
    """See it work: record a double refund, reproduce it, and try a fix. Needs no API key."""
    from replay_runner.workflows.demo import story

    if folder:
        story.copy_to(folder)
    else:
        story.tell(backend)


@click.command()
def init() -> None:
    """Write a replay.toml and a Dockerfile for the project in this folder.

    They follow its pyproject.toml, requirements.txt and package.json. No file is overwritten.
    """
    from replay_runner.workflows.scaffold.writing import initialise

    for line in initialise(Path.cwd()):
        print_text(line)


@click.command()
@backend_option
@json_option
def doctor(backend: str | None, as_json: bool) -> None:
    """Check this machine, and prove that a replay is confined on it.

    The proof aims only at listeners and files that it makes itself. Exits with 1 if a check fails.
    """
    from replay_runner.workflows.doctor.examination import examine

    checks = []
    for check in examine(backend):
        checks.append(check)
        if not as_json:
            status = check.status.upper() if check.status == "failed" else check.status
            detail = safe(check.detail).replace("\n", "\n" + " " * 21)
            print_text(f"{status:9}{check.name:12}{detail}")
    is_well = all(check.status == "ok" for check in checks)
    if as_json:
        print_json({"ok": is_well, "checks": [check._asdict() for check in checks]})
    sys.exit(0 if is_well else 1)


@click.command()
@click.argument("name", type=click.Choice(schemas.NAMES))
def schema(name: str) -> None:
    """Print the JSON Schema of replay.toml, or of the report."""
    print_text(schemas.path_of(name).read_text(encoding="utf-8").rstrip())


COMMANDS = (demo, init, doctor, schema)
