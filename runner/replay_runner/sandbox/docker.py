"""The Docker backend."""

import contextlib
import functools
import hashlib
import io
import os
import re
import select
import socket
import struct
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from typing import Any

import docker
import docker.errors
import docker.types

from replay_runner.base.errors import InputError, MachineError
from replay_runner.base.folders import listen_at
from replay_runner.sandbox.backend import Bridge, Image
from replay_runner.sandbox.engine import FAILURES, connect, explained, retried
from replay_runner.sandbox.layout import HOSTNAME, INIT, Layout, Mount, system_links

_RUNNER_LABEL, _SANDBOX_LABEL = "replay-runner", "replay-runner.sandbox"
_EMPTY_IMAGE = "replay-runner-empty"
# The init enforces the limits and can say which was passed; the engine's are a backstop.
_LIMIT_HEADROOM = 1.25
_TRIAL_TIMEOUT = 60
_CREDENTIALS = struct.Struct("iII")
_found_apart: dict[str, str] = {}
"""Why a trial sandbox failed, by the mark that it would have earned."""


def _host_mount_points() -> list[Path]:
    try:
        lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    except FileNotFoundError:
        return []
    spelled = (line.split()[4] for line in lines)
    plain = (re.sub(rb"\\(\d{3})", lambda found: bytes([int(found[1], 8)]), s) for s in spelled)
    return [Path(os.fsdecode(path)) for path in dict.fromkeys(plain)]


def _with_nested(mounts: list[Mount]) -> list[Mount]:
    """Adds the mounts inside read-only folders, which before Docker 25 stay writable unless named."""
    nested, points = [], _host_mount_points()
    for mount in (m for m in mounts if m.source and not m.writable):
        for point in (p for p in points if Path(mount.source) in p.parents and os.path.exists(p)):
            target = Path(mount.target, point.relative_to(mount.source))
            if [m for m in mounts if target.is_relative_to(m.target)][-1] is mount:
                nested.append(Mount(str(target), str(point)))
    return sorted([*mounts, *nested], key=lambda mount: Path(mount.target).parts)


class DockerBackend:
    name = "docker"
    bridge: Bridge | None = None
    has_strays = False
    _hostname = HOSTNAME

    def __init__(self, *, may_fall_back: bool = True) -> None:
        self.api = connect(", or use `--backend local`" if may_fall_back else "")
        self.user = os.getuid(), os.getgid()
        self.container, self.sandbox_id = "", os.urandom(8).hex()
        self.labels = {_RUNNER_LABEL: str(os.getpid()), _SANDBOX_LABEL: self.sandbox_id}

    @functools.cached_property
    def mark_of_sharing(self) -> str:
        """An image name that stands for this user, with this view of this machine's files."""
        view = [self.api.base_url, os.uname().nodename, os.getuid(), tempfile.gettempdir()]
        with contextlib.suppress(OSError):
            view += [os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "user")]
            view.append(Path("/etc/machine-id").read_text())
        return f"{_EMPTY_IMAGE}:shared-{hashlib.sha256(repr(view).encode()).hexdigest()[:12]}"

    @functools.cached_property
    def is_podman(self) -> bool:
        return any("Podman" in part["Name"] for part in self.api.version().get("Components", ()))

    def find_image(self, reference: str) -> Image:
        with explained(f"look up the image {reference}"):
            try:
                found = self._inspect(reference)
            except docker.errors.NotFound:
                raise InputError(
                    f"the engine has no image {reference}. Build, pull or load it first."
                ) from None
        variables = (found.get("Config") or {}).get("Env") or []
        return Image(found["Id"], dict(entry.partition("=")[::2] for entry in variables))

    @retried
    def _inspect(self, reference: str) -> Any:
        return self.api.inspect_image(reference)  # type: ignore[no-untyped-call]

    def has_image(self, reference: str) -> bool:
        try:
            return bool(self._inspect(reference))
        except docker.errors.NotFound:
            return False

    @retried
    def empty_image(self) -> str:
        """An image with nothing but the host's top-level links, such as /bin to usr/bin."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for path, target in system_links().items():
                link = tarfile.TarInfo(path.lstrip("/"))
                link.type, link.linkname = tarfile.SYMTYPE, target
                tar.addfile(link)
        tag = hashlib.sha256(archive.getvalue()).hexdigest()[:12]
        if not self.has_image(f"{_EMPTY_IMAGE}:{tag}"):
            self.api.import_image_from_data(archive.getvalue(), repository=_EMPTY_IMAGE, tag=tag)
        return f"{_EMPTY_IMAGE}:{tag}"

    def on_engine(self, source: Path) -> str:
        """The path by which the engine can mount a host file read-only."""
        return str(source.resolve())

    def _mounts(self, layout: Layout) -> list[Mount]:
        return _with_nested(layout.all_mounts())

    def _confined(self, **more: Any) -> docker.types.HostConfig:
        """Returns the settings of a container with no network and no privileges."""
        return self.api.create_host_config(
            network_mode="none",
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            read_only=True,
            ipc_mode="private",
            # The container goes when its first process does, also if the runner was killed.
            auto_remove=True,
            log_config=docker.types.LogConfig(type="none"),
            **more,
        )

    def start(self, layout: Layout) -> None:
        self._hostname = layout.hostname
        mounts, memory = self._mounts(layout), int(layout.memory_mb * _LIMIT_HEADROOM) << 20
        with explained("start the sandbox"):
            # Podman takes no owner by number, and would fill a tmpfs with the files that it is to hide.
            own = "U,notmpcopyup" if self.is_podman else "uid={},gid={}".format(*self.user)
            scratch = f"rw,exec,size={layout.memory_mb}m,mode=1777,{own}"
            cover = f"ro,{own}"  # it takes the mode of the folder beneath, which may be private
            settings = self._confined(
                init=False,
                mem_limit=memory,
                memswap_limit=memory,
                pids_limit=int(layout.processes * _LIMIT_HEADROOM) + 8,
                sysctls={"net.ipv4.ip_unprivileged_port_start": "0"},
                tmpfs={m.target: scratch if m.writable else cover for m in mounts if not m.source},
                mounts=[
                    docker.types.Mount(m.target, m.source, type="bind", read_only=not m.writable)
                    for m in mounts
                    if m.source
                ],
            )
            settings["Init"] = False  # the SDK leaves a false value to the engine's default
            image = layout.image or self.empty_image()
            self.container = f"replay-{self.sandbox_id}"
            try:
                self.create(self.container, image, settings, entrypoint=[INIT], command=[])
            except docker.errors.APIError:
                self._doubt_sharing()
                raise
            self.api.start(self.container)
            self.has_strays = False

    @retried
    def create(
        self, name: str, image: str, settings: docker.types.HostConfig, **options: Any
    ) -> None:
        self.has_strays = True  # until it has started
        try:
            self.api.create_container(
                image,
                name=name,
                working_dir="/",
                user="{}:{}".format(*self.user),
                hostname=self._hostname,
                labels=self.labels,
                healthcheck={"test": ["NONE"]},
                host_config=settings,
                use_config_proxy=False,
                **options,
            )
        except docker.errors.APIError as error:
            if error.status_code != 409:  # an earlier attempt made it after all
                raise

    def failure(self) -> str | None:
        try:
            if self.api.inspect_container(self.container)["State"]["Running"]:
                return None
        except docker.errors.NotFound:
            pass
        except FAILURES:
            return "the Docker engine no longer answers"
        return self._why_stopped()

    def _why_stopped(self) -> str:
        self._doubt_sharing()
        return "its container stopped. Try again, and if it stops again run `replay doctor`"

    def _doubt_sharing(self) -> None:
        """Removes the mark of sharing, so that the next command tries the engine afresh."""
        with contextlib.suppress(*FAILURES):
            if not self.bridge:
                self.api.remove_image(self.mark_of_sharing, noprune=True)

    def remove(self, container: str) -> None:
        # Errors mean that the container is gone or going, or that the engine is.
        with contextlib.suppress(*FAILURES):
            if container:
                with contextlib.suppress(docker.errors.APIError):
                    self.api.remove_container(container, force=True, v=True)
                self.api.wait(container, timeout=10, condition="removed")

    def remove_labelled(self, sandbox_id: str) -> bool:
        """Removes a sandbox's containers, newest first, so that a volume goes after those that use it."""
        with contextlib.suppress(*FAILURES):
            wanted = {"label": f"{_SANDBOX_LABEL}={sandbox_id}"}
            for container in self.api.containers(all=True, filters=wanted):
                self.remove(container["Id"])
            return not self.api.containers(all=True, filters=wanted)
        return False

    def stop(self) -> None:
        container, self.container = self.container, ""
        self.remove(container)
        self.has_strays = self.has_strays and not self.remove_labelled(self.sandbox_id)
        self.api.close()


def why_apart(engine: DockerBackend) -> str:
    """Says why the engine cannot use this process's files and sockets. Returns "" if it can.

    That is found by trying. A success is kept as a tag, since trying costs a sandbox's start.
    """
    if sys.platform != "linux":
        return "this machine does not run Linux"
    if engine.mark_of_sharing in _found_apart:
        return _found_apart[engine.mark_of_sharing]
    with explained("try a sandbox"):
        if engine.has_image(engine.mark_of_sharing):
            return ""
        image = engine.empty_image()
    if problem := _try_sandbox(image):
        _found_apart[engine.mark_of_sharing] = problem
        return problem
    with contextlib.suppress(*FAILURES):
        repository, _, tag = engine.mark_of_sharing.partition(":")
        engine.api.tag(image, repository, tag)
    return ""


def _try_sandbox(image: str) -> str:
    """Starts an init on this machine's files. Returns what went wrong, or "" if it reached us."""
    with tempfile.TemporaryDirectory(prefix="replay-") as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        (folder / "ca.pem").touch()
        layout = Layout(folder, "/home/agent", (), memory_mb=64, processes=8, image=image)
        layout.all_mounts()  # a broken installation is an error, and says nothing of the engine
        stack.enter_context(listen_at(folder / "proxy.sock", socket.SOCK_SEQPACKET))
        control = stack.enter_context(listen_at(folder / "control.sock", socket.SOCK_STREAM))
        trial = DockerBackend()
        stack.callback(trial.stop)
        try:
            trial.start(layout)
        except MachineError as refusal:
            return str(refusal).removesuffix(".")
        deadline = time.monotonic() + _TRIAL_TIMEOUT
        while not select.select([control], [], [], 0.1)[0]:
            if trial.failure() or time.monotonic() > deadline:
                return "the trial sandbox did not reach a socket on this machine"
        with control.accept()[0] as init:
            peer = init.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        # Where the engine maps users to others, the agent could not write to its workspace.
        if (user := _CREDENTIALS.unpack(peer)[1]) != os.getuid():
            return f"the engine runs user {os.getuid()} as user {user}"
        return ""
