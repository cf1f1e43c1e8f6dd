"""Messages and file contents on a blocking stream."""

import json
import math
import socket
from collections.abc import Iterable, Iterator
from typing import Any


class TooMuch(Exception):
    """More content has arrived than the wire's allowance."""


class FileStream:
    """Carries files over a socket. An early end raises EOFError, so half a file never passes for whole."""

    def __init__(self, end: socket.socket) -> None:
        self._reader, self._writer = end.makefile("rb"), end.makefile("wb", 1 << 18)
        self.allowance = math.inf

    def say(self, *words: object) -> None:
        self._write(json.dumps(words).encode())

    def hear(self) -> list[Any]:
        self._writer.flush()
        return list(json.loads(self._read()))

    def pour(self, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            self._write(chunk)
        self._write(b"")

    def chunks(self) -> Iterator[bytes]:
        while chunk := self._read():
            self.allowance -= len(chunk)
            if self.allowance < 0:
                raise TooMuch
            yield chunk

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _write(self, data: bytes) -> None:
        self._writer.write(len(data).to_bytes(4, "little"))
        self._writer.write(data)

    def _read(self) -> bytes:
        head = self._reader.read(4)
        data = self._reader.read(size := int.from_bytes(head, "little"))
        if len(head) < 4 or len(data) < size:
            raise EOFError
        return data
