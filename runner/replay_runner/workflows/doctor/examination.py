"""Looks at what a run needs, in the order in which it needs it."""

import contextlib
import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from replay_runner.base.config import Config, Project
from replay_runner.base.errors import ReplayError
from replay_runner.base.locations import FILE_NAME, find_root, store_path
from replay_runner.sandbox import backends
from replay_runner.sandbox.docker import DockerBackend
from replay_runner.sandbox.engine import explained
from replay_runner.sandbox.local import LocalBackend
from replay_runner.sandbox.remote.backend import RemoteBackend
from replay_runner.trace.store import Store
from replay_runner.views.text import count
from replay_runner.workflows.doctor import proof
from replay_runner.workflows.doctor.proof import Check

_OLDEST_KERNEL = (5, 9)
_LEAST_FREE = 100 << 20
_SECCOMP_ACTIONS = Path("/proc/sys/kernel/seccomp/actions_avail")
_USER_NAMESPACES = Path("/proc/sys/user/max_user_namespaces")


def examine(backend_name: str | None) -> Iterator[Check]:
    """Yields the checks for the backend that a run here would use."""
    root, config = find_root(), Config()
    try:
        config = Project.find().config
        has_file = (root / FILE_NAME).exists()
        yield Check("settings", "ok", str(root / FILE_NAME) if has_file else "the defaults")
    except ReplayError as error:
        yield Check("settings", "failed", str(error))
    yield _store(store_path(root))

    owed = ["engine", "kernel", "sandbox", *proof.CLAIMS]
    try:
        for check in _sandbox(config, backend_name or config.sandbox.backend):
            owed.remove(check.name)
            yield check
    except (ReplayError, OSError) as error:
        yield Check(owed[0], "failed", str(error))
        yield from (Check(name, "skipped", f"the {owed[0]} check failed") for name in owed[1:])


def _sandbox(config: Config, name: str) -> Iterator[Check]:
    wanted = [config.sandbox.image, *(tool.image for tool in config.tools.containers)]
    backend = backends.choose(
        name, needs_image=bool(wanted[0]), needs_containers=bool(config.tools.containers)
    )
    try:
        for reference in filter(None, wanted):
            backend.find_image(reference)
        if isinstance(backend, DockerBackend):
            with explained("describe itself"):
                info, product = backend.api.info(), "Podman" if backend.is_podman else "Docker"
            sharing = "this machine's files"
            if isinstance(backend, RemoteBackend):
                sharing = f"no files, so agents need an image. The trial said: {backend.reason}"
            yield Check(
                "engine", "ok", f"{product} {info['ServerVersion']}, which shares {sharing}"
            )
            yield _kernel(info["KernelVersion"], is_ours=not backend.bridge, is_local=False)
        else:
            assert isinstance(backend, LocalBackend)
            passed_over = (
                backend.why_not_docker and f". The engine failed: {backend.why_not_docker}"
            )
            yield Check("engine", "ok", f"none: the local backend runs on bubblewrap{passed_over}")
            yield _kernel(os.uname().release, is_ours=True, is_local=True)
        image = backends.image_with_python(backend)
    finally:
        backend.stop()
    claims = proof.prove(backend.name, image)
    yield Check("sandbox", "ok", f"recorded and replayed a probe on the {backend.name} backend")
    yield from claims


def _kernel(release: str, *, is_ours: bool, is_local: bool) -> Check:
    """Checks the kernel. What cannot be read here, the sandbox's start shows."""
    problems, features = [], [f"Linux {release}"]
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST_KERNEL:
        problems.append(f"Linux {release} is too old. Use 5.9 or later")
    with contextlib.suppress(OSError):
        if is_ours and "user_notif" in _SECCOMP_ACTIONS.read_text():
            features.append("seccomp notifications")
        elif is_ours:
            problems.append("it has no seccomp notifications. Use a kernel with SECCOMP_FILTER")
    with contextlib.suppress(OSError):
        if is_local and int(_USER_NAMESPACES.read_text()):
            features.append("user namespaces")
        elif is_local:
            problems.append(f"user namespaces are off. Raise {_USER_NAMESPACES}, or use Docker")
    return Check.of("kernel", problems, ", ".join(features))


def _store(root: Path) -> Check:
    """Checks the store. A missing store is not made: the folder that would hold it is tried."""
    folder = next(path for path in (root / "traces", root, *root.parents) if os.path.exists(path))
    try:
        traces = Store(root).summaries()
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".doctor-") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            os.link(file.name, f"{file.name}.link")
            os.unlink(f"{file.name}.link")
        free = shutil.disk_usage(folder).free
    except ReplayError as error:
        return Check("store", "failed", str(error))
    except OSError as error:
        return Check(
            "store",
            "failed",
            f"cannot write, lock and link files in {folder}: {error.strerror}. "
            "Set REPLAY_STORE to a folder of yours on a local disk.",
        )
    problems = []
    if free < _LEAST_FREE:
        problems.append(f"only {free >> 20} MB are free at {root}. Free some, as with `replay gc`")
    if broken := [trace.id for trace in traces if trace.problem]:
        problems.append(
            f"{count(len(broken), 'trace')} cannot be opened. See `replay verify {broken[0]}`"
        )
    return Check.of(
        "store", problems, f"{root}: {count(len(traces), 'trace')}, {free >> 20} MB free"
    )
