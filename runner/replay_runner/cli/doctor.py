"""`replay doctor`"""

import sys

import click

from replay_runner.cli.common import backend_option, json_option, print_json, print_text
from replay_runner.views.text import safe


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


COMMANDS = (doctor,)
