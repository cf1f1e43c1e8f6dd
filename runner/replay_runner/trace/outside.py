"""Traces of runs that no sandbox of ours saw: captured by a gateway, or imported from a file."""

from collections.abc import Iterable, Mapping, Sequence

from replay_runner.trace.events import Limits, Run
from replay_runner.trace.seed_and_salt import sealed

LACKS = {
    "stdout": "the agent's output",
    "exit": "its exit status",
    "files": "the files that it changed",
    "connections": "connections that failed or carried no HTTP",
    "headers": "request headers",
    "clock": "the date of the run",
    "timing": "which requests overlapped",
    "traffic": "requests that its source did not see",
    "wire": "the bytes and addresses of its model calls",
    "parameters": "some tools and parameters of those calls",
    "hooks": "the events of hooks",
    "code": "the agent's source files",
    "content": "some of its requests or answers",
}
"""The values of `Run.lacks`, each with its words."""

_OF_THE_PROCESS = ("stdout", "exit", "files", "connections")


def outside_run(
    source: str,
    started: float,
    salt: bytes,
    *,
    lacks: Iterable[str] = (),
    tags: Sequence[str] = (),
    meta: Mapping[str, str] | None = None,
    redaction: Mapping[str, tuple[str, ...]] | None = None,
    runner_version: str = "",
) -> Run:
    """Returns a `Run` with no command, workspace or limits: a replay takes those from the project.

    `started` is the Unix time from which the events' times count. `lacks` names what is missing
    besides the process's own doings, which no outside source sees.
    """
    missing = {*_OF_THE_PROCESS, *lacks}
    assert source and missing <= LACKS.keys()
    return Run(
        source=source, lacks=tuple(name for name in LACKS if name in missing),
        created=started, clock_start=started, tags=tuple(tags), meta=dict(meta or {}),
        command=(), workspace="", cwd="", limits=Limits(memory_mb=0, processes=0, timeout=0),
        redaction=dict(redaction or {}), secret_salt=sealed(salt, "salt"), runner_version=runner_version,
    )  # fmt: skip
