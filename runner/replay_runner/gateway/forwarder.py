"""The forwarder process: the only part of Replay Runner that dials out. A replay has none."""

import asyncio
import contextlib
import os
import socket
import sys
from functools import partial
from typing import Any

import h2.exceptions
import h11

from replay_runner.gateway import dialing
from replay_runner.gateway.link import Link, Message, report_crashes
from replay_runner.gateway.upstream import Call, Http1Client, Http2Client
from replay_runner.tasks import spawn

_FAILURES = (OSError, h11.ProtocolError, h2.exceptions.H2Error)
_TIME_TO_FINISH_SENDING = 10


class Route:
    """The upstream side of one of the agent's connections. It lives as long as that does."""

    def __init__(self, link: Link, number: int, destination: dialing.Destination) -> None:
        self._link, self._number, self._to = link, number, destination
        self._tls: tuple[str, tuple[str, ...]] | None = None
        self._spare: dialing.Streams | None = None
        """Dialled ahead of the first request, to learn whether the server is there."""
        self._clients: list[Http1Client | Http2Client] = []
        self._calls: dict[int, tuple[Call, asyncio.Task[None]]] = {}
        self._is_raw = False
        self._listening: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        """Keeps the steps of setting up, and raw bytes, in the order in which they were asked."""

    async def dial(self) -> None:
        outcome = None
        async with self._turn:
            if not dialing.may_use_proxy(self._to.host, self._to.port):
                try:
                    self._spare = await dialing.connect(self._to.host, self._to.port)
                    self._listen()
                except OSError as error:
                    outcome = dialing.connect_outcome(error)
        self._link.send("dialed", self._number, outcome=outcome)

    def _listen(self) -> None:
        """SMTP and MySQL servers speak first."""

        async def relay(reader: asyncio.StreamReader) -> None:
            with contextlib.suppress(OSError):
                while data := await reader.read(1 << 16):
                    self._is_raw = True
                    self._link.send("raw", self._number, data=data)
            if self._is_raw:
                self._link.send("close", self._number)

        assert self._spare
        self._listening = spawn(relay(self._spare[0]))

    async def _take_spare(self) -> dialing.Streams | None:
        if self._listening:
            self._listening.cancel()
            await asyncio.wait([self._listening])
        spare, self._spare, self._listening = self._spare, None, None
        return spare if spare and not spare[0].at_eof() and not spare[0].exception() else None

    async def _open(
        self, spare: dialing.Streams | None, *, http1_only: bool = False
    ) -> dialing.Streams:
        host, port = self._to.host, self._to.port
        proxy = dialing.proxy_for("https", host, port) if self._tls else None
        streams = spare or await (self._to.tunnel(proxy) if proxy else dialing.connect(host, port))
        if self._tls:
            name, offers = self._tls
            context = dialing.tls_context(("http/1.1",) if http1_only else offers)
            await streams[1].start_tls(context, server_hostname=name)
        return streams

    async def secure(self, sni: str | None, offers: list[str]) -> None:
        async with self._turn:
            self._tls = sni or self._to.host, tuple(offers)
            with contextlib.suppress(OSError):  # the first request tries again, and reports it
                self._spare = await self._open(await self._take_spare())
                if not _speaks_http2(self._spare):
                    self._listen()

    async def _client(self, head: dict[str, Any]) -> Http1Client | Http2Client:
        is_upgrade = any(name.lower() == "upgrade" for name, _ in head["headers"])
        for client in self._clients:
            if client.is_available and not (is_upgrade and isinstance(client, Http2Client)):
                return client
        proxy = None if self._tls else dialing.proxy_for("http", self._to.host, self._to.port)
        if proxy:
            streams = await self._to.connect_to_proxy(proxy)
            return Http1Client(streams, dialing.proxy_credentials(proxy))
        spare = await self._take_spare()
        if spare and is_upgrade and _speaks_http2(spare):
            spare[1].close()
            spare = None
        streams = spare or await self._open(None, http1_only=is_upgrade)
        if _speaks_http2(streams) or (head["is_http2"] and not self._tls):
            return Http2Client(streams)
        return Http1Client(streams, None)

    async def _carry(self, stream: int, call: Call) -> None:
        try:
            async with self._turn:
                client = await self._client(call.head)
                if client not in self._clients:
                    self._clients.append(client)
            await client.carry(call)
        except _FAILURES as error:
            call.reply("drop", error=dialing.explain(error))
        finally:
            call.sent.set()
            self._calls.pop(stream, None)

    async def _send_raw(self, data: bytes) -> None:
        async with self._turn:
            self._is_raw = True
            try:
                if not self._spare:
                    self._spare = await self._open(None)
                    self._listen()
                elif self._listening and self._listening.done():
                    raise ConnectionError
                if data:
                    self._spare[1].write(data)
                elif self._spare[1].can_write_eof():
                    self._spare[1].write_eof()
            except OSError:
                self._link.send("close", self._number)

    async def _cancel(self, stream: int) -> None:
        """An agent may send a request and hang up at once. The server still gets it."""
        if stream in self._calls:
            call, task = self._calls[stream]
            if call.is_whole:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(call.sent.wait(), _TIME_TO_FINISH_SENDING)
            task.cancel()

    async def close(self) -> None:
        await asyncio.gather(*map(self._cancel, list(self._calls)))
        async with self._turn:
            if spare := await self._take_spare():
                spare[1].close()
            for client in self._clients:
                client.close()

    def handle(self, message: Message) -> None:
        verb, _, stream, fields, data = message
        if verb == "request":
            call = Call(fields, partial(self._reply, stream))
            self._calls[stream] = call, spawn(self._carry(stream, call))
        elif verb in ("data", "end") and stream in self._calls:
            call = self._calls[stream][0]
            call.body.put_nowait(data if verb == "data" else None)
            call.is_whole = call.is_whole or verb == "end"
        elif verb == "cancel":
            spawn(self._cancel(stream))
        elif verb == "secured":
            spawn(self.secure(fields["sni"], fields["alpn"]))
        elif verb == "raw":
            spawn(self._send_raw(data))

    def _reply(self, stream: int, verb: str, **fields: Any) -> None:
        self._link.send(verb, self._number, stream, **fields)


def _speaks_http2(streams: dialing.Streams) -> bool:
    tls = streams[1].get_extra_info("ssl_object")
    return tls is not None and tls.selected_alpn_protocol() == "h2"


class Forwarder:
    def __init__(self) -> None:
        self._finished = asyncio.get_running_loop().create_future()
        self._link = Link(self._on_message, lambda: self._finished.set_result(None))
        self._routes: dict[int, Route] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def serve(self, runner: socket.socket) -> None:
        report_crashes(self._link)
        await self._link.attach(runner)
        self._link.send("ready")
        await self._finished

    def _on_message(self, message: Message) -> None:
        number, fields = message.connection, message.fields
        if message.verb == "lookup":
            spawn(self._look_up(number, fields["name"]))
        elif message.verb == "dial":
            destination = dialing.Destination(fields["host"], fields["port"])
            self._routes[number] = Route(self._link, number, destination)
            spawn(self._routes[number].dial())
        elif message.verb == "sync":
            spawn(self._finish_sending())
        elif message.verb == "close" and number in self._routes:
            closing = spawn(self._routes.pop(number).close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)
        elif number in self._routes:
            self._routes[number].handle(message)

    async def _look_up(self, number: int, name: str) -> None:
        outcome = None
        try:
            if not dialing.may_use_proxy(name, 443):
                await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            outcome = dialing.lookup_outcome(error)
        self._link.send("looked-up", number, name=name, outcome=outcome)

    async def _finish_sending(self) -> None:
        if self._closing:
            await asyncio.wait(self._closing, timeout=_TIME_TO_FINISH_SENDING)
        self._link.send("synced")


async def _main(runner: socket.socket) -> None:
    await Forwarder().serve(runner)
    os._exit(0)  # without waiting for lookups that may never return


if __name__ == "__main__":
    asyncio.run(_main(socket.socket(fileno=int(sys.argv[1]))))
