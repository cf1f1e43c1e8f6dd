"""Reads and writes the files of a git folder, other than its objects. No link is followed."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from replay_mocks.exchange import Body
from replay_runner.base.errors import InputError, PastLimit
from replay_runner.base.limits import megabytes
from replay_runner.trace.git import GitFile

type OnHost = Callable[[str], Path]
type Clean = Callable[[str, bytes], bytes]

MOST_BYTES = 256 << 20
MOST_FILES = 100_000
SECRET_IN_A_NAME = "because a name in it holds a secret"
# Stores of content, and the repositories of submodules, each of which is held by itself.
_STORES = re.compile(r"(worktrees/[^/]+/)?(objects|modules|lfs|annex|lost-found)")
_WORKTREE = re.compile(r"worktrees/[^/]+/")
_BINARY = re.compile(r"index|sharedindex\.\w+|reftable/.+\.(ref|log)")


class BehindLink(InputError):
    """A link stands where a folder on the way to a repository should be."""


def split_worktree(path: str) -> tuple[str, str]:
    """Splits `worktrees/NAME/` from the start of a path, if it has that."""
    found = _WORKTREE.match(path)
    return (found[0], path[found.end() :]) if found else ("", path)


def is_binary_table(path: str) -> bool:
    """Whether it is one of git's own binary files, which a replacement would break."""
    return bool(_BINARY.fullmatch(split_worktree(path)[1]))


def private_place(path: str, on_host: OnHost) -> Path:
    """Returns the place of a path's private copy. Refuses a path that is reached through a link."""
    parts = PurePosixPath(path).parts
    if parts[:1] != ("/",) or len(parts) < 2 or ".." in parts or "\0" in path:
        raise InputError(f"the trace names {path!r} as a git folder. Record the run again.")
    host = on_host(path)
    # The names that both paths end in are the trace's or the agent's. Those before them are ours.
    for name, place in zip(reversed(parts), (host, *host.parents), strict=False):
        if place.name != name:
            break
        if place.is_symlink():
            raise BehindLink(
                f"the repository at {path} lies behind a link, {name}, which is not followed. "
                "Record the run again."
            )
    return host


def entries(folder: Path, skip: re.Pattern[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Every regular file, folder and link below a folder, with its relative path."""
    waiting = [""] if folder.is_dir() and not folder.is_symlink() else []
    while waiting:
        prefix = waiting.pop()
        try:
            with os.scandir(folder / prefix) as listing:
                names = sorted(entry.name for entry in listing)
        except FileNotFoundError:
            continue
        for path in (prefix + name for name in names if not skip.fullmatch(prefix + name)):
            try:
                status = os.lstat(f"{folder}/{path}")
            except FileNotFoundError:  # another git was at work
                continue
            if stat.S_ISDIR(status.st_mode):
                waiting.append(f"{path}/")
            if stat.S_IFMT(status.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
                yield path, status


def read(folder: Path) -> dict[str, GitFile]:
    files: dict[str, GitFile] = {}
    total = 0
    for path, status in entries(folder, _STORES):
        total += status.st_size if stat.S_ISREG(status.st_mode) else 0
        if total > MOST_BYTES or len(files) >= MOST_FILES:
            raise PastLimit(
                f"{folder} holds more than {megabytes(MOST_BYTES)} or {MOST_FILES:,} files beside "
                "its objects. Run `git gc` there, or move what is not git's out of it."
            )
        file = GitFile(path=path, mode=status.st_mode & 0o777, modified_ns=status.st_mtime_ns)
        try:
            if stat.S_ISDIR(status.st_mode):
                files[path] = file.model_copy(update={"type": "folder"})
            elif stat.S_ISLNK(status.st_mode):
                target = Body(os.fsencode(os.readlink(folder / path)))
                files[path] = file.model_copy(update={"type": "link", "body": target})
            else:
                with open(folder / path, "rb", opener=_not_through_a_link) as opened:
                    files[path] = file.model_copy(update={"body": Body(opened.read())})
        except FileNotFoundError:
            continue
    return files


def _not_through_a_link(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def write(folder: Path, files: Iterable[GitFile]) -> None:
    """Adds files to a folder. It replaces nothing, and makes the links last."""
    folder.mkdir(parents=True, exist_ok=True)
    known = {folder}
    ordered = sorted(files, key=lambda file: file.type == "link")
    for file in ordered:
        parts = PurePosixPath(file.path).parts
        if not parts or parts[0].startswith("/") or ".." in parts:
            raise ValueError(f"{file.path!r} is outside the git folder")
        place = folder
        for name in parts if file.type == "folder" else parts[:-1]:
            place /= name
            if place not in known and (place.is_symlink() or not place.is_dir()):
                place.mkdir()
            known.add(place)
        if file.type == "link":
            os.symlink(file.body.read(), folder / file.path)
        elif file.type == "file":
            with open(folder / file.path, "xb", opener=_not_through_a_link) as opened:
                opened.write(file.body.read())
                os.fchmod(opened.fileno(), file.mode & 0o777)
    for file in (file for file in ordered if file.modified_ns):
        os.utime(folder / file.path, ns=(file.modified_ns,) * 2, follow_symlinks=False)


def content(files: dict[str, GitFile], path: str) -> bytes:
    """Returns a regular file's content, or b"" for any other path."""
    file = files.get(path)
    return file.body.read() if file and file.type == "file" else b""
