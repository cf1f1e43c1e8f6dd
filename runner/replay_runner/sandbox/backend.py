"""What a backend must do: start the init in a sandbox that has no network, and end it."""

import contextlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from replay_runner.base.errors import InputError, MachineError
from replay_runner.sandbox.layout import Layout

if TYPE_CHECKING:
    from replay_runner.sandbox.remote.bridge import Bridge


@dataclass(frozen=True)
class Image:
    digest: str
    environment: dict[str, str] = field(default_factory=dict)


class Backend(Protocol):
    """Runs one sandbox. Its methods block."""

    name: str
    sandbox_id: str
    """What its containers are labelled with."""
    has_strays: bool
    """Whether the engine may hold containers of ours that will not go by themselves."""

    @property
    def bridge(self) -> "Bridge | None":
        """The way to a sandbox that shares no files or sockets with us. It has its own proxy."""

    def find_image(self, reference: str) -> Image: ...

    def start(self, layout: Layout) -> None: ...

    def failure(self) -> str | None:
        """Why the sandbox has ended, or None while it runs."""

    def stop(self) -> None:
        """Leaves no process or container. Safe to call at any time, and twice."""


def choose(name: str, *, needs_image: bool, needs_containers: bool = False) -> Backend:
    if name == "local" and needs_containers:
        raise InputError(
            "replay.toml declares tool containers, which the local backend cannot run. "
            "Use `--backend docker`."
        )
    needs_image = needs_image or needs_containers
    from replay_runner.sandbox.local import LocalBackend

    if name == "local":
        if needs_image:
            raise InputError(
                "this agent runs in an image, which the local backend cannot do. "
                "Use `--backend docker`, or remove `image` from [sandbox] and record again."
            )
        return LocalBackend()

    from replay_runner.sandbox.docker import DockerBackend
    from replay_runner.sandbox.sharing import is_shared

    try:
        engine = DockerBackend(may_fall_back=not needs_image)
    except MachineError as no_engine:
        if name == "docker" or needs_image:
            raise
        try:
            return LocalBackend()
        except MachineError as no_local:
            raise MachineError(
                f"no sandbox is available.\n  docker: {no_engine}\n  local: {no_local}"
            ) from None
    if is_shared(engine):
        return engine
    engine.stop()
    if name == "auto" and not needs_image:  # this engine cannot run the host's interpreter
        with contextlib.suppress(MachineError):
            return LocalBackend()

    from replay_runner.sandbox.remote.backend import RemoteBackend

    return RemoteBackend()


def image_with_python(backend: Backend) -> str:
    """Returns an image for our own small agents, or "" where the backend can run this interpreter."""
    if not backend.bridge:
        return ""
    from replay_runner.sandbox.docker import DockerBackend
    from replay_runner.sandbox.remote.image import proxy_image

    assert isinstance(backend, DockerBackend)
    return proxy_image(backend)
