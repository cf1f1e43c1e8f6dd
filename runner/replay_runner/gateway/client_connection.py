"""A client's connection. It answers a CONNECT, and hands everything else to a relay."""

import asyncio
import socket
from http import HTTPStatus
from typing import cast

import h11

from replay_runner.gateway.admission import Refusal
from replay_runner.gateway.relay import Relay, Shared
from replay_runner.gateway.settings import Upstream
from replay_runner.proxy.link import to_text

_CONNECT = b"CONNECT "
_TIME_TO_BE_ADMITTED = 120
_MOST_BEFORE_ADMISSION = 4 << 20


class ClientConnection(asyncio.Protocol):
    def __init__(self, shared: Shared, agent: Upstream | None = None) -> None:
        self._shared, self._agent = shared, agent
        self._relay: Relay | None = None
        self._early = b""
        self._received = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._client = (transport.get_extra_info("peername") or ("",))[0]
        end = transport.get_extra_info("socket")
        end.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        # asyncio sets this only on listeners of its own making. Without it an event can wait 40 ms.
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._timer = asyncio.get_running_loop().call_later(_TIME_TO_BE_ADMITTED, self._turn_away)

    def _turn_away(self) -> None:
        if not (self._relay and self._relay.is_admitted):
            self._transport.abort()

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self._relay:
            # A request is admitted in a later turn of the loop, long before this much has come.
            if self._received > _MOST_BEFORE_ADMISSION:
                self._turn_away()
            self._relay.connection.data_received(data)
            return
        self._early += data
        if not self._early[:1].isalpha():  # TLS, which is for tunnels
            self._transport.close()
        elif self._agent or not _CONNECT.startswith(self._early[: len(_CONNECT)]):
            self._hand_over(self._early, None)
        else:
            self._take_connect()

    def _take_connect(self) -> None:
        parser = h11.Connection(h11.SERVER)
        # Some clients leave out the Host header, which h11 asks for only in HTTP/1.1.
        parser.receive_data(self._early.replace(b" HTTP/1.1\r", b" HTTP/1.0\r", 1))
        try:
            request = parser.next_event()
        except h11.RemoteProtocolError:
            self._refuse(Refusal(400, "the CONNECT request is not valid HTTP."))
            return
        if not isinstance(request, h11.Request):
            return
        headers = tuple(to_text(request.headers))
        tunnel = self._shared.admission.tunnel(request.target.decode(), headers)
        if isinstance(tunnel, Refusal):
            if tunnel.status == 403:  # clients do not show the answer to a CONNECT
                self._shared.warn_once(f"a tunnel was refused: {tunnel.message}")
            self._refuse(tunnel)
        else:
            self._transport.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            self._hand_over(parser.trailing_data[0], tunnel)

    def _refuse(self, refusal: Refusal) -> None:
        response = self._shared.refusal(refusal)
        lines = [f"HTTP/1.1 {refusal.status} {HTTPStatus(refusal.status).phrase}"]
        lines += (f"{k}: {v}" for k, v in (*response.headers, ("connection", "close")))
        self._transport.write("\r\n".join([*lines, "", ""]).encode() + response.body.read())
        self._transport.close()

    def _hand_over(self, data: bytes, tunnel: Upstream | None) -> None:
        self._early = b""
        self._relay = Relay(
            self._shared, self._client, self._transport, tunnel=tunnel, agent=self._agent
        )
        if data:
            self._relay.connection.data_received(data)

    def pause_writing(self) -> None:
        if self._relay:
            self._relay.throttle(True)

    def resume_writing(self) -> None:
        if self._relay:
            self._relay.throttle(False)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        if self._relay:
            self._relay.connection.connection_lost(exc)
