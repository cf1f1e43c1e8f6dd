"""Builds a mock's image from its folder."""

import contextlib
import shlex
from collections import deque
from pathlib import Path

import docker
import docker.errors

from replay_runner.errors import MachineError

_LOG_LINES_SHOWN = 12


def build(folder: Path, tag: str, base_image: str) -> None:
    by_hand = shlex.join(
        ["docker", "build", "--build-arg", f"BASE_IMAGE={base_image}", "-t", tag, str(folder)]
    )
    remedy = f"The folder is complete, and `{by_hand}` builds it."
    try:
        client = docker.from_env()
    except (docker.errors.DockerException, OSError, ValueError):
        raise MachineError(f"no Docker engine answers, so no image was built. {remedy}") from None
    log: deque[str] = deque(maxlen=_LOG_LINES_SHOWN)
    try:
        with contextlib.closing(client):
            for event in client.api.build(
                str(folder), tag, buildargs={"BASE_IMAGE": base_image}, forcerm=True, decode=True
            ):
                log.extend(filter(str.strip, event.get("stream", "").splitlines()))
                if "error" in event:
                    raise docker.errors.DockerException("\n".join([event["error"], *log]))
    except (docker.errors.DockerException, OSError) as error:
        raise MachineError(
            f"Docker could not build {tag}: {getattr(error, 'explanation', None) or error}\n"
            f"--base-image names an image with sh and Python 3.13 or later. {remedy}"
        ) from None
