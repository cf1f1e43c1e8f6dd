"""The life of the trace that a run writes."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from importlib import metadata

from replay_runner.base.errors import PastLimit
from replay_runner.engine.log import RunLog
from replay_runner.engine.sandbox_session import SandboxSession
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.store import Store
from replay_runner.trace.writer import TraceWriter


@functools.cache
def runner_version() -> str:
    try:
        return metadata.version("replay-runner")
    except metadata.PackageNotFoundError:
        return ""


@contextlib.contextmanager
def tracing(
    store: Store,
    writer: TraceWriter,
    redactor: Redactor,
    session: SandboxSession,
    on_gap: Callable[[str], None] | None = None,
) -> Iterator[RunLog]:
    """Yields a run's log and closes it. Whatever goes wrong, a trace is kept if its agent ran."""
    log = RunLog(writer, redactor, on_gap)
    try:
        yield log
    except BaseException as error:
        if session.has_started:
            with contextlib.suppress(OSError):
                log.close()
            if isinstance(error, PastLimit):
                raise PastLimit(f"{error} The steps before that are in {writer.id}.") from None
        else:
            store.discard(writer)
        raise
    log.close()
