"""Decides what of the host an agent gets to see."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from replay_mocks.matching import haystack
from replay_runner.config import Project
from replay_runner.errors import InputError
from replay_runner.sandbox import runtime
from replay_runner.sandbox.layout import SYSTEM_FOLDERS, Layout, Mount
from replay_runner.session.environment import BYTECODE
from replay_runner.trace.events import Run
from replay_runner.workspace.tree import Tree

_MOST_SEARCHED = 512 << 20
_RESERVED = ("/proc", "/sys", "/dev", "/.sandbox")
_NOT_FOUND = re.compile(
    r"no such file|ENOENT|not found|not exist|can.?(?:no)?t (?:find|open)", re.I
)
_CREDENTIAL_FILES = (
    ("Unable to locate credentials", "~/.aws"),
    ("ProfileNotFound", "~/.aws"),
    ("DefaultCredentialsError", "~/.config/gcloud"),
    ("Invalid kube-config", "~/.kube"),
)


def configured(project: Project) -> list[Path]:
    paths = []
    for entry in project.config.sandbox.mounts:
        path = Path(os.path.normpath(project.root / os.path.expanduser(entry)))
        if not path.exists():
            raise InputError(
                f"replay.toml mounts {entry!r}, but {path} does not exist. "
                "Correct or remove it under [sandbox]."
            )
        if project.root.is_relative_to(path) or any(map(path.is_relative_to, _RESERVED)):
            raise InputError(
                f"replay.toml mounts {entry!r}, which would cover a part of the sandbox itself. "
                "Mount the folders that the agent needs from it."
            )
        paths.append(path)
    return paths


def workspace_tree(project: Project, store: Path) -> Tree:
    root = project.root
    is_system = any(
        Path(folder).is_relative_to(root) for folder in (*SYSTEM_FOLDERS, "/tmp", "/etc")
    )
    if is_system or (root == Path.home() and (root / ".ssh").exists()):
        raise InputError(
            f"the workspace would be {root}, and all of it would be snapshotted and shown to the "
            "agent. Run this from your project's own folder."
        )
    inside = (path for path in (*configured(project), store) if path.is_relative_to(root))
    return Tree(root, project.config.sandbox.exclude, {str(p.relative_to(root)) for p in inside})


def needed(
    project: Project,
    tree: Tree,
    command: Sequence[str],
    variables: Mapping[str, str],
    *,
    in_image: bool,
) -> list[Path]:
    """The host paths to mount for a command that starts today. `tree` must have been surveyed."""
    inside = [(project.root / path).resolve() for path in tree.runtime]
    found = [] if in_image else runtime.find(command, variables, project.root, inside)
    return [*inside, *configured(project), *found]


def read_only(sources: Mapping[Path, Path], store: Path) -> list[Mount]:
    """The store is covered wherever it would show, since a trace holds its run's seed."""
    mounts = []
    for target, source in sources.items():
        mounts.append(Mount(str(target), str(source.resolve())))
        if store.is_relative_to(source.resolve()):
            mounts.append(Mount(str(target / store.relative_to(source.resolve()))))
    return mounts


def for_replay(
    project: Project, workspace: Path, needed: Iterable[Path], store: Path, *, in_image: bool
) -> list[Mount]:
    """What the recording had, where this machine has it too, and what replay.toml adds."""
    sources = {}
    for path in needed:
        # The project may have moved since; the agent still finds everything in its old place.
        moved = (
            project.root / path.relative_to(workspace) if path.is_relative_to(workspace) else path
        )
        source = moved if moved.exists() else path
        if source.exists() and not runtime.is_too_wide(source.resolve()):
            sources[path] = source
    for path in configured(project):
        is_inside = path.is_relative_to(project.root)
        sources[workspace / path.relative_to(project.root) if is_inside else path] = path
    if not in_image:
        # A virtual environment that was made anew may stand on another interpreter.
        for source in [s for s in sources.values() if (s / "pyvenv.cfg").exists()]:
            sources = {p: p for p in runtime.beneath(source, project.root)} | sources
    declared = set(configured(project))
    doors = (door for pair in sources.items() if pair[1] in declared for door in _doors(*pair))
    return [*read_only(sources, store), *(Mount(door, os.devnull) for door in doors)]


def _doors(target: Path, source: Path) -> Iterator[str]:
    """A named pipe or a socket leads to a process on the host, also on a read-only mount."""
    if source.is_fifo() or source.is_socket():
        yield str(target)
    for folder, _, names in os.walk(source):
        for path in (Path(folder, name) for name in names):
            if not path.is_symlink() and (path.is_fifo() or path.is_socket()):
                yield str(target / path.relative_to(source))


def holding(folders: Iterable[Path], values: Collection[str]) -> set[str]:
    """The values that occur in mounted files, which no trace holds. Past a size, all are taken to."""
    finders = {value: haystack.finder(value, is_time=":" in value) for value in values}
    budget, found = _MOST_SEARCHED, set()
    for path in (p for folder in folders for p in (folder, *folder.rglob("*"))) if values else ():
        with contextlib.suppress(OSError):
            if path.is_file():
                if (budget := budget - path.stat().st_size) < 0:
                    return set(values)
                data = path.read_bytes().lower()
                found |= {value for value, is_in in finders.items() if is_in(data)}
    return found


def python_sites(shown: Sequence[Mount], run: Run) -> list[Path]:
    def on_host(path: str) -> str:
        place = Path(os.path.normpath(Path(run.cwd, path)))
        mount = next((m for m in shown if m.source and place.is_relative_to(m.target)), None)
        return str(Path(mount.source, place.relative_to(mount.target)) if mount else place)

    program = on_host(run.command[0]) if "/" in run.command[0] else run.command[0]
    search_path = ":".join(map(on_host, run.environment.get("PATH", "").split(":")))
    return runtime.python_sites([program], {"PATH": search_path})


def bytecode(libraries: Iterable[str], *, writable: bool) -> list[Mount]:
    """Recordings fill this cache, and replays only read it. The agent's own code stays out."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    mounts = [Mount(BYTECODE, writable=True)]
    for library in ("/usr", *libraries):
        cache = (
            base / "replay-runner/bytecode" / hashlib.sha256(os.fsencode(library)).hexdigest()[:16]
        )
        with contextlib.suppress(OSError):  # without the cache, a run is only slower
            if writable and any(Path(library).glob("lib/python3*")):
                cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            if cache.is_dir():
                mounts.append(Mount(BYTECODE + library, str(cache), writable))
    return mounts


def hint(stderr: bytes, layout: Layout) -> str:
    """Says which setting would have given a failed agent the file that it wanted."""
    text = os.fsdecode(stderr)
    wanted = [os.path.expanduser(path) for sign, path in _CREDENTIAL_FILES if sign in text]
    for line in filter(_NOT_FOUND.search, text.splitlines()):
        wanted += re.findall(r"(?<![\w.:/])/[^\s'\"`:,()]+", line)
    visible = [m.target for m in layout.mounts if m.source] + list(SYSTEM_FOLDERS)
    for path in wanted:
        if os.path.exists(path) and not any(map(Path(path).is_relative_to, visible)):
            short = re.sub(f"^{re.escape(str(Path.home()))}/", "~/", path)
            return (
                f"the agent cannot see {short}, which is outside the sandbox. To mount it read-only, "
                f"put `mounts = [{json.dumps(short)}]` under [sandbox] in replay.toml."
            )
    if "not a git repository" in text:
        return (
            'a replay has no .git. To show it read-only, put `mounts = [".git"]` under [sandbox].'
        )
    if "Read-only file system" in text:
        return "in the sandbox, an agent can write only to its workspace, its home folder and /tmp."
    return ""
