"""Keeps a command that came in a bundle from running before the user has seen it."""

import shlex

from replay_mocks.protocols import server_launched_by
from replay_runner.base.errors import InputError
from replay_runner.trace import arrival
from replay_runner.trace.events import FileChange, Http
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store


def is_from_bundle(trace: Trace) -> bool:
    return bool((arrived := arrival.of(trace.folder)) and arrived.in_bundle)


def was_recorded_here(store: Store, trace: Trace) -> bool:
    """Whether a trace was recorded here. A replay, or a baseline made from one, has its parent's origin."""
    seen: set[str] = set()
    while not (trace.run.source or arrival.of(trace.folder) or trace.id in seen):
        if not trace.run.parent:
            return True
        seen.add(trace.id)
        try:
            trace = Trace(store.folder(trace.run.parent))
        except InputError:
            break  # it is gone, and with it the proof
    return False


def _brings_code(trace: Trace) -> bool:
    """Whether a trace holds code to run. A trace with a `source` should not, but may be forged."""
    if not trace.run.source or any((trace.snapshot, trace.of_type(FileChange))):
        return True
    return any(map(server_launched_by, trace.of_type(Http)))


def is_awaited(trace: Trace) -> bool:
    arrived = arrival.of(trace.folder)
    return bool(arrived and arrived.in_bundle and not arrived.trusted and _brings_code(trace))


def what_would_run(trace: Trace) -> str:
    command = shlex.join(trace.run.command).replace("\n", "\\n")
    image = f" in the image {trace.run.image_digest!r}" if trace.run.image_digest else ""
    return (
        f"trace {trace.id} came in a bundle. It runs this command{image}, with the bundle's own "
        f"files and variables, in a sandbox with no network:\n  $ {command}"
    )


def require(trace: Trace) -> None:
    if is_awaited(trace):
        raise InputError(
            f"{what_would_run(trace)}\nTo allow that, run `replay-run {trace.id} --trust` once."
        )
