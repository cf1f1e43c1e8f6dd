"""The runner's end of the proxy's container, whose standard streams carry all that passes."""

import contextlib
import io
import math
import socket
import threading
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from replay_runner.base import limits
from replay_runner.base.errors import MachineError, PastLimit, ReplayError
from replay_runner.base.transfer.channels import PROXY, Channels
from replay_runner.base.transfer.file_stream import FileStream, TooMuch
from replay_runner.base.transfer.mirror import Mirror
from replay_runner.sandbox.remote.attached import Attached


class Bridge:
    """The way to a remote sandbox. Methods block; `control` and `proxy` stand for those sockets."""

    def __init__(self) -> None:
        near, far = zip(*(socket.socketpair() for _ in range(3)), strict=True)
        self.control: socket.socket = near[0]
        self.proxy: socket.socket = near[1]
        self._files, self._channels = near[2], Channels(far)
        self._wire, self._busy = FileStream(self._files), threading.Lock()
        self._attached: list[Attached] = []
        self._threads: list[threading.Thread] = []
        self._problem: ReplayError | None = None
        self._most_fetched = math.inf
        self._sent_again: dict[str, Mirror] = {}
        self._fetched: dict[str, Mirror] = {}

    def _in_background(self, work: Callable[[], None]) -> None:
        self._threads.append(threading.Thread(target=work, daemon=True))
        self._threads[-1].start()

    def attach(self, stdin: Attached, output: Attached) -> None:
        """Starts relaying, on a connection each way: two threads cannot share one that uses TLS."""
        self._attached += [stdin, output]
        incoming = io.BufferedReader(output, 1 << 18)

        def send() -> None:
            try:
                self._channels.send(stdin.socket.sendall)
            except OSError:
                self._channels.shut()

        self._in_background(send)
        self._in_background(lambda: self._channels.receive(incoming))

    def limit_workspace(self, counter: Attached) -> None:
        """Ends the run when `counter` exits, having printed the limit passed. No run goes on without it."""
        self._attached.append(counter)
        self._most_fetched = limits.WRITTEN_BYTES  # on the engine, a sparse file counts for nothing

        def wait() -> None:
            if complaint := counter.readall().decode().strip():
                self._problem = PastLimit(complaint)
            with contextlib.suppress(OSError):  # at the proxy's end, the runner asks `lost`
                self._channels.ends[PROXY].shutdown(socket.SHUT_WR)

        self._in_background(wait)

    @property
    def last_words(self) -> str:
        return next((each.last_words for each in self._attached if each.last_words), "")

    def lost(self) -> ReplayError:
        return self._problem or MachineError(
            "the proxy's container ended unexpectedly: "
            f"{self.last_words or 'it was killed, or its engine went away'}. "
            "Check the engine and its free space with `docker system df`."
        )

    @property
    def is_intact(self) -> bool:
        return all(mirror.is_intact for mirror in self._fetched.values())

    def carry(
        self,
        source: Path,
        name: str,
        covered: Collection[str] = (),
        *,
        is_writable: bool = False,
        may_change: bool = False,
    ) -> None:
        """Copies a file or folder into the volume, under this name."""
        mirror = Mirror(source, covered, is_copy=False)
        with self._transferring():
            self._wire.say("add", name, list(covered), is_writable)
            self._send(name, mirror)
        if is_writable or may_change:
            self._sent_again[name] = mirror
        if is_writable:
            self._fetched[name] = mirror

    def send_files(self) -> None:
        with self._transferring():
            for name, mirror in self._sent_again.items():
                self._send(name, mirror)

    def fetch_files(self) -> None:
        with self._transferring():
            self._wire.allowance = self._most_fetched
            for name, mirror in self._fetched.items():
                self._wire.say("send", name)
                mirror.receive(self._wire)

    def _send(self, name: str, mirror: Mirror) -> None:
        self._wire.say("receive", name)
        mirror.send(self._wire)
        self._wire.hear()

    @contextlib.contextmanager
    def _transferring(self) -> Iterator[None]:
        with self._busy:
            try:
                yield
                return
            except (EOFError, ConnectionError):
                raise self.lost() from None
            except TooMuch:
                self._problem = PastLimit(
                    "the files that the replay changed are past their limit of "
                    f"{limits.megabytes(limits.WRITTEN_BYTES)}. Have the agent write less."
                )
            except OSError as error:
                self._problem = MachineError(
                    f"a file could not be copied to or from the engine: {error}. "
                    "Check its permissions, and the free space."
                )
            self._channels.shut()  # the stream stands in the middle of a file
            raise self._problem

    def close(self) -> None:
        self._channels.shut()
        for connection in self._attached:
            connection.hang_up()
        for thread in self._threads:
            thread.join()
        with self._busy:
            ends = self._wire, self._files, self.control, self.proxy, *self._channels.ends
            for end in (*ends, *self._attached):
                with contextlib.suppress(OSError):
                    end.close()
            self._attached = []
