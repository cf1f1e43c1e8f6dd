"""What a replay adds to its private git folder. It is kept apart from what the agent adds."""

import os

from replay_mocks.exchange import Body
from replay_runner.git.folder import content
from replay_runner.git.refs import Refs
from replay_runner.trace.git import GitFile

SETTINGS = "replay-settings"
"""A file that the config includes."""
REPLACED = "replay-replaced"
"""Lists the files whose redacted copies git is to read."""
INCLUDE_TEXT = f"\n[include]\n\tpath = {SETTINGS}\n".encode()
INCLUDE_ENTRY = f"include.path={SETTINGS}"


def _append(files: dict[str, GitFile], path: str, data: bytes) -> None:
    body = Body(content(files, path) + data)
    files[path] = files.get(path, GitFile(path=path)).model_copy(
        update={"type": "file", "body": body}
    )


def add_settings(files: dict[str, GitFile], *core: str) -> None:
    if SETTINGS not in files:
        _append(files, "config", INCLUDE_TEXT)
    _append(files, SETTINGS, "".join(f"[core]\n\t{line}\n" for line in core).encode())


def add_replacement(files: dict[str, GitFile], real_id: str, own_id: str) -> None:
    if (ref := f"refs/replace/{real_id}") not in files:
        _append(files, ref, f"{own_id}\n".encode())
        _append(files, REPLACED, f"{real_id}\n".encode())


def replacements(files: dict[str, GitFile]) -> dict[str, str]:
    """Each replaced file's id, by the name of its ref."""
    return {f"refs/replace/{each}": each for each in os.fsdecode(content(files, REPLACED)).split()}


def take_replacements(files: dict[str, GitFile], named: Refs) -> dict[str, str]:
    """Removes their refs from `named`. Returns each redacted copy's id, by the real file's."""
    return {real: named.pop(ref) for ref, real in replacements(files).items() if ref in named}
