"""A process that tries traces on a runner of its own, so that a crash costs one trace at most."""

import contextlib
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
from multiprocessing.connection import Connection
from typing import Any, Protocol

_TIME_TO_CLEAN_UP = 30


class Job(Protocol):
    """Work that is pickled, and done in the worker."""

    def __enter__(self) -> object: ...
    def __exit__(self, *_: Any) -> None: ...
    def do(self, task: Any, context: Any, /) -> Any: ...


class WorkerDied(Exception):
    pass


class Worker:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket, Connection] | None = None
        self._context: object = None
        self._is_closed = False

    def _start(self) -> Connection:
        ours, theirs = socket.socketpair()
        with theirs:
            # -P, because the current folder is the agent's, and its modules must not run out here.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        channel = Connection(os.dup(ours.fileno()))
        self._running, self._context = (process, ours, channel), None
        channel.send(self._job)
        return channel

    def do(self, task: object, context: object = None) -> Any:
        """Runs a task in the process. If the process dies, a new one is given the task once more.

        `context` may be large: it is sent only when it is not the last one.
        """
        try:
            return self._ask(task, context)
        except WorkerDied:
            return self._ask(task, context)

    def _ask(self, task: object, context: object) -> Any:
        try:
            with self._lock:
                if self._is_closed:
                    raise WorkerDied("was stopped")
                channel = self._running[2] if self._running else self._start()
            channel.send((task, None if context == self._context else context))
            self._context = context
            return channel.recv()
        except (EOFError, OSError):
            status = self._stop()
            raise WorkerDied(
                f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            ) from None

    def _stop(self) -> int:
        with self._lock:
            running, self._running = self._running, None
        if not running:
            return 0
        process, end, _ = running
        with end, contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        try:
            return process.wait(_TIME_TO_CLEAN_UP)
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()

    def close(self) -> None:
        """Stops the worker, from any thread. A trace that is under way is interrupted."""
        self._is_closed = True
        self._stop()


def _serve(channel: Connection) -> None:
    tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
    is_busy = threading.Event()

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                task = channel.recv()
                is_busy.set()
                tasks.put(task)
        tasks.put(None)
        if is_busy.is_set():  # nobody is left to take the result
            os.kill(os.getpid(), signal.SIGTERM)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt, EOFError, ConnectionError):
        job: Job = channel.recv()
        threading.Thread(target=listen, daemon=True).start()
        with job:
            try:
                context = None
                while (request := tasks.get()) is not None:
                    context = request[1] or context
                    result = job.do(request[0], context)
                    is_busy.clear()
                    channel.send(result)
            finally:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
