"""The main process of the proxy's container: the far end of sandbox/remote/bridge.py.

It keeps the sandbox's files and sockets in the container's volume, and exits when its standard
input closes. The engine then removes the container and the volume.
"""

import os
import shutil
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from replay_runner.base.folders import listen_at
from replay_runner.base.transfer.channels import CONTROL, Channels
from replay_runner.base.transfer.file_stream import FileStream
from replay_runner.base.transfer.mirror import Mirror
from replay_runner.proxy.helpers import FOLDER_VARIABLE, Helper

_VOLUME = Path("/stage")
_TIME_FOR_THE_INIT_TO_EXIT = 0.2


def _keep_files(wire: FileStream) -> None:
    mirrors: dict[str, Mirror] = {}
    while True:
        match wire.hear():
            case ["add", name, covered, is_writable]:
                mirrors[name] = Mirror(
                    _VOLUME / name, covered, is_copy=True, in_place=not is_writable
                )
            case ["receive", name]:
                mirrors[name].drop_special_files()
                mirrors[name].receive(wire)
                wire.say()
            case ["send", name]:
                mirrors[name].send(wire)


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _in_background(work: Callable[[], None]) -> None:
    def run() -> None:
        try:
            work()
        except (EOFError, BrokenPipeError):
            pass  # the runner has gone
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    threading.Thread(target=run, daemon=True).start()


def main() -> None:
    run_folder = _VOLUME / "run"
    run_folder.mkdir()
    with listen_at(run_folder / "proxy.sock", socket.SOCK_SEQPACKET) as listener:
        variables = {**os.environ, FOLDER_VARIABLE: str(run_folder)}
        proxy = Helper("proxy.serve", listener, environment=variables)
    shutil.copytree(Path(__file__).parents[1] / "sandbox/bin", _VOLUME / "bin")
    control = listen_at(run_folder / "control.sock", socket.SOCK_STREAM)
    files, far_end = socket.socketpair()
    channels = Channels([control, proxy.channel, far_end], listening=CONTROL)
    _in_background(lambda: _keep_files(FileStream(files)))
    _in_background(lambda: channels.send(_write))
    channels.receive(sys.stdin.buffer)
    time.sleep(_TIME_FOR_THE_INIT_TO_EXIT)  # a volume that is being written cannot be removed
    os._exit(0)


if __name__ == "__main__":
    main()
