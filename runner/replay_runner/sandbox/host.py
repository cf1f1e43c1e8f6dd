"""The backend of a recording: the init runs on this machine, and only watches the agent."""

import subprocess
import sys
import threading

from replay_runner.base.errors import InputError, MachineError
from replay_runner.sandbox.backend import Image
from replay_runner.sandbox.layout import Layout, binaries

NAME = "host"
_WATCHER = "replay-watcher"
_TIME_TO_EXIT = 0.2


class HostBackend:
    name = NAME
    sandbox_id = ""
    has_strays = False
    bridge = None

    def __init__(self, *, inherits: bool) -> None:
        """With `inherits`, the agent gets this process's streams and other open descriptors."""
        if sys.platform != "linux":
            raise MachineError(
                "recording with no image needs Linux. Run `replay init`, build its Dockerfile, "
                "and set `image` under [sandbox] in replay.toml."
            )
        self._inherits = inherits
        self._process: subprocess.Popen[bytes] | None = None

    def find_image(self, reference: str) -> Image:
        raise InputError(f"{reference} cannot run with no engine. Use `--backend docker`.")

    def start(self, layout: Layout) -> None:
        stream = None if self._inherits else subprocess.DEVNULL
        self._process = subprocess.Popen(
            [_WATCHER, layout.run_folder, binaries()],
            executable=binaries() / "init",
            env={},
            stdin=stream,
            stdout=stream,
            stderr=stream,
            close_fds=not self._inherits,
        )

    def failure(self) -> str | None:
        if self._process is None or self._process.poll() is None:
            return None
        return f"the process that watches the agent ended with status {self._process.returncode}"

    def stop(self) -> None:
        """Waits for the init, unless it has to stay for a child that the agent left running."""
        if process := self._process:
            self._process = None
            waiting = threading.Thread(target=process.wait, daemon=True)
            waiting.start()
            waiting.join(_TIME_TO_EXIT)
