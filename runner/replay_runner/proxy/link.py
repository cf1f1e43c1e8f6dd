"""Carries `messages` between the runner and the proxy or the forwarder."""

import asyncio
import json
import socket
import traceback
from collections.abc import Callable, Iterable
from typing import Any

from replay_runner.base import debug_log
from replay_runner.base.errors import PastLimit
from replay_runner.base.ipc import FramedStream
from replay_runner.proxy import messages
from replay_runner.proxy.messages import Headers, Message
from replay_runner.proxy.standing import Standing

_BY_NAME = {
    name: kind
    for name, kind in vars(messages).items()
    if isinstance(kind, type) and issubclass(kind, Message)
}


def encode(message: Message) -> tuple[bytes, bytes]:
    """Returns a frame's line and its payload."""
    fields = dict(vars(message))
    data = fields.pop("data", b"")
    return json.dumps([type(message).__name__, fields], default=vars).encode(), data


def decode(line: bytes, data: bytes) -> Message:
    name, fields = json.loads(line)
    for key in fields.keys() & {"headers", "trailers"}:
        fields[key] = tuple(map(tuple, fields[key]))
    if "standing" in fields:
        fields["standing"] = Standing(**fields["standing"])
    if data:
        fields["data"] = data
    return _BY_NAME[name](**fields)


def _for_debug_log(message: Message) -> str:
    """Names its kind and its numbers. Any text may hold a secret."""
    numbers = {
        name: len(value) if isinstance(value, bytes) else value
        for name, value in vars(message).items()
        if isinstance(value, int | bytes)
    }
    return " ".join([type(message).__name__, *(f"{k}={v}" for k, v in numbers.items())])


class Link:
    """One end of a socket that carries messages."""

    def __init__(
        self, on_message: Callable[[Message], None], on_end: Callable[[], None], peer: str = ""
    ) -> None:
        """`peer` names the other end, and puts the traffic into the debug log."""

        def on_frame(line: bytes, data: bytes) -> None:
            message = decode(line, data)
            if self._logged_as:
                debug_log.write(f"from-{peer}", _for_debug_log(message))
            on_message(message)

        self._logged_as = peer if peer and debug_log.is_on() else ""
        self._stream = FramedStream(on_frame, on_end)
        self.sent = 0

    async def attach(self, channel: socket.socket) -> None:
        await asyncio.get_running_loop().create_unix_connection(lambda: self._stream, sock=channel)

    def send(self, message: Message) -> None:
        self.sent += 1
        if self._logged_as:
            debug_log.write(f"to-{self._logged_as}", _for_debug_log(message))
        self._stream.send(*encode(message))

    def flush(self) -> None:
        self._stream.flush()

    def close(self) -> None:
        self._stream.close()


class LocalLink(Link):
    """A link with both ends in one process. Messages still arrive in a later turn of the loop."""

    def __init__(
        self,
        on_message: Callable[[Message], None],
        after_batch: Callable[[], None],
        on_failure: Callable[[], None],
    ) -> None:
        self._on_message, self._after_batch, self._on_failure = on_message, after_batch, on_failure
        self._waiting: list[Message] = []
        self.sent = 0

    def send(self, message: Message) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self.flush)
        self._waiting.append(message)

    def flush(self) -> None:
        messages, self._waiting = self._waiting, []
        try:
            for message in messages:
                self._on_message(message)
            self._after_batch()
        except Exception:
            self._on_failure()
            raise


def report_crashes(link: Link) -> None:
    """Sends the loop's errors to the runner. A bug may lose a request, so no verdict may follow."""

    def report(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if isinstance(error, PastLimit):
            link.send(messages.PastLimit(error=str(error)))
        elif error and not isinstance(error, OSError):
            link.send(messages.Crashed(error="".join(traceback.format_exception(error, limit=-3))))

    asyncio.get_running_loop().set_exception_handler(report)


def to_text(headers: Any) -> Headers:
    return tuple((bytes(k).decode("latin-1"), bytes(v).decode("latin-1")) for k, v in headers)


def to_bytes(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(k.encode("latin-1"), v.encode("latin-1", "replace")) for k, v in headers]
