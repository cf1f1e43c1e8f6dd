"""Decides what of the host an agent gets to see."""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from replay_mocks.matching import value_index
from replay_runner.base.config import Project
from replay_runner.base.errors import InputError
from replay_runner.base.locations import SAVED_FOLDER, has_saved
from replay_runner.sandbox import runtime
from replay_runner.sandbox.git import locate
from replay_runner.sandbox.layout import SYSTEM_FOLDERS, Mount, is_provided
from replay_runner.sandbox.workspace.seen import parents
from replay_runner.sandbox.workspace.tree import Tree
from replay_runner.trace.events import Run

_MOST_SEARCHED = 512 << 20
_RESERVED = ("/proc", "/sys", "/dev", "/.sandbox")
_COPIED = 1 << 16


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


def workspace_tree(project: Project, store: Path, used: Collection[str] | None = None) -> Tree:
    """Returns the workspace's tree. With `used`, it has no other file that git ignores."""
    root = project.root
    is_system = any(
        Path(folder).is_relative_to(root) for folder in (*SYSTEM_FOLDERS, "/tmp", "/etc")
    )
    if is_system or (root == Path.home() and (root / ".ssh").exists()):
        raise InputError(
            f"the workspace would be {root}, and all of it would be stored in the "
            "trace. Run this from your project's own folder."
        )
    inside = (path for path in (*configured(project), store) if path.is_relative_to(root))
    opaque = {str(path.relative_to(root)) for path in inside}
    exclude = project.config.sandbox.exclude
    saved = {SAVED_FOLDER} if has_saved(root) else set()  # no trace is to hold all the others
    if used is None:
        return Tree(root, exclude, opaque | saved)
    return Tree(root, exclude, opaque, locate.ignored(root) | saved, used)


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
    """Returns read-only mounts, with the store covered in each, since a trace holds its run's seed."""
    mounts = []
    for target, source in sources.items():
        mounts.append(Mount(str(target), str(source.resolve())))
        if store.is_relative_to(source.resolve()):
            mounts.append(Mount(str(target / store.relative_to(source.resolve()))))
    return mounts


def for_replay(
    project: Project,
    workspace: Path,
    needed: Iterable[Path],
    store: Path,
    *,
    in_image: bool,
    links: frozenset[str] = frozenset(),
) -> list[Mount]:
    """What the recording had, where this machine has it too, and what replay.toml adds."""
    sources = {}
    for path in needed:
        # The project may have moved since; the agent still finds everything in its old place.
        moved = (
            project.root / path.relative_to(workspace) if path.is_relative_to(workspace) else path
        )
        source = moved if moved.exists() else path
        is_apart = in_image or not is_provided(str(path))
        if is_apart and source.exists() and not runtime.is_too_wide(source.resolve()):
            sources[path] = source
    for path in configured(project):
        is_inside = path.is_relative_to(project.root)
        sources[workspace / path.relative_to(project.root) if is_inside else path] = path
    if not in_image:
        # A virtual environment that was made anew may stand on another interpreter.
        for source in [s for s in sources.values() if (s / "pyvenv.cfg").exists()]:
            # A link on the way to it that the trace holds is the trace's to make.
            below = (p for p in runtime.beneath(source, project.root) if not is_provided(str(p)))
            sources = {
                p: p for p in below if links.isdisjoint([str(p), *parents(str(p))])
            } | sources
    declared = set(configured(project))
    doors = (door for pair in sources.items() if pair[1] in declared for door in _doors(*pair))
    return [*read_only(sources, store), *(Mount(door, os.devnull) for door in doors)]


def _doors(target: Path, source: Path) -> Iterator[str]:
    """Yields a mount's named pipes and sockets, which lead to the host's processes even if read-only."""
    if source.is_fifo() or source.is_socket():
        yield str(target)
    for folder, _, names in os.walk(source):
        for path in (Path(folder, name) for name in names):
            if not path.is_symlink() and (path.is_fifo() or path.is_socket()):
                yield str(target / path.relative_to(source))


def holding(folders: Iterable[Path], values: Collection[str]) -> set[str]:
    """The values that occur in mounted files, which no trace holds. Past a size, all are taken to."""
    finders = {value: value_index.finder(value, is_time=":" in value) for value in values}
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


def around(mount: Mount, private: Collection[str]) -> tuple[list[Mount], list[tuple[str, str]]]:
    """Splits a read-only mount, so that these paths in it can be private and writable.

    Returns the mounts of all else in it, and the target and source of each folder, link and
    small file that is to be copied in place of being mounted.
    """
    leading = {parent for path in private for parent in parents(path)}
    mounts, copies, waiting = [], [], [(mount.target, mount.source)]
    while waiting:
        target, source = waiting.pop()
        if target in private:
            continue
        if os.path.islink(source) or (os.path.isfile(source) and os.path.getsize(source) < _COPIED):
            copies.append((target, source))
        elif target in leading and os.path.isdir(source):
            copies.append((target, source))
            waiting += ((f"{target}/{name}", f"{source}/{name}") for name in os.listdir(source))
        elif os.path.isdir(source) or os.path.isfile(source):
            mounts.append(Mount(target, source))
    return mounts, copies
