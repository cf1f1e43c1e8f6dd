"""Ends the TLS of one of the agent's connections, with mitmproxy's layer and our certificates."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from mitmproxy.proxy import commands, context, events, layer
from mitmproxy.proxy.layers import tls
from OpenSSL import SSL

from replay_runner.proxy import messages as m
from replay_runner.proxy.issuers import Issuers
from replay_runner.proxy.standing import Standing


def begins_tls(data: bytes) -> bool:
    return data[0] == 0x16 and data[1:2] in (b"", b"\x03")


def _choose_protocol(_connection: SSL.Connection, offers: Sequence[bytes]) -> bytes:
    return next((name for name in (b"h2", b"http/1.1") if name in offers), offers[0])


@lru_cache(1024)
def _tls_context(issuers: Issuers, host: str, standing: Standing) -> SSL.Context:
    settings = SSL.Context(SSL.TLS_SERVER_METHOD)
    own, *others = issuers.chain(host, standing)
    settings.use_certificate(own)
    for certificate in others:
        settings.add_extra_chain_cert(certificate)
    settings.use_privatekey(issuers.main.server_key)
    settings.set_alpn_select_callback(_choose_protocol)
    return settings


def _handshake_failure(number: int, error: str) -> m.Message:
    """Says why a handshake failed. mitmproxy's own words name its options, and quote bytes in hex."""
    if error.startswith("Cannot parse ClientHello") or "does not speak TLS" in error:
        return m.Malformed(number, "its handshake was not valid TLS")
    if "protocol" in error or "TLS version" in error:
        return m.Malformed(number, "the client offered no TLS version from 1.2 on")
    return m.Rejected(number, error)


class _Outlet(layer.Layer):
    """Sits above the TLS layer, and gives us what it has decrypted."""

    def __init__(self, ctx: context.Context, deliver: Callable[[events.Event], None]) -> None:
        super().__init__(ctx)
        self._deliver = deliver

    def _handle_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        self._deliver(event)
        yield from ()


class TlsEnd:
    """Our end of one TLS connection. It touches no socket.

    After it has reported `Hello`, the handshake waits for `certify`.
    """

    def __init__(
        self,
        ctx: context.Context,
        issuers: Issuers,
        host: str,
        number: int,
        report: Callable[[m.Message], None],
    ) -> None:
        self._number = number
        self._client, self._issuers, self._host, self._report = ctx.client, issuers, host, report
        self._hello: tls.TlsStartClientHook | None = None
        self.is_over = False
        self._decrypted: list[bytes] = []
        self._outgoing: list[bytes] = []
        self._holds_tickets = False
        """TLS 1.3's session tickets wait for our first data. Sent at once, they reach a client's
        reading thread while another writes its request, and OpenSSL then loses the request."""
        _Outlet(ctx, lambda _: None)  # the TLS layer expects one beneath it
        self._layer = tls.ClientTLSLayer(ctx)
        self._layer.child_layer = _Outlet(ctx, self._on_decrypted)
        self._obey(self._layer.handle_event(events.Start()))

    def decrypt(self, data: bytes) -> bytes:
        self._obey(self._layer.handle_event(events.DataReceived(self._client, data)))
        plain, self._decrypted = b"".join(self._decrypted), []
        return plain

    def certify(self, standing: Standing) -> None:
        hook, self._hello = self._hello, None
        if hook:
            settings = _tls_context(self._issuers, self._client.sni or self._host, standing)
            hook.data.ssl_conn = SSL.Connection(settings)
            hook.data.ssl_conn.set_accept_state()
            self._obey(self._layer.handle_event(events.HookCompleted(hook)))

    def encrypt(self, data: bytes) -> None:
        self._holds_tickets = False
        self._obey(self._layer.send_data(data))

    def say_goodbye(self) -> None:
        self._holds_tickets = False
        if self._client.tls_established:
            with contextlib.suppress(SSL.Error):
                self._layer.tls.shutdown()
                self._obey(self._layer.tls_interact())

    def take_outgoing(self) -> bytes:
        if self._holds_tickets:
            return b""
        data, self._outgoing = b"".join(self._outgoing), []
        return data

    def _on_decrypted(self, event: events.Event) -> None:
        if isinstance(event, events.DataReceived):
            self._decrypted.append(event.data)
        elif isinstance(event, events.ConnectionClosed):
            self.is_over = True

    def _obey(self, orders: Iterable[commands.Command]) -> None:
        for order in list(orders):
            if isinstance(order, commands.SendData):
                self._outgoing.append(order.data)
            elif isinstance(order, commands.CloseConnection):
                self.is_over = True
            elif isinstance(order, commands.Log) and order.message.startswith("TLS Error"):
                self.is_over = True  # mitmproxy would go on waiting after a record it cannot read
            elif isinstance(order, tls.TlsStartClientHook):
                self._hello = order
                self._report(m.Hello(self._number, self._client.sni, self._offers()))
            elif isinstance(order, commands.StartHook):
                self._on_hook(order)
                self._obey(self._layer.handle_event(events.HookCompleted(order)))

    def _offers(self) -> list[str]:
        return [offer.decode("latin-1") for offer in self._client.alpn_offers]

    def _on_hook(self, hook: commands.StartHook) -> None:
        client = self._client
        if isinstance(hook, tls.TlsEstablishedClientHook):
            self._holds_tickets = client.tls_version == "TLSv1.3"
            self._report(m.Secured(self._number, client.sni, self._offers()))
        elif isinstance(hook, tls.TlsFailedClientHook):
            self._report(_handshake_failure(self._number, client.error or ""))
