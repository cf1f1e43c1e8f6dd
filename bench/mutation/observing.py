"""Runs an agent bare, and notes all that the world saw of it. Nothing here comes from the product."""

import contextlib
import gzip
import sqlite3
import stat
import subprocess
import time
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from bench.mutation.subjects import Subject
from bench.mutation.world import World
from tests.support.server import Seen, Server


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    text: str
    arrived: float
    changed_files: list[str]
    """The paths that the run had changed by then, each with its mode."""
    contents: dict[str, bytes]
    """What those of them held that are files."""


@dataclass(frozen=True)
class Run:
    requests: list[Request]
    stdout: str
    stderr: str
    status: int
    files: dict[str, str]
    """The mode and content of each path that the run made, changed or deleted."""
    given: str
    """The content of all files at the start, and the unedited sources."""
    started: float
    ended: float


class _Arrivals(list[Request]):
    """Takes the place of a server's list of requests, to note when each came, and after what."""

    def __init__(self, world: World) -> None:
        self._world, self._at_start = world, _stamps(world)

    def append(self, seen: Seen) -> None:
        arrived, stamps = time.monotonic(), _stamps(self._world)
        paths = sorted(p for p in stamps | self._at_start if stamps.get(p) != self._at_start.get(p))
        changed = [f"{path} {stamps[path][0] if path in stamps else 'deleted'}" for path in paths]
        contents = {}
        for path in paths:
            with contextlib.suppress(OSError):
                contents[path] = (self._world.folder / path).read_bytes()
        # The length follows from the body, and varies with the made-up values in it.
        headers = [f"{n}: {v}" for n, v in sorted(seen.headers.items()) if n != "content-length"]
        text = "\n".join([f"{seen.method} {seen.path}", *headers, _text(seen.body)])
        super().append(Request(seen.method, seen.path, text, arrived, changed, contents))


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _content(path: Path) -> str:
    """Archives and databases are unpacked, so that the made-up values in them can be masked."""
    data = path.read_bytes()
    with contextlib.suppress(zipfile.BadZipFile, gzip.BadGzipFile, EOFError, sqlite3.Error):
        if data.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                return "\n".join(
                    f"member {each.filename} {each.external_attr:o} {_text(archive.read(each))}"
                    for each in archive.infolist()
                )
        if data.startswith(b"\x1f\x8b"):
            return f"gzip {_text(gzip.decompress(data))}"
        if data.startswith(b"SQLite format 3"):
            with contextlib.closing(sqlite3.connect(path)) as database:
                return "\n".join(database.iterdump())
    return _text(data)


def _paths(world: World) -> dict[str, Path]:
    # Bytecode is the edited source once more, and nothing that the agent did.
    paths = [path for path in world.folder.rglob("*") if "__pycache__" not in path.parts]
    return {str(path.relative_to(world.folder)): path for path in paths}


def _stamps(world: World) -> dict[str, tuple[str, int]]:
    """Each path's mode and a file's time. It opens nothing, so it is safe while the agent runs."""
    stamps = {}
    for name, path in _paths(world).items():
        with contextlib.suppress(FileNotFoundError):
            found = path.lstat()
            written = 0 if stat.S_ISDIR(found.st_mode) else found.st_mtime_ns
            stamps[name] = stat.filemode(found.st_mode), written
    return stamps


def _files(world: World) -> dict[str, str]:
    def state(path: Path) -> str:
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            return f"link to {path.readlink()}"
        return f"{stat.filemode(mode)}\n{_content(path) if stat.S_ISREG(mode) else ''}"

    return {name: state(path) for name, path in _paths(world).items()}


def _with_lost_contents(request: Request, final: dict[str, str]) -> Request:
    """Adds to a request's changed files each text that the run then overwrote or removed."""
    texts = {path: _text(data) for path, data in request.contents.items() if b"\0" not in data}
    lost = [
        f"{path} held {text}" for path, text in texts.items() if text not in final.get(path, "")
    ]
    return replace(request, changed_files=[*request.changed_files, *lost])


def run_bare(subject: Subject, world: World, server: Server, seconds: float) -> Run:
    """Raises `subprocess.TimeoutExpired` if the agent has not ended after `seconds`."""
    subject.serve(server)
    server.requests = arrivals = _Arrivals(world)
    variables = world.project.env | {"PYTHONHASHSEED": "0"}  # botocore sends a set, in its order
    before, started = _files(world), time.time()
    done = subprocess.run(
        [*world.wrapper, "--cap-drop", "ALL", *subject.command],
        cwd=world.project.root, env=variables, timeout=seconds,
        stdin=subprocess.DEVNULL, capture_output=True,
    )  # fmt: skip
    ended, after = time.time(), _files(world)
    changed = {
        path: after.get(path, "deleted")
        for path in before.keys() | after.keys()
        if before.get(path) != after.get(path)
    }
    return Run(
        [_with_lost_contents(r, after) for r in sorted(arrivals, key=lambda r: r.arrived)],
        _text(done.stdout),
        _text(done.stderr),
        done.returncode,
        changed,
        "\n".join([*before.values(), *subject.sources.values()]),
        started,
        ended,
    )
