"""The API's functions. Each does what the command of its name does, in the current folder."""

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from replay_runner.api.values import Report, Trace, stored
from replay_runner.base.config import Project
from replay_runner.base.errors import InputError
from replay_runner.base.locations import find_root, store_path
from replay_runner.engine import record as recording
from replay_runner.engine.configured import configured_command
from replay_runner.engine.console import Console
from replay_runner.engine.replay import replay
from replay_runner.formats.saved import names
from replay_runner.trace import reader
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare

type Backend = Literal["auto", "docker", "local"]


def outside_any_loop[T](work: Callable[[], T]) -> T:
    """Lets a notebook or an async test start a run, which needs an event loop of its own."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(work).result()
    return work()


def _store() -> Store:
    return Store(store_path(find_root()))


def _opened(trace: Trace | str) -> reader.Trace:
    if folder := getattr(trace, "_folder", None):  # the pytest plugin's `run.trace`
        return reader.Trace(Path(folder))
    if not isinstance(trace, Trace | str):
        raise InputError(f"expected a Trace or a trace's id, and got {trace!r}.")
    if isinstance(trace, Trace):
        return stored(trace)
    store = _store()
    return store.open(names.Names(find_root(), store).saved_as(trace) or trace)


def words(name: str, given: Sequence[str | os.PathLike[str]]) -> tuple[str, ...]:
    """Checks and returns a list of words. A lone string would be taken letter by letter."""
    is_list = isinstance(given, Sequence) and not isinstance(given, str | bytes)
    if not (is_list and all(isinstance(word, str | os.PathLike) for word in given)):
        raise InputError(f'`{name}` takes a list of strings, as in {name}=["a", "b"].')
    return tuple(os.fspath(word) for word in given)


def _check_choice(name: str, given: str | None, *choices: str) -> None:
    if given not in choices:
        raise InputError(f"`{name}` is {given!r}. Choose one of {', '.join(choices)}.")


def record(
    command: Sequence[str | os.PathLike[str]] = (),
    *,
    id: str | None = None,
    tags: Sequence[str] = (),
    meta: Mapping[str, str] | None = None,
    backend: Backend | None = None,
) -> Trace:
    """Runs an agent for real, and records it. Its requests go out and its writes land.

    An agent that fails raises nothing here: see the trace's `exit_status`.
    """
    _check_choice("backend", backend or "auto", "auto", "docker", "local")
    project, labels = Project.find(), words("tags", tags)
    arguments = words("command", command) or configured_command(project)
    if not arguments:
        raise InputError(
            'no command to record. Give one, as in record(["python", "agent.py"]), '
            "or set `command` under [agent] in replay.toml."
        )
    if not all(isinstance(text, str) for pair in (meta or {}).items() for text in pair):
        raise InputError('`meta` takes strings, as in meta={"release_version": "1.4"}.')
    made = outside_any_loop(
        lambda: recording.record(
            project, _store(), arguments, Console(),
            trace_id=id, tags=labels, meta=meta, backend_name=backend,
        )
    )  # fmt: skip
    if made.exit.stopped_by == "interrupt":
        raise KeyboardInterrupt
    return Trace(made.trace)


def run(
    trace: Trace | str,
    *,
    code: Literal["recorded", "current"] = "recorded",
    command: Sequence[str | os.PathLike[str]] = (),
    backend: Backend | None = None,
) -> Report:
    """Replays a trace in a sandbox with no network, and compares the result with it.

    `command` is for an imported, captured or bundled trace.
    """
    _check_choice("code", code, "recorded", "current")
    _check_choice("backend", backend or "auto", "auto", "docker", "local")
    recorded, arguments = _opened(trace), words("command", command)
    replayed = outside_any_loop(
        lambda: replay(
            Project.find(), _store(), recorded, Console(),
            code=code, backend_name=backend, command=arguments,
        )
    )  # fmt: skip
    return Report(compare(recorded, replayed))


def diff(recorded: Trace | str, replayed: Trace | str) -> Report:
    """Compares any two traces. Nothing is run."""
    traces = _opened(recorded), _opened(replayed)
    for trace in traces:
        trace.verify()
    return Report(compare(*traces))


def open_trace(id: str) -> Trace:
    """Opens a trace by its id, a unique prefix of its id, or `last`."""
    return Trace(_opened(id))
