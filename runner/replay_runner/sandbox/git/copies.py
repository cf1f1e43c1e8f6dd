"""Copies the objects that a clone could lose, as one pack.

The copy is bounded, and so is the time that it takes to find that there is too much to copy.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from replay_mocks.exchange import Body
from replay_runner.base.limits import megabytes
from replay_runner.sandbox.git import refs
from replay_runner.sandbox.git.folder import content, split_worktree
from replay_runner.sandbox.git.reader import Reader, lines
from replay_runner.trace import sealing
from replay_runner.trace.git import GitFile, Repository

MOST_BYTES = 16 << 20
MOST_OBJECTS = 20_000
_RECENT_COMMITS = 10
_PURPOSE = "git objects"
_MAIN_BRANCHES = ("HEAD", "main", "master")
_STATE = ("ORIG_HEAD", "AUTO_MERGE", "MERGE_HEAD", "MERGE_AUTOSTASH", "rebase-", "sequencer/")


@dataclass(frozen=True)
class Copies:
    data: bytes = b""
    """The length of the pack's index in 8 bytes, that index, and the pack."""
    bases: frozenset[str] = frozenset()
    """The commits on which the copied part of HEAD's history rests."""
    left_out: str = ""


def _choices(
    files: dict[str, GitFile], named: refs.Refs, head: str
) -> Iterator[tuple[set[str], set[str], str]]:
    """What to copy, what to rely on the clone for, and what that leaves out; the most first."""
    remote = refs.ids(named, "refs/remotes/")
    # A remote's other branches are deleted once they are merged, often after a squash.
    names = (name for name in named if name.startswith("refs/remotes/"))
    lasting = {refs.resolve(named, n) for n in names if n.split("/", 3)[-1] in _MAIN_BRANCHES} - {
        ""
    }
    state = refs.ids(named, "refs/stash") | ({head} - {""})
    for path in (path for path in files if split_worktree(path)[1].startswith(_STATE)):
        state |= set(filter(refs.OBJECT_ID.fullmatch, os.fsdecode(content(files, path)).split()))
    local = {refs.resolve(named, name) for name in named if not name.startswith("refs/remotes/")}
    logged = {each for w in refs.worktrees(named) for each in refs.logged(files, f"{w}HEAD")}
    everything = (state | local | logged) - {""}
    if lasting != remote:
        yield everything, lasting, ""
    yield everything, remote, ""
    if head:
        older = f"{head}~{_RECENT_COMMITS}"
        yield state, remote | {older}, f"all but the last {_RECENT_COMMITS} commits of HEAD"
        yield state, remote | {head}, "the commits that no remote has"


def _pack(reader: Reader, ids: list[str]) -> bytes | None:
    """Returns the objects as a pack with its index, or None if that would be past the limit."""
    sizes = reader.describe(ids, "objectsize:disk")
    if sum(size for _, size in sizes.values()) > MOST_BYTES:
        return None
    if not sizes:
        return b""
    base = reader.place / "copy"
    options = "-q", "--window=0", "--compression=1", "--delta-base-offset"
    name = reader.run("pack-objects", *options, str(base), given=lines(sizes)).decode().strip()
    index, pack = (reader.place / f"copy-{name}.{ending}" for ending in ("idx", "pack"))
    if pack.stat().st_size > MOST_BYTES:  # deltas whose bases stay behind are stored whole
        return None
    return index.stat().st_size.to_bytes(8) + index.read_bytes() + pack.read_bytes()


def copy(
    reader: Reader, files: dict[str, GitFile], named: refs.Refs, head: str, staged: set[str]
) -> Copies:
    limit = f"the limit for copies of git objects is {megabytes(MOST_BYTES)} or {MOST_OBJECTS:,} objects"
    walk = "rev-list", "--ignore-missing", "--stdin"
    for wanted, relied_on, left_out in _choices(files, named, head):
        negatives = [f"^{each}" for each in sorted(relied_on)]
        options = "--objects", "--no-object-names", "--missing=allow-any"
        given = lines([*sorted(wanted), *negatives])
        ids = reader.first_lines(MOST_OBJECTS, *walk, *options, given=given)
        if ids is None or len(ids) + len(staged) > MOST_OBJECTS:
            continue
        if (data := _pack(reader, [*ids, *sorted(staged)])) is not None:
            history = (
                reader.run(*walk, "--boundary", given=lines([head, *negatives])) if head else b""
            )
            bases = frozenset(word[1:] for word in history.decode().split() if word[0] == "-")
            return Copies(data, bases, left_out and f"{left_out}, because {limit}")
    return Copies(left_out=f"the objects that no remote has, because {limit}")


def seal(copies: Copies) -> Body:
    return Body(sealing.seal(copies.data, _PURPOSE)) if copies.data else Body()


def unseal(repository: Repository) -> list[GitFile]:
    """The pack and its index, as files of a git folder. Raises SealError."""
    if not repository.sealed.size:
        return []
    data = sealing.unseal(repository.sealed.read(), _PURPOSE)
    end = 8 + int.from_bytes(data[:8])
    name = f"objects/pack/pack-{data[-20:].hex()}"
    return [
        GitFile(path=f"{name}.idx", mode=0o444, body=Body(data[8:end])),
        GitFile(path=f"{name}.pack", mode=0o444, body=Body(data[end:])),
    ]
