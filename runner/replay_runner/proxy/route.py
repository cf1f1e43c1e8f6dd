"""The upstream side of one of the agent's connections. It lives as long as that does."""

import asyncio
import contextlib
import re
from collections.abc import Coroutine, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import SplitResult

import h2.exceptions
import h11

from replay_runner.base.tasks import spawn
from replay_runner.proxy import dialing, judging
from replay_runner.proxy import messages as m
from replay_runner.proxy.link import Link
from replay_runner.proxy.messages import Message
from replay_runner.proxy.standing import Standing
from replay_runner.proxy.upstream import Call, Http1Client, Http2Client
from replay_runner.proxy.upstream_socket import UpstreamSocket

TIME_TO_FINISH_SENDING = 10
_TIME_TO_BE_HEARD = 1
_TIME_TO_SPEAK = 2
_FAILURES = (OSError, h11.ProtocolError, h2.exceptions.H2Error)
# What HTTP servers send unasked: HTTP/2's settings, or a 408 before they hang up.
_HTTP_GREETING = re.compile(rb"\0\0.\x04\0{5}|HTTP/1\.", re.DOTALL)
# FTP, SSH, SMTP, POP3, IMAP, MySQL and NATS: the agent waits for a greeting, and no proxy applies.
_GREETING_PORTS = (21, 22, 25, 110, 143, 587, 2525, 3306, 4222)


class Route:
    def __init__(
        self,
        link: Link,
        number: int,
        destination: dialing.Destination,
        roots: judging.Roots | None = None,
        first: str = "",
    ) -> None:
        """`first` is a socket's name, which leads to a connection that the init has made already."""
        self._link, self._number, self._to = link, number, destination
        self._roots = roots or judging.Roots()
        self._standing: Standing | None = None
        """That of the certificate which the agent was shown."""
        self._tunnel: m.Tunnel | None = None
        """The agent's own CONNECT, which its proxy has accepted."""
        self._tls: tuple[str, tuple[str, ...]] | None = None
        self._expected: m.ExpectTls | None = None
        """How a new connection gets to where TLS begins, if that is inside another protocol."""
        self._spare: UpstreamSocket | None = None
        """Dialled ahead of the first request, to learn whether the server is there."""
        self._wires: list[UpstreamSocket] = []
        self._clients: list[Http1Client | Http2Client] = []
        self._calls: dict[int, tuple[Call, asyncio.Task[None]]] = {}
        self._is_raw = False
        self._listening: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        """Keeps the steps of setting up, and raw bytes, in the order in which they were asked."""
        self._setting_up = [spawn(self._dial(first))]

    async def _dial(self, first: str) -> None:
        to, outcome, code = replace(self._to, dialled=first) if first else self._to, None, None
        async with self._turn:
            if to.port in _GREETING_PORTS or not to.may_use_proxy:
                try:
                    self._keep_spare(self._own(await to.connect()))
                except OSError as error:
                    outcome, code = dialing.connect_outcome(error), error.errno
        self._link.send(m.Dialled(self._number, outcome, code))

    def _own(self, wire: UpstreamSocket) -> UpstreamSocket:
        self._wires = [w for w in self._wires if not (w.has_ended and w.is_flushed)] + [wire]
        return wire

    def _keep_spare(self, wire: UpstreamSocket) -> None:
        self._spare, self._listening = wire, spawn(self._relay(wire))

    async def _relay(self, wire: UpstreamSocket) -> None:
        await wire.wait()
        while not self._is_raw and _HTTP_GREETING.match(wire.unread):
            await asyncio.sleep(_TIME_TO_SPEAK)
        with contextlib.suppress(OSError):
            while data := await wire.read():
                self._is_raw = True
                self._link.send(m.Raw(self._number, data))
        await self._hang_up()

    async def _hang_up(self, error: str = "") -> None:
        """Closes after a pause, in which a request from the agent would dial again and record the failure."""
        if not self._is_raw:
            await asyncio.sleep(_TIME_TO_SPEAK)
        self._link.send(m.Close(self._number, error))

    def _take_spare(self) -> UpstreamSocket | None:
        if self._listening:
            self._listening.cancel()
        spare, self._spare, self._listening = self._spare, None, None
        if spare and (spare.has_ended or spare.unread.startswith(b"HTTP/")):
            spare.close()
            return None
        return spare

    def _proxy(self, scheme: str) -> SplitResult | None:
        return None if self._tunnel else self._to.proxy(scheme)

    async def _connect(self) -> UpstreamSocket:
        proxy = self._proxy("https") if self._tls and not self._expected else None
        wire = self._own(await (self._to.tunnel(proxy) if proxy else self._to.connect()))
        if self._tunnel:
            wire.write(self._tunnel.data)
            if not 200 <= (await dialing.read_head(wire))[1] < 300:
                wire.close()
                raise dialing.ProxyError("the proxy refused to open the tunnel again")
        if self._expected:
            await dialing.repeat_opening(wire, self._expected.opening, self._expected.reply)
        return wire

    async def _spare_or_new(self) -> UpstreamSocket:
        return self._take_spare() or await self._connect()

    async def _open(
        self, spare: UpstreamSocket | None, *, http1_only: bool = False
    ) -> UpstreamSocket:
        wire = spare or await self._connect()
        if self._tls:
            name, offers = self._tls[0], ("http/1.1",) if http1_only else self._tls[1]
            if self._standing:
                await judging.secure_alike(self._roots, wire, name, offers, self._standing)
            else:
                await wire.secure(dialing.tls_context(offers), name)
        return wire

    async def _ask_for_tunnel(self, request: m.Tunnel) -> None:
        async with self._turn:
            try:
                wire = await self._spare_or_new()
                wire.write(request.data)
                head, status = await dialing.read_head(wire)
            except OSError:
                wire, head, status = None, b"", 0
            if wire and 200 <= status < 300:
                self._tunnel = request
                self._link.send(m.Tunnelled(self._number, request.host, head))
                self._keep_spare(wire)
            else:
                self._link.send(m.NotTunnelled(self._number, status, head))
                self._spare = wire
                self._listening = spawn(self._relay_refusal(wire if status else None))

    async def _relay_refusal(self, wire: UpstreamSocket | None) -> None:
        """Relays a proxy's refusal until it hangs up, or the agent asks again, as with a password."""
        with contextlib.suppress(OSError):
            while wire and (data := await wire.read()):
                self._link.send(m.NotTunnelled(self._number, data=data))
        self._link.send(m.Close(self._number))

    async def _judge(self, sni: str | None, offers: Sequence[str], has_key: bool) -> None:
        """Shakes hands with the server while the agent's own handshake waits."""
        async with self._turn:
            host = self._tunnel.host if self._tunnel else self._to.host
            self._tls = sni or host, tuple(offers)
            may_ask = not self._roots.identity  # with one, no server is out of our reach
            try:
                if (
                    may_ask
                    and has_key
                    and await judging.asks_for_certificate(self._spare_or_new, self._tls[0])
                ):
                    self._link.send(m.Certify(self._number, is_mutual=True))
                    return
                # A database logs each handshake that fails, and its pool makes many.
                server = (self._to.host, self._to.port) if self._expected else None
                self._standing, self._spare = await judging.judge(
                    self._roots, self._spare_or_new, *self._tls, server
                )
            except OSError as error:
                self._link.send(m.NoHandshake(self._number, dialing.explain(error)))
                return
            # A cluster's client has its roots and its key in a file of settings, which we do not see.
            is_unknown = self._standing == Standing("nobody") and not self._expected
            may_be_cluster = may_ask and is_unknown and self._to.dialled and not has_key
            is_mutual = may_be_cluster and await judging.asks_for_certificate(
                self._connect, self._tls[0]
            )
            self._link.send(m.Certify(self._number, self._standing, bool(is_mutual)))

    async def _secure(self, sni: str | None, offers: Sequence[str]) -> None:
        async with self._turn:
            self._tls = self._tls or (sni or self._to.host, tuple(offers))
            try:
                judged = self._spare if self._standing else None
                self._keep_spare(wire := judged or await self._open(self._take_spare()))
                if self._expected or "postgresql" in offers:
                    self._link.send(m.ServerCertificate(self._number, wire.certificate))
            except OSError as error:
                self._listening = spawn(self._hang_up(dialing.explain(error)))

    async def _client(self, head: m.RequestHead) -> Http1Client | Http2Client:
        is_upgrade = any(name.lower() == "upgrade" for name, _ in head.headers)
        self._clients = [client for client in self._clients if not client.wire.has_ended]
        for client in self._clients:
            if client.is_available and not (is_upgrade and isinstance(client, Http2Client)):
                return client
        spare = self._take_spare()
        if spare and is_upgrade and spare.speaks_http2:
            spare.close()
            spare = None
        proxy = None if self._tls else self._proxy("http")
        if proxy and not (is_upgrade or head.is_http2):
            wire = self._own(await self._to.connect_to_proxy(proxy))
            return Http1Client(wire, dialing.proxy_credentials(proxy))
        if proxy:  # proxies pass on only plain HTTP/1 requests
            wire = self._own(await self._to.tunnel(proxy))
        else:
            wire = spare or await self._open(None, http1_only=is_upgrade)
        if wire.speaks_http2 or (head.is_http2 and not self._tls):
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
            call.reply(m.Drop(*call.head.key, dialing.explain(error)))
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
        """Cancels a call. A whole request still reaches the server, though the agent hung up at once."""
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
        """Whether some of a request is waiting for the server to take it."""
        is_queued = any(not call.body.empty() for call, _ in self._calls.values())
        return is_queued or not all(wire.is_flushed for wire in self._wires)

    def throttle(self, is_on: bool) -> None:
        """Stops reading answers, or goes on."""
        for client in self._clients:
            client.wire.throttle(is_on)

    def handle(self, message: Message) -> None:
        match message:
            case m.RequestHead(stream=stream):
                call = Call(message, self._reply)
                self._calls[stream] = call, spawn(self._carry(stream, call))
            case m.RequestData(stream=stream) if stream in self._calls:
                self._calls[stream][0].body.put_nowait(message.data)
            case m.RequestEnd(stream=stream) if stream in self._calls:
                call = self._calls[stream][0]
                call.body.put_nowait(None)
                call.is_whole, call.trailers = True, message.trailers
            case m.Cancel(stream=stream):
                spawn(self._cancel(stream))
            case m.Tunnel():
                self._setting_up.append(spawn(self._ask_for_tunnel(message)))
            case m.Hello(sni=sni, alpn=offers):
                if message.identity:
                    self._roots = self._roots.presenting(*message.identity)
                self._setting_up.append(spawn(self._judge(sni, offers, message.has_key)))
            case m.ExpectTls():
                self._expected = message
            case m.PassOn():
                if spare := self._take_spare():
                    spare.close()
                self._tls = self._standing = None
            case m.Secured(sni=sni, alpn=offers):
                self._setting_up.append(spawn(self._secure(sni, offers)))
            case m.Raw(data=data):
                self._is_raw = True
                spawn(self._send_raw(data))

    def _reply(self, part: m.OnStream) -> None:
        if part.stream in self._calls and not isinstance(part, m.Continue):
            self._calls[part.stream][0].answered.set()
        self._link.send(part)


async def _at_most(seconds: float, work: Coroutine[Any, Any, object]) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(work, seconds)
