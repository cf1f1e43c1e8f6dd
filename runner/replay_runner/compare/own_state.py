"""Tells the files in which an installed agent keeps its own sessions, logs and settings."""

import os
import re

from replay_runner.trace.events import Run


def program_of(run: Run) -> object:
    """Returns what is equal in two runs of the very same program."""
    name = run.installed_as
    versions = {key: version for key, version in run.packages.items() if key.startswith(name)}
    return name, versions, [pin.digest for pin in run.pins if os.path.basename(pin.called) == name]


def own_paths(run: Run) -> tuple[str, ...]:
    """Returns how such paths begin, outside the workspace."""
    variables = run.environment
    home = variables.get("HOME", "/").rstrip("/")
    folders = [
        variables.get("XDG_CONFIG_HOME") or f"{home}/.config",
        variables.get("XDG_DATA_HOME") or f"{home}/.local/share",
        variables.get("XDG_STATE_HOME") or f"{home}/.local/state",
        variables.get("TMPDIR") or "/tmp",
    ]
    starts = [f"{home}/.", *(os.path.join(folder, "") for folder in folders)]
    return tuple(start + run.installed_as for start in starts if run.installed_as)


def own_state(recorded: Run, replayed: Run) -> re.Pattern[str] | None:
    """Returns what matches the start of such a path, if both runs had the very same program.

    None of the user's code writes there. The program's inputs are all compared, so what differs
    in these files is its own noise.
    """
    if not recorded.installed_as or program_of(recorded) != program_of(replayed):
        return None
    starts = f".{recorded.installed_as}", *own_paths(recorded)
    return re.compile(rf"(?:{'|'.join(map(re.escape, starts))})(?:[._-][^/]*)?(?=/|$)")
