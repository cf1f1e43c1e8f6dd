"""The command under [agent] in replay.toml."""

import os
from pathlib import Path

from replay_runner.base.config import Project
from replay_runner.base.errors import InputError


def _named_in(folder: Path, command: tuple[str, ...]) -> list[str]:
    """The words that are a file or a module there, as `agent.py`, `bot.main` or `app:app`."""

    def paths(word: str) -> tuple[str, ...]:
        module = word.partition(":")[0].replace(".", "/")
        return word, module, f"{module}.py"

    program, *arguments = command
    words = [program, *arguments] if "/" in program else arguments
    return [
        word
        for word in words
        if word[:1] not in ("", "/", "-")
        and any(os.path.exists(folder / path) for path in paths(word) if path[:1] not in ("", "/"))
    ]


def configured_command(project: Project) -> tuple[str, ...]:
    """Returns the command, or (). Refuses a script that is not here: its run would become a baseline."""
    command = tuple(project.config.agent.command)
    named = _named_in(project.root, command) if command else []
    if named and not _named_in(Path.cwd(), command):
        raise InputError(
            f"`command` in replay.toml names {named[0]}, which is not in this folder. "
            f"Change to {project.root}, or give a command."
        )
    return command
