"""Removes the session's folder and containers, when the runner was killed or lost the engine."""

import contextlib
import os
import socket
import time
from pathlib import Path

from replay_runner.base.folders import remove
from replay_runner.proxy.helpers import FOLDER_VARIABLE

_PATIENCE = 600


def _remove_containers(sandbox_id: str) -> bool:
    from replay_runner.base.errors import MachineError
    from replay_runner.sandbox.docker import DockerBackend

    with contextlib.suppress(MachineError):
        engine = DockerBackend()
        engine.remove_labelled(sandbox_id)
        time.sleep(3)  # the engine may still have been making one
        return engine.remove_labelled(sandbox_id)
    return False


def main(runner: socket.socket) -> None:
    with runner.makefile() as told:
        sandbox_id = told.read()
    os.dup2(1, 2)  # whoever reads the runner's errors must not wait for us
    remove(Path(os.environ[FOLDER_VARIABLE]))
    deadline = time.monotonic() + _PATIENCE
    while not _remove_containers(sandbox_id) and time.monotonic() < deadline:
        time.sleep(1)
