"""A session's folder and helper processes. This module is quick to import, so that they start early."""

import contextlib
import gc
import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from replay_runner.base.folders import listen_at, remove
from replay_runner.engine import environment
from replay_runner.proxy.helpers import FOLDER_VARIABLE, Helper

_ahead: dict[bool, "HelperProcesses"] = {}


class HelperProcesses:
    def __init__(self, *, forwarding: bool, is_ahead: bool = False) -> None:
        """`is_ahead` means that the runner is still loading too."""
        self.folder = Path(tempfile.mkdtemp(prefix="replay-"))
        self.run_folder = self.folder / "run"
        self.run_folder.mkdir()
        (self.run_folder / "ca.pem").touch()
        variables = environment.for_helpers(os.environ) | {FOLDER_VARIABLE: str(self.folder)}
        self.helpers: dict[str, Helper] = {}
        self._cleanup: Helper | None = None
        if sys.platform == "linux":
            with listen_at(self.run_folder / "proxy.sock", socket.SOCK_SEQPACKET) as listener:
                self.helpers["proxy"] = Helper("proxy.serve", listener, environment=variables)
        if forwarding:
            # With no core of its own, it would take the runner's, which has the most to load.
            must_wait = is_ahead and (os.process_cpu_count() or 1) < 3
            after = self.helpers.get("proxy") if must_wait else None
            self.helpers["forwarder"] = Helper(
                "proxy.forwarder", environment=variables, after=after
            )

    def start_cleanup(self, sandbox_id: str) -> None:
        engine = {k: v for k, v in os.environ.items() if k.startswith(("DOCKER_", "SSH_", "PATH"))}
        variables = environment.for_helpers(os.environ) | {FOLDER_VARIABLE: str(self.folder)}
        self._cleanup = Helper("engine.cleanup", environment=variables | engine)
        self._cleanup.channel.sendall(sandbox_id.encode())

    def do_without_proxy(self) -> None:
        """Stops the proxy, for a sandbox that has its own."""
        if proxy := self.helpers.pop("proxy", None):
            proxy.stop()

    @classmethod
    def take(cls, *, forwarding: bool) -> "HelperProcesses":
        if forwarding not in _ahead:
            return cls(forwarding=forwarding)
        gc.freeze()  # the imports are done, and later collections need not look through them
        gc.enable()
        return _ahead.pop(forwarding)

    def close(self, *, has_strays: bool = False) -> None:
        for helper in self.helpers.values():
            helper.process.kill()  # all first, so that they end side by side
        for helper in self.helpers.values():
            helper.stop()
        remove(self.folder)
        if self._cleanup and has_strays:
            self._cleanup.dismiss()
        elif self._cleanup:
            self._cleanup.stop()


def _do_without_pydantics_plugins() -> None:
    """Spares pydantic its search of every installed package. Its variable for that would reach the agent."""
    from pydantic.plugin import _loader

    _loader._plugins = {}


@contextlib.contextmanager
def started_ahead(*, forwarding: bool) -> Iterator[None]:
    """Starts the next session's helpers, to load while a command imports the rest of the runner."""
    _ahead[forwarding] = HelperProcesses(forwarding=forwarding, is_ahead=True)
    gc.set_threshold(100_000)
    gc.disable()  # imports make many objects and no garbage
    _do_without_pydantics_plugins()
    try:
        yield
    finally:
        if unused := _ahead.pop(forwarding, None):
            unused.close()
        gc.freeze()  # nor is there any to look for at exit
        gc.enable()
