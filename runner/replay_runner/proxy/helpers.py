"""Starts the runner's helper processes. Each exits when its link to the runner closes."""

import socket
import subprocess
import sys
import threading
from collections.abc import Mapping

FOLDER_VARIABLE = "REPLAY_STAGE"
# A collection finds nothing while modules load, and takes a tenth of that time. Once they are
# frozen, the first full one does not hold up a request.
_START = """import gc, os, resource, sys
gc.disable()
most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (10240 if most == resource.RLIM_INFINITY else most, most))
os.read(0, 1)
from replay_runner.{} import main
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
gc.freeze()
gc.set_threshold(100_000)
gc.enable()
from socket import socket
main(*(socket(fileno=int(number)) for number in sys.argv[1:]))"""


class Helper:
    def __init__(
        self,
        module: str,
        *shared: socket.socket,
        environment: Mapping[str, str],
        after: "Helper | None" = None,
    ) -> None:
        """Calls the module's `main` with its end of `channel`, and the shared sockets.

        With `after`, it begins to load when that helper has loaded and so closed its output.
        """
        self.channel, theirs = socket.socketpair()
        descriptors = [theirs.fileno(), *(other.fileno() for other in shared)]
        # -P, because the current folder is the agent's, and its modules must not run out here.
        command = [sys.executable, "-P", "-c", _START.format(module)]
        with theirs:
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                [*command, *map(str, descriptors)],
                pass_fds=descriptors,
                env=environment,
                stdin=after.process.stdout if after else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )

    def dismiss(self) -> None:
        """Closes the link, so that the helper does what it would if we had been killed."""
        self._close()
        threading.Thread(target=self.process.wait, daemon=True).start()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        self._close()

    def _close(self) -> None:
        assert self.process.stdout
        self.process.stdout.close()
        self.channel.close()
