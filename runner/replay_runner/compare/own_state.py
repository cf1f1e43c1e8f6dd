"""Tells the files in which an installed agent keeps its own sessions, logs and settings."""

import os
import re

from replay_runner.trace.events import Run


def _is_same_program(recorded: Run, replayed: Run) -> bool:
    digests = ({pin.path: pin.digest for pin in run.pins} for run in (recorded, replayed))
    return recorded.packages == replayed.packages and next(digests) == next(digests)


def own_state(recorded: Run, replayed: Run) -> re.Pattern[str] | None:
    """Returns what matches the start of such a path, if both runs had the very same program.

    None of the user's code writes there. The program's inputs are all compared, so what differs
    in these files is its own noise.
    """
    name = recorded.installed_as
    if not name or name != replayed.installed_as or not _is_same_program(recorded, replayed):
        return None
    variables = recorded.environment
    home = variables.get("HOME", "/").rstrip("/")
    folders = [
        variables.get("XDG_CONFIG_HOME") or f"{home}/.config",
        variables.get("XDG_DATA_HOME") or f"{home}/.local/share",
        variables.get("XDG_STATE_HOME") or f"{home}/.local/state",
        variables.get("TMPDIR") or "/tmp",
    ]
    starts = [".", f"{home}/.", *(os.path.join(folder, "") for folder in folders)]
    return re.compile(
        rf"(?:{'|'.join(map(re.escape, starts))}){re.escape(name)}(?:[._-][^/]*)?(?=/|$)"
    )
