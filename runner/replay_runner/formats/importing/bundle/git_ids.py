"""Finds the tracked files at whose passwords a guess could be tested with git's ids.

An id is a digest of the real content, and a trace has all of that content but the password.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from replay_mocks.codecs import rewrite
from replay_runner.engine.redactors import shapes_of
from replay_runner.sandbox.git import folder
from replay_runner.sandbox.git.index import Index
from replay_runner.trace.events import Command, FileChange, Http, Stream
from replay_runner.trace.git import PathChange, RefChange, Repository
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction import shapes
from replay_runner.trace.redaction.stand_ins import placeholders_in

_SHORTEST_ID = 7


class _File(NamedTuple):
    name: str
    id: str
    redacted: bytes


def _tracked(repository: Repository) -> Iterator[tuple[str, str]]:
    files = {file.path: file for file in repository.files}
    for name in (name for name in files if name.rpartition("/")[2] == "index"):
        with contextlib.suppress(ValueError):
            index = Index(folder.content(files, name), repository.object_format)
            yield from ((f"{repository.work_tree}/{e.path}", e.id) for e in index.entries)


def _with_an_id(trace: Trace) -> Iterator[_File]:
    ids = dict(pair for repository in trace.run.repositories for pair in _tracked(repository))
    for item, data in trace.files() if ids else ():
        if found := ids.get(item.path if item.is_outside else f"{trace.run.workspace}/{item.path}"):
            yield _File(item.path, found, data)
    for earlier in (each for repository in trace.run.repositories for each in repository.redacted):
        text = b"".join(part.text.read() for part in earlier.lines)
        yield _File(
            f"an earlier version of a file (`git show {earlier.id[:12]}`)", earlier.id, text
        )
    for change in _committed_or_staged(trace):
        yield _File(change.path, change.id, change.content.read() if change.content else b"")


def _committed_or_staged(trace: Trace) -> Iterator[PathChange]:
    for moved in trace.of_type(RefChange):
        yield from moved.paths
        yield from (path for commit in moved.commits for path in commit.paths)


def _steps_texts(trace: Trace) -> Iterator[bytes]:
    yield from (change.id.encode() for change in _committed_or_staged(trace))
    yield from (stream.body.read() for stream in trace.of_type(Stream))
    yield from (change.body.read() for change in trace.of_type(FileChange))
    yield from (command.output.read() for command in trace.of_type(Command))
    for exchange in trace.of_type(Http):
        yield exchange.request.body.read()
        yield exchange.response.body.read() if exchange.response else b""


def files_open_to_guessing(trace: Trace, *, only_steps: bool) -> list[str]:
    """Returns their names. `only_steps` is for an export without the repository's own state."""
    known, found = shapes_of(trace), dict[bytes, str]()
    for file in _with_an_id(trace) if any(map(shapes.is_guessable, known.values())) else ():
        held = [known[name] for name in placeholders_in(file.redacted) if name in known]
        # One generated key in a file is enough to make its id useless for that.
        if held and all(map(shapes.is_guessable, held)):
            found.setdefault(file.id[:_SHORTEST_ID].encode(), file.name)
    if only_steps and found:
        shown = set().union(
            *(rewrite.present(t, dict.fromkeys(found, b"")) for t in _steps_texts(trace))
        )
        found = {short: name for short, name in found.items() if short in shown}
    return sorted(set(found.values()))
