"""What a replay adds to its private git folder. It is kept apart from what the agent adds."""

import hashlib
import os
import zlib

from replay_mocks.exchange import Body
from replay_runner.sandbox.git.folder import content
from replay_runner.sandbox.git.refs import Refs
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


def add_replacement(
    files: dict[str, GitFile], real_id: str, data: bytes, object_format: str
) -> None:
    """Has git read the redacted content in place of the real one, whose id stays in the trees."""
    blob = b"blob %d\0%b" % (len(data), data)
    own_id, ref = hashlib.new(object_format, blob).hexdigest(), f"refs/replace/{real_id}"
    if own_id != real_id and ref not in files and "reftable" not in files:
        path = f"objects/{own_id[:2]}/{own_id[2:]}"
        files[path] = GitFile(path=path, mode=0o444, body=Body(zlib.compress(blob)))
        _append(files, ref, f"{own_id}\n".encode())
        _append(files, REPLACED, f"{real_id}\n".encode())


def replacements(files: dict[str, GitFile]) -> dict[str, str]:
    """Returns each replaced file's id, by the name of its ref."""
    return {f"refs/replace/{each}": each for each in os.fsdecode(content(files, REPLACED)).split()}


def take_replacements(files: dict[str, GitFile], named: Refs) -> dict[str, str]:
    """Removes their refs from `named`. Returns each redacted copy's id, by the real file's."""
    return {real: named.pop(ref) for ref, real in replacements(files).items() if ref in named}
