"""Redacts the earlier versions of files that `git diff` and `git log -p` are likely to show.

A trace keeps only the redacted lines. A replay applies them to the clone's objects, and has git
read the results in place of those.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path

from replay_mocks.exchange import Body
from replay_runner.sandbox.git import own_files, program
from replay_runner.sandbox.git.folder import Clean
from replay_runner.sandbox.git.index import Index
from replay_runner.sandbox.git.reader import Reader, reading
from replay_runner.sandbox.git.refs import OBJECT_ID
from replay_runner.trace.git import GitFile, Lines, RedactedObject, Repository

MOST_COMMITS = 50
MOST_FILE_BYTES = 256 << 10
MOST_BYTES = 1 << 20

type Versions = dict[str, tuple[str, bytes]]
"""By object id: a path that the file had, and its content."""


def recent_versions(
    reader: Reader, head: str, index: bytes, object_format: str, modified: Sequence[str]
) -> Versions:
    """Returns the versions that no working file has, newest first. The reader must have that index."""
    entries = []
    with contextlib.suppress(ValueError):
        entries = Index(index, object_format).entries
    changed = set(modified)
    paths = {entry.id: entry.path for entry in entries if entry.path in changed}
    diff = reader.staged(head)
    if head:
        commits = reader.run("rev-list", f"--max-count={MOST_COMMITS}", head)
        options = "-r", "--raw", "-z", "--no-renames", "--no-commit-id", "--stdin"
        with contextlib.suppress(program.GitError):  # a partial clone may lack old trees
            diff += program.fields(reader.run("diff-tree", *options, given=commits))
    for row, path in zip(diff[::2], diff[1::2], strict=True):
        for each in row.split()[2:4]:
            paths.setdefault(each, path)
    current = {entry.id for entry in entries if entry.path not in changed}
    wanted, left = [], MOST_BYTES
    for each, (kind, size) in reader.describe(i for i in paths if i not in current).items():
        if kind == "blob" and size <= min(MOST_FILE_BYTES, left):
            wanted.append(each)
            left -= size
    return {each: (paths[each], data) for each, data in reader.contents(wanted).items()}


def redacted(versions: Versions, work_tree: str, clean: Clean) -> Iterator[RedactedObject]:
    for each, (path, data) in versions.items():
        if (cleaned := clean(f"{work_tree}/{path}", data)) != data:
            yield RedactedObject(id=each, lines=tuple(_changed_lines(data, cleaned)))


def _shared(olds: list[bytes], news: list[bytes]) -> int:
    """How many lines both begin with."""
    return sum(takewhile(bool, map(eq, olds, news)))


def _changed_lines(old: bytes, new: bytes) -> Iterator[Lines]:
    olds, news = old.splitlines(keepends=True), new.splitlines(keepends=True)
    if len(olds) == len(news):
        for number, (line, cleaned) in enumerate(zip(olds, news, strict=True)):
            if line != cleaned:
                yield Lines(start=number, end=number + 1, text=Body(cleaned))
        return
    start = _shared(olds, news)
    tail = _shared(olds[start:][::-1], news[start:][::-1])
    text = b"".join(news[start : len(news) - tail])
    yield Lines(start=start, end=len(olds) - tail, text=Body(text))


def replace(
    repository: Repository,
    files: dict[str, GitFile],
    stores: Sequence[Path],
    unredact: Callable[[bytes], bytes],
) -> None:
    """Adds the redacted versions to `files`."""
    if not repository.redacted:
        return
    with reading(files, stores) as reader:
        contents = reader.contents(e.id for e in repository.redacted if OBJECT_ID.fullmatch(e.id))
    for each in (each for each in repository.redacted if each.id in contents):
        lines = contents[each.id].splitlines(keepends=True)
        for part in reversed(each.lines):
            lines[part.start : part.end] = [unredact(part.text.read())]
        own_files.add_replacement(files, each.id, b"".join(lines), repository.object_format)
