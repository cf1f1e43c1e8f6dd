"""Calls to a Docker engine, and what the user is told when they fail."""

import contextlib
import os
from collections import deque
from collections.abc import Iterator
from typing import Any

import docker
import docker.context
import docker.errors
from docker.context.config import get_current_context_name
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from replay_runner.base.errors import MachineError

FAILURES = docker.errors.DockerException, OSError
_LOG_LINES_SHOWN = 12


def _is_transient(error: BaseException) -> bool:
    if isinstance(error, docker.errors.APIError):
        return error.is_server_error()
    return isinstance(error, OSError)


retried = retry(
    retry=retry_if_exception(_is_transient),
    stop=stop_after_attempt(3),
    wait=wait_exponential(0.2),
    reraise=True,
)


@contextlib.contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except FAILURES as error:
        cause = getattr(error, "explanation", None) or error
        raise MachineError(
            f"Docker could not {action}: {cause}. Check the engine with `docker info`."
        ) from None


def _address() -> str:
    if host := os.environ.get("DOCKER_HOST"):
        return host
    name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name()
    if name == "default":
        return "the default socket"
    # The SDK would pass over a context that it cannot find, and use another engine.
    if not (context := docker.context.ContextAPI.get_context(name)):
        raise MachineError(f"Docker has no context {name!r}. See `docker context ls`.")
    return f"{context.Host} (the context {name})"


def connect(other_way: str = "") -> docker.APIClient:
    address = "the configured address"
    try:
        address = _address()
        return docker.from_env(timeout=60).api
    except (*FAILURES, ValueError) as error:
        if "paramiko" in str(error):
            raise MachineError(
                f"the Docker engine at {address} is reached over SSH, which needs a library. "
                f"Run `pip install 'docker[ssh]'`{other_way}."
            ) from None
        said = "permission denied" if "Permission" in str(error) else str(error)
        is_absent = "FileNotFoundError" in said or "Connection refused" in said
        cause = "" if is_absent else f" ({said})"
        raise MachineError(
            f"no Docker engine answers at {address}{cause}. Start one{other_way}."
        ) from None


def build(api: docker.APIClient, tag: str, remedy: str, **options: Any) -> None:
    log: deque[str] = deque(maxlen=_LOG_LINES_SHOWN)
    try:
        for event in api.build(tag=tag, rm=True, forcerm=True, decode=True, **options):
            log.extend(filter(str.strip, event.get("stream", "").splitlines()))
            if "error" in event:
                raise docker.errors.DockerException("\n".join([event["error"], *log]))
    except FAILURES as error:
        cause = getattr(error, "explanation", None) or error
        raise MachineError(f"Docker could not build {tag}: {cause}\n{remedy}") from None
