"""Tells the demo's story by running the commands that a user would type."""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from replay_runner.base.errors import InputError, MachineError
from replay_runner.sandbox import backends
from replay_runner.workflows.demo.services import Services

_BUG = """send(f"{os.environ['SHOP_URL']}/refunds", {"order": order})  # just try again"""
_FIX = """{"order": order, "refunded": "probably"}  # it may have gone through"""


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def copy_to(folder: Path) -> None:
    names = "agent.py", "services.py"
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise InputError(f"{folder / taken[0]} exists. Choose a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:  # without their modes: an installation may be read-only
        shutil.copyfile(Path(__file__).with_name(name), folder / name)
    (folder / "replay.toml").touch()


def tell(backend: str | None) -> None:
    chosen = backends.choose(backend or "auto", needs_image=False)
    try:
        image = backends.image_with_python(chosen)
    finally:
        chosen.stop()
    folder = Path(tempfile.mkdtemp(prefix="replay-demo-"))
    agent = folder / "agent.py"
    shutil.copyfile(Path(__file__).with_name("agent.py"), agent)
    (folder / "replay.toml").write_text(
        f'[sandbox]\nbackend = "{backend or "auto"}"\n' + (f'image = "{image}"\n' if image else "")
    )
    python = "python" if image else Path(sys.executable).name
    services = Services()
    environment = services.added_to(os.environ)
    environment.pop("REPLAY_STORE", None)
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment.get('PATH', os.defpath)}"

    def run(line: str, expected_status: int = 0) -> None:
        click.secho(f"$ {line}", fg="cyan")
        arguments = shlex.split(line.replace("replay-run", "replay run"))[1:]
        command = [sys.executable, "-P", "-m", "replay_runner", *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL)
        if done.returncode != expected_status:
            raise MachineError(f"the demo stopped, as `{line}` exited with {done.returncode}.")

    try:
        _heading("1. Record a support agent. Its model and its shop are scripted, and run locally.")
        run(f"replay record --id refund -- {python} agent.py")
        run("replay show refund")
    except MachineError:
        shutil.rmtree(folder)
        raise
    finally:
        services.stop()
    click.echo(
        f"\nThe shop paid {services.refunds} refunds for one order. Model and shop are now stopped."
    )

    _heading("2. Reproduce the failure, in a sandbox with no network.")
    run("replay-run refund")

    _heading("3. Fix the agent: after an error it tells the model, and does not refund again.")
    agent.write_text(agent.read_text().replace(_BUG, _FIX))
    run("replay-run refund --code current", expected_status=1)

    click.echo(
        "\nThe replay shows where the fixed agent parts from the recording, and that the second "
        f"refund is gone.\nTo see the runs in the player: cd {shlex.quote(str(folder))} && replay ui"
    )
