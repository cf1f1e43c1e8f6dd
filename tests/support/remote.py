"""This machine's engine, made remote: reached over TCP, by a runner whose files it cannot see."""

import contextlib
import os
import socket
import subprocess
import threading

from tests.support import images
from tests.support.project import BIN, Project

# The runner then runs as a user with no privileges, in namespaces of its own.
_HIDE = 'mount --bind "$1" "$2" && cd "$3" && shift 3 && exec unshare --map-user=1234 --map-group=1234 "$@"'


def base_image():
    return images.python_base_image(("click", "mitmproxy", "pydantic"))


class Relay:
    """From a port on loopback to the engine's socket."""

    def __init__(self):
        self._engine = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open = {self._listener}
        self.environment = {
            "DOCKER_HOST": f"tcp://127.0.0.1:{self._listener.getsockname()[1]}",
            "REPLAY_BASE_IMAGE": base_image(),  # so that nothing is pulled
        }
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with client, socket.socket(socket.AF_UNIX) as engine:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            engine.connect(self._engine)
            self._open |= {client, engine}
            back = threading.Thread(target=pump, args=(engine, client), daemon=True)
            back.start()
            pump(client, engine)
            back.join()
            self._open -= {client, engine}

    def close(self):
        for end in list(self._open):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self._listener.close()


def pump(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def unseen(folder, command, cwd):
    """A command that finds `folder`/real at `folder`/unseen, which is empty for everyone else."""
    for name in ("real/tmp", "unseen"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    hide = ["sh", "-c", _HIDE, "sh", folder / "real", folder / "unseen", cwd]
    return [
        "unshare",
        "--map-root-user",
        "--mount",
        *hide,
        "env",
        f"TMPDIR={folder}/unseen/tmp",
        *command,
    ]


class RemoteProject(Project):
    def __init__(self, folder, environment):
        super().__init__(folder / "real/project", "auto", environment)
        self._folder, self.temporary = folder, folder / "real/tmp"
        self.configure()

    def configure(self, more=""):
        self.write("replay.toml", f'[sandbox]\nimage = "{base_image()}"\n{more}')

    def start(self, *arguments, program="replay", **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [BIN / program, *map(str, arguments)]
        return subprocess.Popen(
            unseen(self._folder, command, self._folder / "unseen/project"),
            **{"env": self.env, "text": True, **pipes, **options},
        )
