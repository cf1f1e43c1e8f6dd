"""The runner's end of the gateway's container, whose standard streams carry all that passes."""

import contextlib
import io
import socket
import struct
import threading
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from replay_runner.errors import MachineError
from replay_runner.transfer.channels import Channels
from replay_runner.transfer.mirror import Mirror
from replay_runner.transfer.wire import Wire

_FRAME_HEAD = struct.Struct(">BxxxI")
_STDOUT = 1
_ERRORS_KEPT = 2048


class _Output(io.RawIOBase):
    """A container's standard output, out of the frames in which the engine mixes it with errors."""

    def __init__(self, attached: socket.socket) -> None:
        self._attached, self._left = attached, 0
        self.errors = b""

    def readable(self) -> bool:
        return True

    def _exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._attached.recv(size - len(data))):
                raise EOFError
            data += more
        return data

    def readinto(self, buffer: Any) -> int:
        with contextlib.suppress(EOFError, OSError):
            while not self._left:
                stream, size = _FRAME_HEAD.unpack(self._exactly(_FRAME_HEAD.size))
                if stream == _STDOUT:
                    self._left = size
                else:
                    self.errors = (self.errors + self._exactly(size))[-_ERRORS_KEPT:]
            data = self._attached.recv(min(self._left, len(buffer)))
            buffer[: len(data)] = data
            self._left -= len(data)
            return len(data)
        return 0


class Bridge:
    """Its methods block. `control` and `gateway` stand for the init's and the gateway's sockets."""

    def __init__(self) -> None:
        near, far = zip(*(socket.socketpair() for _ in range(3)), strict=True)
        self.control: socket.socket = near[0]
        self.gateway: socket.socket = near[1]
        self._files, self._channels = near[2], Channels(far)
        self._wire, self._busy = Wire(self._files), threading.Lock()
        self._attached: list[Any] = []
        self._threads: list[threading.Thread] = []
        self._output: _Output | None = None
        self._problem: MachineError | None = None
        self._sent_again: dict[str, Mirror] = {}
        self._fetched: dict[str, Mirror] = {}

    def attach(self, stdin: Any, output: Any) -> None:
        """A connection each way, because two threads cannot share one that uses TLS."""
        self._attached = [stdin, output]
        writer, reader = map(_bare, self._attached)
        for connection in (writer, reader):
            connection.settimeout(None)
        self._output = _Output(reader)
        incoming = io.BufferedReader(self._output, 1 << 18)

        def send() -> None:
            try:
                self._channels.send(writer.sendall)
            except OSError:
                self._channels.shut()

        for work in (send, lambda: self._channels.receive(incoming)):
            self._threads.append(threading.Thread(target=work, daemon=True))
            self._threads[-1].start()

    @property
    def last_words(self) -> str:
        said = self._output.errors if self._output else b""
        return said.decode(errors="replace").strip().rpartition("\n")[2]

    def lost(self) -> MachineError:
        return self._problem or MachineError(
            "the gateway's container ended unexpectedly: "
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
            except (EOFError, ConnectionError):
                raise self.lost() from None
            except OSError as error:
                self._problem = MachineError(
                    f"a file could not be copied to or from the engine: {error}. "
                    "Check its permissions, and the free space."
                )
                self._channels.shut()  # the stream stands in the middle of a file
                raise self._problem from None

    def close(self) -> None:
        self._channels.shut()
        for connection in self._attached:
            with contextlib.suppress(OSError):
                _bare(connection).shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()
        with self._busy:
            ends = (self._wire, self._files, self.control, self.gateway, *self._channels.ends)
            owners = (getattr(attached, "_response", attached) for attached in self._attached)
            for end in (*ends, *owners):
                with contextlib.suppress(OSError):
                    end.close()
            self._attached = []


def _bare(attached: Any) -> Any:
    """The SDK gives a file over the socket for some transports, and the socket for others."""
    return getattr(attached, "_sock", attached)
