"""The narrow interface between the runner and the gateway or the forwarder.

Towards the server                        Towards the agent
  request   method, scheme, target, …       head      status, reason, headers
  data      body bytes                      data      body bytes, and the sizes of their chunks
  end       trailers                        end       trailers
  cancel    the agent hung up               drop      the server failed: error
  hello     the agent began TLS: sni, alpn  certify   go on with TLS: scope, anchor, flaw
  secured   TLS is set up: sni, alpn        raw       bytes of another protocol
  rejected  the agent refused TLS: error    close     end the connection: error
  tunnel    a CONNECT: host, port, its head tunnelled the proxy's consent: host
  roots     CA certificates that it loaded  not-tunnelled  bytes of the proxy's refusal: status
  malformed a request we cannot take: error  pass-on   do not end this TLS; its bytes are `raw`
  raw       bytes of another protocol
  close     the connection has ended

After a 101 answer, `data` carries the upgraded protocol in both directions.
"""

import asyncio
import json
import socket
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from replay_runner.errors import PastLimit
from replay_runner.framing import FramedStream


class Message(NamedTuple):
    verb: str
    connection: int
    stream: int
    fields: dict[str, Any]
    data: bytes


class Link:
    def __init__(self, on_message: Callable[[Message], None], on_end: Callable[[], None]) -> None:
        def on_frame(line: bytes, data: bytes) -> None:
            verb, connection, stream, fields = json.loads(line)
            on_message(Message(verb, connection, stream, fields, data))

        self._stream = FramedStream(on_frame, on_end)
        self.sent = 0

    async def attach(self, channel: socket.socket) -> None:
        await asyncio.get_running_loop().create_unix_connection(lambda: self._stream, sock=channel)

    def send(
        self, verb: str, connection: int = 0, stream: int = 0, data: bytes = b"", **fields: Any
    ) -> None:
        self.sent += 1
        self._stream.send(json.dumps([verb, connection, stream, fields]).encode(), data)

    def pass_on(self, message: Message) -> None:
        self.send(message.verb, message.connection, message.stream, message.data, **message.fields)

    def flush(self) -> None:
        self._stream.flush()

    def close(self) -> None:
        self._stream.close()


class LocalLink(Link):
    """Both ends are in one process. Messages still arrive in a later turn of the loop."""

    def __init__(
        self,
        on_message: Callable[[Message], None],
        after_batch: Callable[[], None],
        on_failure: Callable[[], None],
    ) -> None:
        self._on_message, self._after_batch, self._on_failure = on_message, after_batch, on_failure
        self._waiting: list[Message] = []
        self.sent = 0

    def send(
        self, verb: str, connection: int = 0, stream: int = 0, data: bytes = b"", **fields: Any
    ) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self.flush)
        self._waiting.append(Message(verb, connection, stream, fields, data))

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
    """After a bug here a request may be lost, so the run must not end in a verdict."""

    def report(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if isinstance(error, PastLimit):
            link.send("past-limit", error=str(error))
        elif error and not isinstance(error, OSError):
            link.send("crashed", error="".join(traceback.format_exception(error, limit=-3)))

    asyncio.get_running_loop().set_exception_handler(report)


def to_text(headers: Any) -> list[tuple[str, str]]:
    return [(bytes(k).decode("latin-1"), bytes(v).decode("latin-1")) for k, v in headers]


def to_bytes(headers: Any) -> list[tuple[bytes, bytes]]:
    return [(k.encode("latin-1"), v.encode("latin-1", "replace")) for k, v in headers]
