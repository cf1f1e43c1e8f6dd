"""Builds a mock's image from its folder."""

import contextlib
import shlex
from pathlib import Path

from replay_runner.base.errors import MachineError
from replay_runner.sandbox import engine


def build(folder: Path, tag: str, base_image: str) -> None:
    by_hand = shlex.join(
        ["docker", "build", "--build-arg", f"BASE_IMAGE={base_image}", "-t", tag, str(folder)]
    )
    remedy = f"The folder is complete, and `{by_hand}` builds it."
    try:
        api = engine.connect()
    except MachineError:
        raise MachineError(f"no Docker engine answers, so no image was built. {remedy}") from None
    remedy = f"--base-image names an image with sh and Python 3.13 or later. {remedy}"
    with contextlib.closing(api):
        engine.build(api, tag, remedy, path=str(folder), buildargs={"BASE_IMAGE": base_image})
