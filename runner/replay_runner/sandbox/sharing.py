"""Finds out, by trying, whether a Docker engine shares files and sockets with this process."""

import contextlib
import os
import select
import socket
import struct
import sys
import tempfile
import time
from pathlib import Path

from replay_runner.base.errors import MachineError
from replay_runner.base.folders import listen_at
from replay_runner.sandbox.docker import DockerBackend
from replay_runner.sandbox.engine import FAILURES, explained
from replay_runner.sandbox.layout import Layout

_TIMEOUT = 60
_CREDENTIALS = struct.Struct("iII")
_found_apart: set[str] = set()


def is_shared(engine: DockerBackend) -> bool:
    """Whether the engine shares our files. A yes is kept as a tag: trying costs a sandbox's start."""
    if sys.platform != "linux" or engine.mark_of_sharing in _found_apart:
        return False
    with explained("try a sandbox"):
        if engine.has_image(engine.mark_of_sharing):
            return True
        image = engine.empty_image()
    if not _init_reaches_us(image):
        _found_apart.add(engine.mark_of_sharing)
        return False
    with contextlib.suppress(*FAILURES):
        repository, _, tag = engine.mark_of_sharing.partition(":")
        engine.api.tag(image, repository, tag)
    return True


def _init_reaches_us(image: str) -> bool:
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
        except MachineError:
            return False
        deadline = time.monotonic() + _TIMEOUT
        while not select.select([control], [], [], 0.1)[0]:
            if trial.failure() or time.monotonic() > deadline:
                return False
        with control.accept()[0] as init:
            peer = init.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        # Where the engine maps users to others, the agent could not write to its workspace.
        return bool(_CREDENTIALS.unpack(peer)[1] == os.getuid())
