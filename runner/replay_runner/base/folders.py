"""Things done to the runner's own temporary folders."""

import contextlib
import os
import shutil
import socket
from pathlib import Path


def listen_at(path: Path, kind: socket.SocketKind) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, kind)
    folder = os.open(path.parent, os.O_PATH)
    try:
        # A socket's path has 107 bytes at most.
        listener.bind(f"/proc/self/fd/{folder}/{path.name}")
    finally:
        os.close(folder)
    listener.listen()
    return listener


def remove(folder: Path) -> None:
    """Removes a folder, also where the agent took its own permissions away."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent, names, _ in os.walk(folder):  # of what is left
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
