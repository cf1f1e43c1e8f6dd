"""Outlives a runner that is killed, and removes the stage's folder and containers."""

import contextlib
import os
import socket
import sys
import time
from pathlib import Path

from replay_runner.folders import remove
from replay_runner.gateway.helpers import FOLDER_VARIABLE


def main(runner: socket.socket) -> None:
    with runner.makefile() as told:
        sandbox_id = told.read()
    remove(Path(os.environ[FOLDER_VARIABLE]))
    from replay_runner.errors import MachineError
    from replay_runner.sandbox.docker import DockerBackend

    with contextlib.suppress(MachineError):
        engine = DockerBackend()
        for pause in (0, 3):  # the engine may still have been making one
            time.sleep(pause)
            engine.remove_labelled(sandbox_id)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
