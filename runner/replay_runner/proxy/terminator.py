"""Ends the agent's HTTP/1 and HTTP/2 with mitmproxy's protocol layers.

Only the layers that face a client are used. mitmproxy's master, addons and server side are never
built, so no path through this code opens a connection.
"""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import cast

from mitmproxy import connection, http, options
from mitmproxy.proxy import commands, context, events
from mitmproxy.proxy.layers.http import _events as http_events
from mitmproxy.proxy.layers.http._base import ReceiveHttp
from mitmproxy.proxy.layers.http._http1 import Http1Server
from mitmproxy.proxy.layers.http._http2 import Http2Server

from replay_runner.base import limits
from replay_runner.proxy import messages as m
from replay_runner.proxy.issuers import Issuers
from replay_runner.proxy.link import Link, to_bytes, to_text
from replay_runner.proxy.messages import Message
from replay_runner.proxy.tls import TlsEnd, begins_tls
from replay_runner.proxy.trailers import Http1ServerWithTrailers

_REQUEST_LINE = re.compile(rb"(?!CONNECT )[A-Z_-]{3,20} [/*h]\S* HTTP/(1\.[01]|2\.0)\r?\n")
_REQUEST_LINE_SO_FAR = re.compile(
    rb"[A-Z_-]{0,20}|(?!CONNECT )[A-Z_-]{3,20} ([/*h]\S*( [HTP/012.\r]{0,9})?)?"
)
_TUNNEL_HEAD = re.compile(rb"CONNECT \[?([\w.:-]+?)\]?:(\d{1,5}) HTTP/1\.[01]\r?\n(?:.+\n)*?\r?\n")
_NO_BODY = (101, 204, 304)
_TIME_TO_FINISH_LINE = 2
_LONG_HEAD = (
    f"its URL and headers are past the limit of {limits.megabytes(limits.HEAD_BYTES)}; "
    "send that data in the body"
)


@lru_cache(1)
def _options() -> options.Options:
    settings = options.Options()
    settings.add_option("validate_inbound_headers", bool, True, "")
    settings.add_option("normalize_outbound_headers", bool, True, "")
    return settings


def _size(headers: http.Headers) -> int:
    return sum(len(name) + len(value) for name, value in headers.fields)


class AgentConnection(asyncio.Protocol):
    def __init__(
        self,
        number: int,
        host: str,
        link: Link,
        issuers: Issuers,
        on_gone: Callable[[], object],
    ) -> None:
        self._number, self._host, self._link = number, host, link
        self._issuers, self._on_gone = issuers, on_gone
        self._client = connection.Client(
            peername=("sandbox", number),
            sockname=(host, 0),
            timestamp_start=time.time(),
            state=connection.ConnectionState.OPEN,
        )
        self._context = context.Context(self._client, _options())
        self._tls: TlsEnd | None = None
        self._http: Http1Server | Http2Server | None = None
        self._unsorted = b""
        self._is_raw = self._is_upgraded = self._is_closed = False
        self._is_tunnel = self._may_half_close = self._expects_tls = False
        self._for_tunnel: bytes | None = None
        """What the agent has sent after a CONNECT that is not answered yet."""
        self._hello: bytes | None = b""
        """What the agent has sent of a handshake that may still be passed on unread."""
        self._open: dict[int, http.Request] = {}
        self._trailers: dict[int, m.Headers] = {}
        self._unsent: set[int] = set()
        """The streams whose clients wait to be asked for the body."""
        self._dropped: set[int] = set()
        """HTTP/2 streams to reset, once the agent has taken what came before the failure."""
        self._chunked_stream: int | None = None
        """The latest stream of HTTP/1.1 whose answer has chunks."""
        self._outgoing: list[bytes] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        peer = self._transport.get_extra_info("peername")
        self._port = peer[1] if isinstance(peer, tuple) else 0

    def data_received(self, data: bytes) -> None:
        self._link.sent += 1  # progress, even where nothing is ready to be passed on
        if self._for_tunnel is not None:
            self._for_tunnel += data
            if len(self._for_tunnel) > limits.HEAD_BYTES:
                self._transport.pause_reading()
            return
        is_first = not (self._tls or self._http or self._is_raw or self._unsorted)
        may_begin_tls, self._expects_tls = is_first or self._expects_tls, False
        if may_begin_tls and begins_tls(data):
            self._tls = TlsEnd(
                self._context, self._issuers, self._host, self._number, self._link.send
            )
        if self._tls and self._hello is not None:
            self._hello += data
        if plain := self._tls.decrypt(data) if self._tls else data:
            self._receive(plain)
        if self._tls and self._tls.is_over:
            self._close()
        self.flush()

    def eof_received(self) -> bool:
        self._stop_sorting()
        if self._is_raw and not self._tls:
            self._link.send(m.Raw(self._number))  # empty: the agent has no more to say
            return True
        if self._may_half_close and not self._tls:
            for stream in self._open:
                self._link.send(m.RequestData(self._number, stream))  # empty too
            return True
        return False

    def connection_lost(self, exc: Exception | None) -> None:
        if exc:  # a write failed, but what the agent sent before it hung up is still there to read
            descriptor = self._transport.get_extra_info("socket").fileno()
            with contextlib.suppress(OSError):
                while not self._is_closed and (data := os.read(descriptor, 1 << 18)):
                    self.data_received(data)
        self._close()
        self._on_gone()

    def _receive(self, data: bytes) -> None:
        if self._is_closed:
            return
        if not self._http and not self._is_raw:
            data, self._unsorted = self._unsorted + data, b""
            may_ask_for_tunnel = data.startswith(b"CONNECT ") and not (self._tls or self._is_tunnel)
            if line := _REQUEST_LINE.match(data):
                kind = Http2Server if line[1] == b"2.0" else Http1ServerWithTrailers
                self._http = kind(self._context)
                self._feed_http(events.Start())
            elif may_ask_for_tunnel and (head := _TUNNEL_HEAD.match(data)):
                self._for_tunnel = data[head.end() :]
                host, port = head[1].decode(), int(head[2])
                self._link.send(m.Tunnel(self._number, host, port, head[0]))
                return
            elif may_ask_for_tunnel or _REQUEST_LINE_SO_FAR.fullmatch(data):
                if len(data) > limits.HEAD_BYTES:
                    self._refuse(_LONG_HEAD)
                    return
                self._unsorted = data
                # A bare `PING` looks like the start of a request, and its sender waits for us.
                asyncio.get_running_loop().call_later(
                    _TIME_TO_FINISH_LINE, self._stop_sorting, data
                )
                return
        if self._http:
            self._feed_http(events.DataReceived(self._client, data))
            self._reset_dropped()
            self._check_unparsed()
        else:
            self._is_raw = True
            self._link.send(m.Raw(self._number, data, self._port))

    def _check_unparsed(self) -> None:
        """Refuses an HTTP/1 request with too many unparsed bytes. HTTP/2 has limits of its own."""
        if isinstance(self._http, Http1Server) and not self._is_closed:
            waiting = len(self._http.buf)
            if not self._open and waiting > limits.HEAD_BYTES:
                self._refuse(_LONG_HEAD)
            elif waiting > limits.BODY_BYTES:
                self._refuse("the request was not valid HTTP")

    def _stop_sorting(self, only_if: bytes | None = None) -> None:
        if self._unsorted and only_if in (None, self._unsorted):
            self._is_raw = True
            self._link.send(m.Raw(self._number, self._unsorted))
            self._unsorted = b""

    def _refuse(self, error: str) -> None:
        self._link.send(m.Malformed(self._number, error))
        self._close(politely=True)

    def _feed_http(self, event: events.Event) -> None:
        assert self._http
        orders = list(self._http.handle_event(event))
        for order in orders:
            if isinstance(order, commands.SendData):
                self._write(order.data)
            elif isinstance(order, commands.CloseConnection):
                self._close(politely=True)
            elif isinstance(order, ReceiveHttp):
                self._report(order.event)
            elif isinstance(order, commands.Log) and isinstance(self._http, Http1Server):
                self._refuse("the request was not valid HTTP")
        # HTTP/2 also logs what is harmless, but then it does not close.
        kinds = set(map(type, orders))
        if (
            isinstance(self._http, Http2Server)
            and {commands.Log, commands.CloseConnection} <= kinds
        ):
            self._refuse("the request was not valid HTTP")

    def _report(self, event: events.Event) -> None:
        send, number = self._link.send, self._number
        if self._is_closed:
            if isinstance(event, http_events.RequestHeaders):
                self._refuse("the request was not valid HTTP")
        elif isinstance(event, http_events.RequestTrailers):
            self._trailers[event.stream_id] = to_text(event.trailers.fields)
            if _size(event.trailers) > limits.HEAD_BYTES:
                self._refuse(_LONG_HEAD)
        elif isinstance(event, http_events.RequestHeaders):
            self._report_request(event.stream_id, event.request, event.end_stream)
        elif isinstance(event, http_events.RequestData):
            self._unsent.discard(event.stream_id)
            send(m.RequestData(number, event.stream_id, event.data))
        elif isinstance(event, http_events.RequestEndOfMessage):
            self._unsent.discard(event.stream_id)
            send(m.RequestEnd(number, event.stream_id, self._trailers.pop(event.stream_id, ())))
        elif isinstance(event, http_events.RequestProtocolError):
            self._open.pop(event.stream_id, None)
            self._unsent.discard(event.stream_id)
            send(m.Cancel(number, event.stream_id))

    def _report_request(self, stream: int, request: http.Request, is_whole: bool) -> None:
        if len(request.data.path) + _size(request.headers) > limits.HEAD_BYTES:
            self._refuse(_LONG_HEAD)
            return
        if len(request.headers.get_all("host")) > 1:  # h2 4.3 checks only the last of them
            self._refuse("the request has more than one Host header")
            return
        self._open[stream] = request
        headers = request.headers.copy()
        if headers.get("expect", "").lower() == "100-continue":
            del headers["expect"]
            if not (is_whole or request.is_http10):
                self._unsent.add(stream)
        if headers.get("upgrade", "").lower() == "h2c":
            for name in ("upgrade", "http2-settings", "connection"):
                headers.pop(name, None)
        headers.pop("sec-websocket-extensions", None)  # so that frames stay readable
        head = m.RequestHead(
            self._number,
            stream,
            method=request.data.method.decode("latin-1"),
            scheme="https" if self._tls else "http",
            authority=request.data.authority.decode("latin-1") or headers.get("host", ""),
            target=request.data.path.decode("latin-1"),
            headers=to_text(headers.fields),
            is_whole=is_whole,
            expects_continue=stream in self._unsent,
            is_http2=request.is_http2,
            is_for_proxy=bool(request.authority) and not request.is_http2,
            proxied_scheme="" if request.is_http2 else request.scheme,
            port=self._port,
        )
        self._link.send(head)

    def handle(self, message: Message) -> None:
        """Carries out a message from the runner."""
        if self._is_closed:
            return
        match message:
            case m.Close():
                self._close(politely=True)
            case m.Raw(data=data):
                self._pass_raw(data)
            case m.ExpectTls():
                self._expects_tls = not self._tls
            case m.Certify(standing=standing) if self._tls:
                self._hello = None
                self._tls.certify(standing)
                if self._tls.is_over:
                    self._close()
            case m.PassOn() if self._hello:
                self._tls, self._is_raw = None, True
                self._link.send(m.Raw(self._number, self._hello))
            case m.Tunnelled(data=data, host=host):
                self._answer_tunnel(data, host)
            case m.NotTunnelled(data=data):
                self._answer_tunnel(data, None)
            case m.OnStream(stream=stream) if stream in self._open:
                self._answer(message)

    def _answer(self, part: m.OnStream) -> None:
        stream = part.stream
        match part:
            case m.Continue():
                self._send_continue(stream)
            case m.ResponseHead():
                self._send_head(part)
            case m.ResponseData(data=data):
                cuts = pairwise([0, *accumulate(part.sizes or [len(data)])])
                self._send_body(stream, [data[start:end] for start, end in cuts if end > start])
            case _ if self._is_upgraded:
                self._close()
            case m.Drop() if isinstance(self._http, Http1Server):
                self._close()
            case m.Drop():
                del self._open[stream]
                self._dropped.add(stream)
                self._reset_dropped()
            case m.ResponseEnd():
                if self._open.pop(stream).is_http2 and part.trailers:
                    trailers = http.Headers(to_bytes(part.trailers))
                    self._feed_http(http_events.ResponseTrailers(stream, trailers))
                else:
                    self._feed_http(http_events.ResponseEndOfMessage(stream))
                if stream in self._unsent and isinstance(self._http, Http1Server):
                    self._close(politely=True)  # its next bytes could be the body, or a request
                self._unsent.discard(stream)

    def _send_body(self, stream: int, chunks: list[bytes]) -> None:
        if (
            stream == self._chunked_stream
        ):  # the layer takes 30 µs for each of a stream's many chunks
            for chunk in chunks:
                self._write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        else:
            for chunk in chunks:
                self._feed_http(http_events.ResponseData(stream, chunk))

    def _send_continue(self, stream: int) -> None:
        self._unsent.discard(stream)
        if self._open[stream].is_http2:
            go_on = http.Response(b"HTTP/2.0", 100, b"", http.Headers(), None, None, 0, None)
            self._feed_http(http_events.ResponseHeaders(stream, go_on))
        else:
            self._write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _answer_tunnel(self, answer: bytes, host: str | None) -> None:
        """Answers a CONNECT. With a host, what follows is read as a connection to that host."""
        early, self._for_tunnel = self._for_tunnel, None
        self._write(answer)
        self.flush()
        self._transport.resume_reading()
        if host:
            self._host, self._is_tunnel = host, True
            if early:
                self.data_received(early)

    def _reset_dropped(self) -> None:
        for stream in list(self._dropped):
            assert isinstance(self._http, Http2Server)
            if not self._http.h2_conn.stream_buffers.get(stream):
                self._dropped.remove(stream)
                self._feed_http(
                    http_events.ResponseProtocolError(stream, "", http_events.ErrorCode.KILL)
                )

    def _pass_raw(self, data: bytes) -> None:
        if self._http:
            return
        self._stop_sorting()
        self._is_raw = True
        self._write(data)

    def _send_head(self, head: m.ResponseHead) -> None:
        stream, status, reason = head.stream, head.status, head.reason
        request, headers = self._open[stream], http.Headers(to_bytes(head.headers))
        has_body = request.method != "HEAD" and status not in _NO_BODY
        if has_body and "transfer-encoding" in headers:
            headers.pop("content-length", None)
        if has_body or request.is_http10:
            headers.pop("transfer-encoding", None)
        if has_body and "content-length" not in headers and request.is_http11:
            headers["Transfer-Encoding"] = "chunked"
            self._chunked_stream = stream
        elif status in _NO_BODY:
            headers.pop("transfer-encoding", None)
        response = http.Response(
            b"HTTP/1.1", status, reason.encode("latin-1", "replace"), headers, None, None, 0, None
        )
        is_grpc_failure = request.is_http2 and "grpc-status" in headers
        self._feed_http(http_events.ResponseHeaders(stream, response, end_stream=is_grpc_failure))
        if status == 101:
            self._is_upgraded = True
            # Docker's client ends its side of such a stream, and goes on reading.
            self._may_half_close = headers.get("upgrade", "").lower() != "websocket"
            self._feed_http(http_events.ResponseEndOfMessage(stream))

    def _write(self, data: bytes) -> None:
        (self._tls.encrypt if self._tls else self._outgoing.append)(data)

    def flush(self) -> None:
        data = self._tls.take_outgoing() if self._tls else b"".join(self._outgoing)
        self._outgoing.clear()
        if data and not self._transport.is_closing():
            self._transport.write(data)

    def _close(self, *, politely: bool = False) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        if politely and self._tls:
            self._tls.say_goodbye()
        self._stop_sorting()
        self.flush()
        self._transport.close()
        # Later than whatever the layers still have to report about this connection.
        asyncio.get_running_loop().call_soon(self._link.send, m.Close(self._number))
