"""Chooses a backend. Each is imported only if it is tried, since the Docker SDK is slow to load."""

import contextlib

from replay_runner.base.errors import InputError, MachineError
from replay_runner.sandbox.backend import Backend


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

    from replay_runner.sandbox.docker import DockerBackend, why_apart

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
    if not (reason := why_apart(engine)):
        return engine
    engine.stop()
    if name == "auto" and not needs_image:  # this engine cannot run the host's interpreter
        with contextlib.suppress(MachineError):
            return LocalBackend(why_not_docker=reason)

    from replay_runner.sandbox.remote.backend import RemoteBackend

    return RemoteBackend(reason)


def image_with_python(backend: Backend) -> str:
    """Returns an image for our own small agents, or "" where the backend can run this interpreter."""
    if not backend.bridge:
        return ""
    from replay_runner.sandbox.docker import DockerBackend
    from replay_runner.sandbox.remote.image import proxy_image

    assert isinstance(backend, DockerBackend)
    return proxy_image(backend)
