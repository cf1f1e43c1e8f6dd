"""The upstream side of one of the agent's connections. It lives as long as that does."""

import asyncio
import contextlib
import re
from collections.abc import Coroutine
from functools import partial
from typing import Any

import h2.exceptions
import h11

from replay_runner.gateway import dialing
from replay_runner.gateway.link import Link, Message
from replay_runner.gateway.upstream import Call, Http1Client, Http2Client
from replay_runner.gateway.wire import Wire
from replay_runner.tasks import spawn

TIME_TO_FINISH_SENDING = 10
_TIME_TO_BE_HEARD = 1
_TIME_TO_SPEAK = 2
_FAILURES = (OSError, h11.ProtocolError, h2.exceptions.H2Error)
# What HTTP servers send unasked: HTTP/2's settings, or a 408 before they hang up.
_HTTP_GREETING = re.compile(rb"\0\0.\x04\0{5}|HTTP/1\.", re.DOTALL)
# FTP, SSH, SMTP, POP3, IMAP, MySQL and NATS: the agent waits for a greeting, and no proxy applies.
_GREETING_PORTS = (21, 22, 25, 110, 143, 587, 2525, 3306, 4222)


class Route:
    def __init__(self, link: Link, number: int, destination: dialing.Destination) -> None:
        self._link, self._number, self._to = link, number, destination
        self._tls: tuple[str, tuple[str, ...]] | None = None
        self._spare: Wire | None = None
        """Dialled ahead of the first request, to learn whether the server is there."""
        self._wires: list[Wire] = []
        self._clients: list[Http1Client | Http2Client] = []
        self._calls: dict[int, tuple[Call, asyncio.Task[None]]] = {}
        self._is_raw = False
        self._listening: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        """Keeps the steps of setting up, and raw bytes, in the order in which they were asked."""
        self._setting_up = [spawn(self._dial())]

    async def _dial(self) -> None:
        host, port, outcome = self._to.host, self._to.port, None
        async with self._turn:
            if port in _GREETING_PORTS or not dialing.may_use_proxy(host, port):
                try:
                    self._keep_spare(self._own(await dialing.connect(host, port)))
                except OSError as error:
                    outcome = dialing.connect_outcome(error)
        self._link.send("dialed", self._number, outcome=outcome)

    def _own(self, wire: Wire) -> Wire:
        self._wires = [w for w in self._wires if not (w.has_ended and w.is_flushed)] + [wire]
        return wire

    def _keep_spare(self, wire: Wire) -> None:
        self._spare, self._listening = wire, spawn(self._relay(wire))

    async def _relay(self, wire: Wire) -> None:
        await wire.wait()
        while not self._is_raw and _HTTP_GREETING.match(wire.unread):
            await asyncio.sleep(_TIME_TO_SPEAK)
        with contextlib.suppress(OSError):
            while data := await wire.read():
                self._is_raw = True
                self._link.send("raw", self._number, data=data)
        await self._hang_up()

    async def _hang_up(self, error: str = "") -> None:
        """A request would dial again and record the failure, so the agent gets time to send one."""
        if not self._is_raw:
            await asyncio.sleep(_TIME_TO_SPEAK)
        self._link.send("close", self._number, error=error)

    def _take_spare(self) -> Wire | None:
        if self._listening:
            self._listening.cancel()
        spare, self._spare, self._listening = self._spare, None, None
        if spare and (spare.has_ended or spare.unread.startswith(b"HTTP/")):
            spare.close()
            return None
        return spare

    async def _open(self, spare: Wire | None, *, http1_only: bool = False) -> Wire:
        host, port = self._to.host, self._to.port
        proxy = dialing.proxy_for("https", host, port) if self._tls else None
        wire = spare or self._own(
            await (self._to.tunnel(proxy) if proxy else dialing.connect(host, port))
        )
        if self._tls:
            name, offers = self._tls
            await wire.secure(dialing.tls_context(("http/1.1",) if http1_only else offers), name)
        return wire

    async def _secure(self, sni: str | None, offers: list[str]) -> None:
        async with self._turn:
            self._tls = sni or self._to.host, tuple(offers)
            try:
                self._keep_spare(await self._open(self._take_spare()))
            except OSError as error:
                self._listening = spawn(self._hang_up(dialing.explain(error)))

    async def _client(self, head: dict[str, Any]) -> Http1Client | Http2Client:
        is_upgrade = any(name.lower() == "upgrade" for name, _ in head["headers"])
        self._clients = [client for client in self._clients if not client.wire.has_ended]
        for client in self._clients:
            if client.is_available and not (is_upgrade and isinstance(client, Http2Client)):
                return client
        spare = self._take_spare()
        if spare and is_upgrade and spare.speaks_http2:
            spare.close()
            spare = None
        proxy = None if self._tls else dialing.proxy_for("http", self._to.host, self._to.port)
        if proxy and not (is_upgrade or head["is_http2"]):
            wire = self._own(await self._to.connect_to_proxy(proxy))
            return Http1Client(wire, dialing.proxy_credentials(proxy))
        if proxy:  # proxies pass on only plain HTTP/1 requests
            wire = self._own(await self._to.tunnel(proxy))
        else:
            wire = spare or await self._open(None, http1_only=is_upgrade)
        if wire.speaks_http2 or (head["is_http2"] and not self._tls):
            return await Http2Client(wire).greeted()
        return Http1Client(wire, None)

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
            call.answered.set()
            self._calls.pop(stream, None)

    async def _send_raw(self, data: bytes) -> None:
        async with self._turn:
            try:
                if not self._spare:
                    self._take_spare()
                    self._keep_spare(await self._open(None))
                assert self._spare
                if data:
                    self._spare.write(data)
                else:
                    self._spare.write_end()
            except OSError as error:
                await self._hang_up(dialing.explain(error))

    async def _cancel(self, stream: int) -> None:
        """An agent may send a request and hang up at once. The server still gets it."""
        if stream in self._calls:
            call, task = self._calls[stream]
            if call.is_whole and not call.sent.is_set():
                await _at_most(TIME_TO_FINISH_SENDING, call.sent.wait())
                # Servers skip a request whose connection is gone by the time they come to it.
                await _at_most(_TIME_TO_BE_HEARD, call.answered.wait())
            task.cancel()

    async def _flush(self) -> None:
        if self._is_raw:
            async with self._turn:
                pass
        for wire in list(self._wires):
            await wire.flush()

    async def close(self) -> None:
        await asyncio.gather(*map(self._cancel, list(self._calls)))
        await _at_most(TIME_TO_FINISH_SENDING, self._flush())
        for task in self._setting_up:
            task.cancel()
        self._take_spare()
        for wire in self._wires:
            wire.close()

    @property
    def is_congested(self) -> bool:
        """Some of a request is waiting for the server to take it."""
        is_queued = any(not call.body.empty() for call, _ in self._calls.values())
        return is_queued or not all(wire.is_flushed for wire in self._wires)

    def throttle(self, is_on: bool) -> None:
        """Stops reading answers, or goes on."""
        for client in self._clients:
            client.wire.throttle(is_on)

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
            self._setting_up.append(spawn(self._secure(fields["sni"], fields["alpn"])))
        elif verb == "raw":
            self._is_raw = True
            spawn(self._send_raw(data))

    def _reply(self, stream: int, verb: str, **fields: Any) -> None:
        if stream in self._calls:
            self._calls[stream][0].answered.set()
        self._link.send(verb, self._number, stream, **fields)


async def _at_most(seconds: float, work: Coroutine[Any, Any, object]) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(work, seconds)
