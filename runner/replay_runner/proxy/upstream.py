"""The forwarder's HTTP/1 and HTTP/2 clients. They never retry: a request leaves at most once."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import h2.config
import h2.connection
import h2.errors
import h2.events
import h2.exceptions
import h11

from replay_runner.base.tasks import spawn
from replay_runner.proxy import messages as m
from replay_runner.proxy.dialing import explain
from replay_runner.proxy.link import to_bytes, to_text
from replay_runner.proxy.upstream_socket import UpstreamSocket

_WINDOW = 1 << 24
_HOP_BY_HOP = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"transfer-encoding")


@dataclass
class Call:
    head: m.RequestHead
    reply: Callable[[m.OnStream], None]
    body: asyncio.Queue[bytes | None] = field(default_factory=asyncio.Queue)
    """None ends the request."""
    sent: asyncio.Event = field(default_factory=asyncio.Event)
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    is_whole: bool = False
    trailers: m.Headers = ()

    def on_interim(self, status: int) -> None:
        if status == 100 and self.head.expects_continue:
            self.reply(m.Continue(*self.head.key))


def _headers(head: m.RequestHead) -> m.Headers:
    return (*head.headers, ("Expect", "100-continue")) if head.expects_continue else head.headers


class Http1Client:
    """Carries one request at a time."""

    def __init__(self, wire: UpstreamSocket, proxy_headers: list[tuple[str, str]] | None) -> None:
        self.wire = wire
        self._proxy_headers = proxy_headers
        self._parser = h11.Connection(h11.CLIENT, max_incomplete_event_size=1 << 20)
        self._is_busy = False

    @property
    def is_available(self) -> bool:
        return self.wire.is_quiet and not self._is_busy

    def _request(self, head: m.RequestHead) -> h11.Request:
        headers, target = list(_headers(head)), head.target
        names = {name.lower() for name, _ in headers}
        if "host" not in names:
            cookies = [value for name, value in headers if name == "cookie"]
            headers = [("Host", head.authority), *(h for h in headers if h[0] != "cookie")]
            headers += [("cookie", "; ".join(cookies))] if cookies else []
        if not head.is_whole and not names & {"content-length", "transfer-encoding"}:
            headers.append(("Transfer-Encoding", "chunked"))
        if self._proxy_headers is not None or head.is_for_proxy:
            headers += self._proxy_headers or []
            target = f"{head.scheme}://{head.authority}{target}"
        # h11 accepts only ASCII here; clients such as curl send what they were given.
        spelled = "".join(c if c.isascii() else f"%{ord(c):02X}" for c in target)
        return h11.Request(method=head.method, target=spelled, headers=to_bytes(headers))

    async def _send_body(self, call: Call) -> None:
        with contextlib.suppress(OSError, h11.ProtocolError):  # the reading side reports it
            while (data := await call.body.get()) is not None:
                self.wire.write(self._parser.send(h11.Data(data)) or b"")
            self.wire.write(
                self._parser.send(h11.EndOfMessage(headers=to_bytes(call.trailers))) or b""
            )
            await self.wire.flush()
        call.sent.set()

    async def carry(self, call: Call) -> None:
        self._is_busy = True
        sending = None
        try:
            self.wire.write(self._parser.send(self._request(call.head)) or b"")
            sending = asyncio.create_task(self._send_body(call))
            await self._receive(call)
        finally:
            if sending:
                sending.cancel()
            if (
                self._parser.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}
                and not self._parser.trailing_data[0]
            ):
                self._parser.start_next_cycle()
                self._is_busy = False
            else:
                self.wire.close()

    async def _receive(self, call: Call) -> None:
        while True:
            event = self._parser.next_event()
            if event is h11.NEED_DATA:
                data = await self.wire.read()
                if not data and self._parser.their_state is h11.SEND_RESPONSE:
                    raise ConnectionError("the server closed the connection without an answer")
                self._parser.receive_data(data)
            elif isinstance(event, h11.Response | h11.InformationalResponse):
                if event.status_code >= 200 or event.status_code == 101:
                    reason, headers = event.reason.decode("latin-1"), event.headers.raw_items()
                    call.reply(
                        m.ResponseHead(*call.head.key, event.status_code, reason, to_text(headers))
                    )
                call.on_interim(event.status_code)
            elif isinstance(event, h11.Data):
                call.reply(m.ResponseData(*call.head.key, bytes(event.data)))
            elif isinstance(event, h11.EndOfMessage):
                call.reply(m.ResponseEnd(*call.head.key, to_text(event.headers)))
                return
            elif event is h11.PAUSED:
                await self._pass_through(call)
                return
            else:
                raise ConnectionError("the server closed the connection")

    async def _pass_through(self, call: Call) -> None:
        async def upwards() -> None:
            await call.sent.wait()
            while (data := await call.body.get()) is not None:
                if data:
                    self.wire.write(data)
                else:
                    self.wire.write_end()

        sending = asyncio.create_task(upwards())
        try:
            data = self._parser.trailing_data[0]
            while data := data or await self.wire.read():
                call.reply(m.ResponseData(*call.head.key, data))
                data = b""
            call.reply(m.ResponseEnd(*call.head.key))
        finally:
            sending.cancel()


class _GracefulConnection(h2.connection.H2Connection):
    """An h2 connection that outlives a GOAWAY, so that the streams it spares still get their answers."""

    def _receive_goaway_frame(self, frame: Any) -> tuple[list[Any], list[h2.events.Event]]:
        event = h2.events.ConnectionTerminated()
        event.last_stream_id = frame.last_stream_id
        return [], [event]


class Http2Client:
    """Carries many requests at once."""

    def __init__(self, wire: UpstreamSocket) -> None:
        self.wire = wire
        settings = h2.config.H2Configuration(validate_inbound_headers=False)
        self._h2 = _GracefulConnection(settings)
        self._h2.local_settings.initial_window_size = _WINDOW
        self._h2.local_settings.acknowledge()
        self._h2.initiate_connection()
        self._h2.increment_flow_control_window(_WINDOW)
        self._calls: dict[int, tuple[Call, asyncio.Future[None]]] = {}
        self._progress = asyncio.Event()
        self._is_retired = False
        self._has_settings = asyncio.Event()
        self._flush()
        self._reading = spawn(self._read())

    @property
    def is_available(self) -> bool:
        has_room = self._h2.open_outbound_streams < self._h2.remote_settings.max_concurrent_streams
        return has_room and not (self._is_retired or self._reading.done())

    async def greeted(self) -> Self:
        """Waits for the server's settings, which say how many streams it takes. It would refuse more."""
        await self._has_settings.wait()
        if self._reading.done():
            raise ConnectionError("the server did not answer in HTTP/2")
        return self

    def _flush(self) -> None:
        self.wire.write(self._h2.data_to_send())

    async def carry(self, call: Call) -> None:
        head, stream = call.head, self._h2.get_next_available_stream_id()
        pseudo = [(":method", head.method), (":scheme", head.scheme),
                  (":authority", head.authority), (":path", head.target)]  # fmt: skip
        headers = [
            h for h in to_bytes((*pseudo, *_headers(head))) if h[0].lower() not in _HOP_BY_HOP
        ]
        finished = asyncio.get_running_loop().create_future()
        self._calls[stream] = call, finished
        self._h2.send_headers(stream, headers, end_stream=head.is_whole)
        self._flush()
        sending = asyncio.create_task(self._send_body(stream, call))
        try:
            await finished
        finally:
            sending.cancel()
            del self._calls[stream]
            with contextlib.suppress(h2.exceptions.H2Error):
                self._h2.reset_stream(stream, h2.errors.ErrorCodes.CANCEL)
            self._flush()

    async def _send_body(self, stream: int, call: Call) -> None:
        with contextlib.suppress(OSError, h2.exceptions.H2Error):
            while (data := await call.body.get()) is not None:
                while data:
                    window = self._h2.local_flow_control_window(stream)
                    if (size := min(window, self._h2.max_outbound_frame_size)) > 0:
                        self._h2.send_data(stream, data[:size])
                        data = data[size:]
                        self._flush()
                    else:
                        self._progress.clear()
                        await self._progress.wait()
            if call.trailers:
                self._h2.send_headers(stream, to_bytes(call.trailers), end_stream=True)
            elif not call.head.is_whole:
                self._h2.end_stream(stream)
            self._flush()
            await self.wire.flush()
        call.sent.set()

    async def _read(self) -> None:
        problem = "the server closed the connection"
        try:
            while data := await self.wire.read():
                for event in self._h2.receive_data(data):
                    self._on_event(event)
                self._flush()
                self._progress.set()
        except (OSError, h2.exceptions.H2Error) as error:
            problem = explain(error)
        self.wire.close()
        self._has_settings.set()
        for _, finished in self._calls.values():
            if not finished.done():
                finished.set_exception(ConnectionError(problem))

    def _on_event(self, event: h2.events.Event) -> None:
        if isinstance(event, h2.events.RemoteSettingsChanged):
            self._has_settings.set()
        if isinstance(event, h2.events.ConnectionTerminated):
            self._is_retired = True
            for stream, (_, unserved) in self._calls.items():
                if stream > (event.last_stream_id or 0) and not unserved.done():
                    unserved.set_exception(ConnectionError("the server was shutting down"))
        if isinstance(event, h2.events.DataReceived):
            self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        call, finished = self._calls.get(getattr(event, "stream_id", 0), (None, None))
        if call is None or finished is None or finished.done():
            return
        if isinstance(event, h2.events.ResponseReceived):
            headers = to_text(event.headers)
            regular = tuple(pair for pair in headers if not pair[0].startswith(":"))
            if not (status := dict(headers).get(":status", "")).isdecimal():
                raise ConnectionError("the server's answer has no status")
            call.reply(m.ResponseHead(*call.head.key, int(status), headers=regular))
        elif isinstance(event, h2.events.InformationalResponseReceived):
            call.on_interim(100 if (b":status", b"100") in event.headers else 0)
        elif isinstance(event, h2.events.DataReceived) and event.data:
            call.reply(m.ResponseData(*call.head.key, event.data))
        elif isinstance(event, h2.events.TrailersReceived | h2.events.StreamEnded):
            call.reply(m.ResponseEnd(*call.head.key, to_text(getattr(event, "headers", ()))))
            finished.set_result(None)
        elif isinstance(event, h2.events.StreamReset):
            finished.set_exception(ConnectionError("the server reset the stream"))
