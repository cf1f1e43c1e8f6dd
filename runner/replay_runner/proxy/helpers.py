"""Starts the runner's helper processes. Each exits when its link to the runner closes."""

import socket
import subprocess
import sys
import threading
from collections.abc import Mapping

FOLDER_VARIABLE = "REPLAY_STAGE"
# A collection finds nothing while modules load, and takes a tenth of that time.
_START = """import gc, resource, runpy
gc.set_threshold(100_000)
most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (10240 if most == resource.RLIM_INFINITY else most, most))
runpy.run_module({!r}, run_name='__main__')"""


class Helper:
    def __init__(self, module: str, *shared: socket.socket, environment: Mapping[str, str]) -> None:
        self.channel, theirs = socket.socketpair()
        descriptors = [theirs.fileno(), *(other.fileno() for other in shared)]
        # -P, because the current folder is the agent's, and its modules must not run out here.
        command = [sys.executable, "-P", "-c", _START.format(f"replay_runner.{module}")]
        with theirs:
            self.process = subprocess.Popen(
                [*command, *map(str, descriptors)],
                pass_fds=descriptors,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    def dismiss(self) -> None:
        """Closes the link, so that the helper does what it would if we had been killed."""
        self.channel.close()
        threading.Thread(target=self.process.wait, daemon=True).start()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self.channel.close()
