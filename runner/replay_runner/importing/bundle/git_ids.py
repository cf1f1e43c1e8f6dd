"""Finds the tracked files at whose passwords a guess could be tested with git's ids.

An id is a digest of the real content, and a trace has all of that content but the password.
"""

import contextlib
from collections.abc import Iterator

from replay_mocks import placeholders
from replay_runner.git import folder
from replay_runner.git.index import Index
from replay_runner.redaction import shapes
from replay_runner.session.redactors import shapes_of
from replay_runner.trace.git import RefChange, Repository
from replay_runner.trace.reader import Trace


def _tracked(repository: Repository) -> Iterator[str]:
    files = {file.path: file for file in repository.files}
    for name in (name for name in files if name.rpartition("/")[2] == "index"):
        with contextlib.suppress(ValueError):
            index = Index(folder.content(files, name), repository.object_format)
            yield from (f"{repository.work_tree}/{entry.path}" for entry in index.entries)


def _with_an_id(trace: Trace) -> Iterator[tuple[str, bytes]]:
    """Yields the name and the redacted text of each file whose id the trace holds."""
    tracked = {path for repository in trace.run.repositories for path in _tracked(repository)}
    for item, data in trace.files() if tracked else ():
        if (item.path if item.is_outside else f"{trace.run.workspace}/{item.path}") in tracked:
            yield item.path, data
    for earlier in (each for repository in trace.run.repositories for each in repository.redacted):
        yield f"the object {earlier.id[:12]}", b"".join(part.text.read() for part in earlier.lines)
    for moved in trace.of_type(RefChange):
        for change in (*moved.paths, *(path for commit in moved.commits for path in commit.paths)):
            yield change.path, change.content.read() if change.content else b""


def files_open_to_guessing(trace: Trace) -> list[str]:
    """One generated key in a file is enough to make its id useless for that."""
    known = shapes_of(trace)
    found = set()
    for path, data in _with_an_id(trace) if any(map(shapes.is_guessable, known.values())) else ():
        held = [known[name] for name in placeholders.ANY.findall(data) if name in known]
        if held and all(map(shapes.is_guessable, held)):
            found.add(path)
    return sorted(found)
