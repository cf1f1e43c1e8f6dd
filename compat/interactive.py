"""Records one interactive session of Claude Code on a real terminal, and replays it."""

import json
import re
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from compat import environments
from compat.coding import job, staging
from compat.coding.agents import AGENTS
from compat.running import Miss, describe, replay_report
from replay_runner.verdict.display import Display
from tests.support.project import BIN, Project
from tests.support.terminal import Terminal

_SIZE = 40, 120
_PATIENCE = 120
_SECONDS_A_KEY = 0.03
_TIME_TO_READ = 0.7
_QUESTION, _LAST_WORDS = "Do you want to", "now includes the tax"


class User:
    """Reads the screen, and types at a person's pace."""

    def __init__(self, terminal: Terminal) -> None:
        self._terminal, self._display, self._shown = terminal, Display(*_SIZE), 0

    def screen(self) -> str:
        self._display.feed(self._terminal.output[self._shown :])
        self._shown = len(self._terminal.output)
        return "\n".join(self._display.visible())

    def pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._terminal.read(left)

    def wait_for(self, pattern: str) -> str:
        deadline = time.monotonic() + _PATIENCE
        while not (found := re.search(pattern, self.screen())):
            if time.monotonic() > deadline or self._terminal.process.poll() is not None:
                raise Miss(f"the screen never said {pattern!r}:\n{self.screen()}")
            self._terminal.read(0.1)
        self.pause(_TIME_TO_READ)
        return found[0]

    def enter(self, text: str) -> None:
        for key in text:
            self._terminal.type(key)
            self.pause(_SECONDS_A_KEY)
        self.pause(_TIME_TO_READ)
        self._terminal.type("\r")
        self.pause(_TIME_TO_READ)


def _as_if_used_before(project: Project) -> None:
    """Its first start asks for a theme and a login, which needs the real service."""
    settings = {
        "hasCompletedOnboarding": True,
        "theme": "dark",
        "customApiKeyResponses": {"approved": [project.env["ANTHROPIC_API_KEY"][-20:]]},
        "projects": {str(project.root): {"hasTrustDialogAccepted": True}},
    }
    Path(project.env["HOME"], ".claude.json").write_text(json.dumps(settings))


def work(project: Project, *prefix: object) -> int:
    """Gives the task, approves each step that it asks about, and leaves. Returns how many."""
    _as_if_used_before(project)
    environment = project.env | {
        "TERM": "xterm-256color",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    }
    command = *prefix, "claude", "--permission-mode", "default"
    with Terminal(command, cwd=project.root, env=environment, size=_SIZE) as terminal:
        user, approvals = User(terminal), 0
        user.wait_for("\u276f")
        user.enter(job.TASK)
        while user.wait_for(f"{_QUESTION}|{_LAST_WORDS}") == _QUESTION:
            user.enter("")
            approvals += 1
        user.enter("/exit")
        if status := terminal.wait():
            raise Miss(f"exit status {status}:\n{user.screen()}")
    if undone := job.left_undone(project):
        raise Miss(undone)
    return approvals


def _try(path: str, folder: Path, backend: str, replays: int) -> None:
    agent = AGENTS["claude"]
    with staging.staged(agent, path, folder, backend) as project:
        approvals = work(project, BIN / "replay", "record", "--id", "run", "--")
    click.echo(f"recorded a session with {approvals} approvals")
    verdicts: Counter[str] = Counter()
    for _ in range(replays):
        report = replay_report(project)
        verdicts[report["verdict"]] += 1
        if report["verdict"] not in ("identical", "equivalent"):
            raise Miss(f"after {dict(verdicts)}: {describe(report)}")
    click.echo(f"{replays} replays: {dict(verdicts)}")
    project.edit(agent.instructions_file, "careful", "careless")
    report = replay_report(project, "--code", "current")
    if not any("careless" in str(found["replayed"]) for found in report["divergences"][:1]):
        raise Miss(f"a changed word is not first in {describe(report)}")
    click.echo("a changed word is located first")


@click.command()
@click.option("--replays", type=click.IntRange(min=1), default=5, show_default=True)
@click.option("--backend", type=click.Choice(["auto", "docker", "local"]), default="auto")
def main(replays: int, backend: str) -> None:
    """Record an interactive session of Claude Code, replay it, and change one word.

    Exits 1 on a miss, and 3 if the agent cannot be set up.
    """
    try:
        path, _ = staging.install(AGENTS["claude"])
        staging.leave_the_network()
    except environments.SetupError as error:
        click.echo(f"compat: {error}", err=True)
        sys.exit(3)
    folder = Path(tempfile.mkdtemp(prefix="replay-compat-"))
    try:
        _try(path, folder, backend, replays)
    except Miss as miss:
        sys.exit(f"{miss}\nThe repository and traces are under {folder}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main(prog_name="python -m compat.interactive")
