"""Runs the machine's git, in a way that starts no other program and fetches nothing."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from replay_runner.base.errors import InputError, MachineError

_SECONDS = 120
_ENVIRONMENT = {
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    # A partial clone would fetch what it lacks, through whatever command it configures.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_TRACE2": "0",
    "GIT_TRACE2_EVENT": "0",
    "GIT_TRACE2_PERF": "0",
    "LC_ALL": "C",
}
NO_USER_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
}


class GitError(InputError):
    """Git refused, or lacks an object."""


class Failed(GitError):
    """Git ended with a status that was not expected. A negative one is a signal."""

    def __init__(self, command: str, status: int, errors: bytes) -> None:
        self.status, self.said = status, os.fsdecode(errors).strip().removeprefix("fatal: ")
        super().__init__(f"git {command} failed: {self.said or f'status {status}'}")


class NoGit(MachineError):
    def __init__(self) -> None:
        super().__init__(
            "git is needed to read the run's repository. Install it, or put it on PATH."
        )


def start(
    arguments: Sequence[str], folder: Path, environment: Mapping[str, str]
) -> subprocess.Popen[bytes]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_")
        or name.startswith(("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"))
    }
    pipe = subprocess.PIPE
    try:
        # In its own session, so that a Ctrl-C that is meant for the agent does not end it.
        return subprocess.Popen(
            ["git", "-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}", *arguments],
            cwd=folder, env=inherited | _ENVIRONMENT | dict(environment),
            stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True,
        )  # fmt: skip
    except FileNotFoundError:
        raise NoGit from None


def run(
    arguments: Sequence[str],
    folder: Path,
    environment: Mapping[str, str],
    given: bytes = b"",
    *,
    statuses: Sequence[int] = (0,),
    seconds: float | None = _SECONDS,
) -> bytes:
    with start(arguments, folder, environment) as process:
        try:
            output, errors = process.communicate(given, seconds)
        except subprocess.TimeoutExpired:
            process.kill()
            raise GitError(f"git {arguments[0]} took more than {seconds} s") from None
    if process.returncode not in statuses:
        raise Failed(arguments[0], process.returncode, errors)
    return output


def fields(output: bytes) -> list[str]:
    """Splits what git printed under `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def contents(output: bytes) -> dict[str, bytes]:
    """Returns, by id, the objects that `git cat-file --batch` printed. Missing ones are left out."""
    found, start = {}, 0
    while start < len(output):
        end = output.index(b"\n", start)
        row, start = output[start:end].decode().split(), end + 1
        if len(row) == 3:
            found[row[0]] = output[start : start + int(row[2])]
            start += int(row[2]) + 1
    return found


def settings(config: bytes) -> list[str]:
    """A config file's entries as `name=value`, in order. Files that it includes are not read."""
    arguments = ["config", "--file", "-", "--no-includes", "--list", "-z"]
    output = run(arguments, Path("/"), NO_USER_SETTINGS, config)
    return [entry.replace("\n", "=", 1) for entry in fields(output)]
