"""The gateway's messages. A log that is full, closed or unread must not hold up the traffic."""

import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Self

_MOST_WAITING = 1000
_TIME_TO_FINISH = 2


class Log:
    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say
        self._lines: queue.Queue[str] = queue.Queue(_MOST_WAITING)
        self._thread = threading.Thread(target=self._write, daemon=True)

    def put(self, line: str) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put_nowait(line)

    def _write(self) -> None:
        with contextlib.suppress(queue.ShutDown):
            while line := self._lines.get():
                with contextlib.suppress(OSError):
                    self._say(line)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._lines.shutdown()
        self._thread.join(_TIME_TO_FINISH)
