"""Identifies programs and large inputs, which a trace names and does not hold."""

import hashlib
import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from io import BufferedReader

from replay_runner.trace.events import Pin

_LARGE = 16 << 20
_START_SECONDS = 1.5


def _stamp(status: os.stat_result) -> str:
    numbers = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return hashlib.sha256(repr(numbers).encode()).hexdigest()[:16]


def _digest(file: BufferedReader) -> str:
    with file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def as_it_is_now(pin: Pin, source: str) -> Pin:
    """Returns the pin of the file that stands in for this one. Its digest is empty if there is none."""
    try:
        stamp = _stamp(os.stat(source))
        if stamp == pin.stamp:
            return pin
        digest = _digest(open(source, "rb")) if os.path.isfile(source) else ""  # noqa: SIM115
    except OSError:
        stamp = digest = ""
    return pin.model_copy(update={"digest": digest, "stamp": stamp})


class Pins:
    """Reads the files beside the run, since an agent's program may have hundreds of megabytes."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._reader = ThreadPoolExecutor(1)
        self._is_start_over = threading.Event()
        self._found: dict[str, tuple[Pin, Future[str]]] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._found

    def add(self, path: str, called: str = "") -> None:
        if path not in self._found:
            file = open(path, "rb")  # noqa: SIM115
            pin = Pin(path=path, digest="", called=called, stamp=_stamp(os.fstat(file.fileno())))
            # The kernel lets nothing write to a program that runs, so that one can wait.
            is_large_program = called and os.fstat(file.fileno()).st_size > _LARGE
            read = self._digest_later if is_large_program else _digest
            self._found[path] = pin, self._reader.submit(read, file)

    def _digest_later(self, file: BufferedReader) -> str:
        """Leaves the cores to the agent and our own processes while they start."""
        self._is_start_over.wait(self._started + _START_SECONDS - time.monotonic())
        return _digest(file)

    def stop_waiting(self) -> None:
        """Reads the large programs now, as the agent has no use for the cores."""
        self._is_start_over.set()

    def discard(self, path: str) -> None:
        self._found.pop(path, None)

    def finish(self) -> tuple[Pin, ...]:
        self.stop_waiting()
        self._reader.shutdown()
        found = (self._found[path] for path in sorted(self._found))
        return tuple(pin.model_copy(update={"digest": digest.result()}) for pin, digest in found)
