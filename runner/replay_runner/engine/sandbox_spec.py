"""What surrounds a replayed agent. Traces that were recorded in the same way share it."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from replay_runner.base.config import Project
from replay_runner.base.errors import MachineError
from replay_runner.engine import mounts, trust
from replay_runner.sandbox import backends, runtime
from replay_runner.sandbox.backend import Backend
from replay_runner.sandbox.git import restore as git
from replay_runner.sandbox.layout import (
    HOSTNAME,
    SHARED_MEMORY,
    SYSTEM_FOLDERS,
    Layout,
    Mount,
    is_provided,
)
from replay_runner.sandbox.workspace import pins
from replay_runner.sandbox.workspace.seen import Seen, is_within
from replay_runner.trace.events import Limits, Pin, Run
from replay_runner.trace.reader import Trace

_ALWAYS_PRIVATE = ("/tmp", "/var", "/etc", "/run", "/opt", "/home", SHARED_MEMORY)
_ACCOUNTS = ("/etc/passwd", "/etc/group")


@dataclass(frozen=True)
class Needs:
    """What a trace asks of its sandbox. Traces with equal needs get the same setting."""

    workspace: str
    cwd: str
    program: tuple[str, ...]
    home: str
    search_path: str
    hostname: str
    runtime: tuple[str, ...]
    pins: tuple[Pin, ...]
    image_digest: str
    limits: Limits
    tops: frozenset[str]
    """The folders at the top of the file system in which the run used something."""
    links: frozenset[tuple[str, str]]
    """Those that the trace holds because they were followed, each with where it led."""
    written: frozenset[str]
    accounts: tuple[str, str]
    git_objects: tuple[Mount, ...]
    has_own_sandbox: bool
    is_from_bundle: bool
    """A bundle may not choose a file of this machine's to be shown."""

    @classmethod
    def of(cls, recording: Trace, seen: Seen, project_root: Path) -> "Needs":
        run = recording.run
        used = [item for item in recording.snapshot if item.on_use]
        small = (item for item in used if item.type == "link" or item.path in _ACCOUNTS)
        texts = [(item, os.fsdecode(data)) for item, data in recording.objects.contents(small)]
        accounts = {item.path: text for item, text in texts if item.type == "file"}
        outside = (item.path for item in used if item.is_outside and item.type != "link")
        folders = (path for path, status in seen.statuses.items() if status.is_folder)
        places = (*(os.path.dirname(path) for path in outside), *folders)
        return cls(
            run.workspace, run.cwd, run.command[:1], run.environment.get("HOME", "/home/agent"),
            run.environment.get("PATH", ""), run.hostname or HOSTNAME, run.runtime, run.pins,
            run.image_digest, run.limits, frozenset(map(_top, places)),
            frozenset(
                (os.path.join(run.workspace, item.path), text)
                for item, text in texts
                if item.type == "link"
            ),
            frozenset(seen.written),
            (accounts.get(_ACCOUNTS[0], ""), accounts.get(_ACCOUNTS[1], "")),
            tuple(
                Mount(git.mount_target(repository, number), str(folder))
                for repository in run.repositories
                for number, folder in enumerate(git.object_folders(repository, project_root))
            ),
            bool(recording.facts("own sandbox")), trust.is_from_bundle(recording),
        )  # fmt: skip


def _top(path: str) -> str:
    return "/" + path.lstrip("/").partition("/")[0]


def private_in_image(folders: Sequence[str]) -> tuple[Mount, ...]:
    """Returns the writable mounts of these and the scratch folders. Their parents are the image's."""
    wanted = "/tmp", "/var/tmp", SHARED_MEMORY, *folders
    outermost = runtime.outermost(Path(folder) for folder in wanted if folder != "/")
    return tuple(Mount(str(folder), str(folder), writable=True) for folder in outermost)


def private_folders(needs: Needs, *, in_image: bool) -> tuple[Mount, ...]:
    """Returns the writable mounts, each with its path in the private copy as its source."""
    own = os.path.normpath(f"/{needs.home.lstrip('/')}"), needs.workspace
    if in_image:
        return private_in_image(own)
    tops = {*_ALWAYS_PRIVATE, *map(_top, own), *needs.tops}
    places = {top: top for top in tops if top != "/" and not is_provided(top)}
    for path, target in needs.links:  # as /home is on some systems
        real = os.path.normpath(os.path.join("/", target))
        if path == _top(path) and _top(real) in places and not is_provided(path):
            places[path] = real
    return tuple(Mount(top, place, writable=True) for top, place in sorted(places.items()))


def _source_of(path: str, shown: Sequence[Mount]) -> str:
    """Returns the host's file that a replay finds at this path, or ""."""
    for mount in sorted(shown, key=lambda mount: -len(mount.target)):
        if is_within(path, mount.target):
            return mount.source and mount.source + path[len(mount.target) :]
    return path if _is_systems(path) else ""


def _is_systems(path: str) -> bool:
    return any(is_within(path, folder) for folder in SYSTEM_FOLDERS)


def _stand_ins(needs: Needs, shown: Sequence[Mount]) -> Iterator[Mount]:
    """Yields a mount for each program whose recorded version is gone: what its name leads to now."""
    for pin in needs.pins:
        is_gone = not os.path.isfile(_source_of(pin.path, shown))
        if is_gone and os.path.isfile(pin.called) and not is_provided(pin.path):
            yield Mount(pin.path, os.path.realpath(pin.called))


def _pins_now(needs: Needs, shown: Sequence[Mount]) -> Iterator[Pin]:
    for pin in needs.pins:
        # The system's links are mounted as they are today.
        called = os.path.normpath(pin.called)
        source = called if _is_systems(called) else _source_of(os.path.normpath(pin.path), shown)
        yield pins.as_it_is_now(pin, source)


def _has_moved(link: str, target: str, shown: Sequence[Mount]) -> bool:
    """Whether a link in a mounted folder leads elsewhere now, though its old target is still there."""
    source = _source_of(link, shown)
    old_place = os.path.join(os.path.dirname(source), target)
    is_same = os.path.islink(source) and os.readlink(source) == target
    return bool(source) and not is_same and os.path.exists(old_place)


def _choose_backend(name: str, needs: Needs, reference: str, project: Project) -> Backend:
    has_containers = bool(project.config.tools.containers)
    if name == "auto" and needs.has_own_sandbox and not (reference or has_containers):
        with contextlib.suppress(MachineError):  # Docker's profile forbids a nested sandbox
            return backends.choose("local", needs_image=False)
    return backends.choose(name, needs_image=bool(reference), needs_containers=has_containers)


@dataclass(frozen=True)
class SandboxSpec:
    backend_name: str
    image_digest: str
    limits: Limits
    workspace: str
    home: str
    hostname: str
    accounts: tuple[str, str]
    allows_nesting: bool
    private: tuple[Mount, ...]
    shown: tuple[Mount, ...]
    """The runtime, git's objects, and what replay.toml mounts."""
    copies: tuple[tuple[str, str], ...]
    """The target and source of what is copied from mounted folders in which the run wrote."""

    def layout_on(self, run_folder: Path, copy: Path) -> Layout:
        private = (replace(mount, source=f"{copy}{mount.source}") for mount in self.private)
        return Layout(
            run_folder, self.home, (*private, *self.shown), self.limits.memory_mb,
            self.limits.processes, self.image_digest, self.hostname, self.accounts,
            self.allows_nesting,
        )  # fmt: skip


@dataclass(frozen=True)
class Found:
    """A setting, and what it holds of the programs that a trace names."""

    sandbox_spec: SandboxSpec
    packages: dict[str, str]
    pins: tuple[Pin, ...]


def find(
    project: Project,
    store: Path,
    run: Run,
    needs: Needs,
    backend_name: str | None,
    *,
    is_current: bool,
) -> Found:
    settings = project.config.sandbox
    reference = (is_current and settings.image) or run.image_digest
    backend = _choose_backend(backend_name or settings.backend, needs, reference, project)
    try:
        digest = backend.find_image(reference).digest if reference else ""
    finally:
        backend.stop()
    whole = mounts.for_replay(
        project, Path(run.workspace), map(Path, run.runtime), store, in_image=bool(digest),
        links=frozenset(path for path, _ in needs.links),
    )  # fmt: skip
    stand_ins = [] if digest or needs.is_from_bundle else list(_stand_ins(needs, whole))
    moved = {link for link, target in needs.links if _has_moved(link, target, whole)}
    own = {*needs.written, *moved, *(mount.target for mount in stand_ins)}
    shown, copies = [], []
    for mount in whole:
        inside = {path for path in own if path.startswith(f"{mount.target}/")}
        parts, copied = mounts.around(mount, inside) if inside and mount.source else ([mount], [])
        shown += parts
        copies += copied
    # The recorded limits hold, unless replay.toml sets others now.
    given = settings.model_fields_set & Limits.model_fields.keys()
    sandbox_spec = SandboxSpec(
        backend.name, digest,
        run.limits.model_copy(update={name: getattr(settings, name) for name in given}),
        run.workspace, needs.home, needs.hostname, needs.accounts, needs.has_own_sandbox,
        private_folders(needs, in_image=bool(digest)), (*shown, *stand_ins, *needs.git_objects),
        tuple(copies),
    )  # fmt: skip
    sites = [] if digest else mounts.python_sites(whole, run)
    now = needs.pins if digest else tuple(_pins_now(needs, [*whole, *stand_ins]))
    return Found(sandbox_spec, runtime.packages(sites, project.root), now)
