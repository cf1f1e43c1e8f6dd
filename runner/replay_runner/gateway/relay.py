"""Carries one client's requests to their upstreams and back, and takes notes on the way."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from replay_mocks.exchange import Ending, Headers, Response, without_headers
from replay_runner.base.tasks import spawn
from replay_runner.gateway import endpoints
from replay_runner.gateway.admission import Admission, Forward, Own, Refusal
from replay_runner.gateway.endpoints import Endpoints
from replay_runner.gateway.episodes import Episodes, Labels, labelled
from replay_runner.gateway.metrics import Metrics
from replay_runner.gateway.raw_exchange import LARGEST, RawExchange
from replay_runner.gateway.settings import Settings, Upstream
from replay_runner.proxy import base_urls
from replay_runner.proxy import messages as m
from replay_runner.proxy.dialing import Destination, ProxyError, proxy_for
from replay_runner.proxy.issuers import Issuers
from replay_runner.proxy.link import LocalLink
from replay_runner.proxy.messages import Message
from replay_runner.proxy.route import Route
from replay_runner.proxy.terminator import AgentConnection

_FOR_THE_PROXY = ("proxy-authorization", "proxy-connection")
_LARGE_UPLOAD = 4 << 20
_RECHECK = 0.002


@dataclass(frozen=True)
class Shared:
    """What all connections have in common."""

    settings: Settings
    admission: Admission
    episodes: Episodes
    endpoints: Endpoints
    metrics: Metrics
    issuers: Issuers
    warn_once: Callable[[str], None]

    def refusal(self, refusal: Refusal) -> Response:
        self.metrics.count("refused_total", str(refusal.status))
        return endpoints.refused(refusal)


@dataclass
class _Forwarded:
    raw: RawExchange
    forward: Forward
    route: Route


@dataclass
class _Local:
    """A request that the gateway answers itself, once it is whole, so that the client reads the answer."""

    decision: Own | Refusal
    head: m.RequestHead
    body: bytearray = field(default_factory=bytearray)


def _aside(note: Callable[..., None], *arguments: object) -> None:
    """Calls `note`, and only reports a fault in recording, so that the request goes on."""
    try:
        note(*arguments)
    except Exception as error:
        context = {"message": "recording failed", "exception": error}
        asyncio.get_running_loop().call_exception_handler(context)


def _is_behind_proxy(upstream: Upstream) -> bool:
    try:
        return bool(proxy_for(upstream.scheme, upstream.dialled_host, upstream.port))
    except ProxyError:
        return True  # the request reports it


class Relay:
    def __init__(
        self,
        shared: Shared,
        client: str,
        transport: asyncio.Transport,
        *,
        tunnel: Upstream | None = None,
        agent: Upstream | None = None,
    ) -> None:
        """With `agent`, the client is one of that agent's callers."""
        self._shared, self._client, self._transport = shared, client, transport
        self._tunnel, self._agent = tunnel, agent
        self._routes: dict[Upstream, Route] = {}
        self._forwarded: dict[int, _Forwarded] = {}
        self._local: dict[int, _Local] = {}
        self.is_admitted = bool(tunnel or agent)
        link = LocalLink(self._from_client, self._flush, transport.close)
        host = tunnel.host if tunnel else "localhost"
        self.connection = AgentConnection(0, host, link, shared.issuers, lambda: None)
        self.connection.connection_made(transport)

    def _flush(self) -> None:
        self.connection.flush()

    def throttle(self, is_full: bool) -> None:
        """Pauses or resumes the routes. A slow client must slow its server, not fill our memory."""
        for route in self._routes.values():
            route.throttle(is_full)

    async def _resume_after(self, route: Route) -> None:
        """Reads from the client again once a slow server has caught up."""
        while route.is_congested and not self._transport.is_closing():
            await asyncio.sleep(_RECHECK)
        self._transport.resume_reading()

    def _from_client(self, message: Message) -> None:
        stream = message.key[1]
        if isinstance(message, m.RequestHead):
            self._admit(stream, message)
        elif stream in self._local:
            self._take_local(stream, message)
        elif forwarded := self._forwarded.get(stream):
            forwarded.route.handle(message)
            if isinstance(message, m.RequestData):
                forwarded.raw.add("agent", message.data)
                if forwarded.raw.size > _LARGE_UPLOAD and self._transport.is_reading():
                    self._transport.pause_reading()
                    spawn(self._resume_after(forwarded.route))
            elif isinstance(message, m.RequestEnd):
                forwarded.raw.headers += message.trailers
            elif isinstance(message, m.Cancel):
                self._finish_exchange(stream, "cancelled")
        elif isinstance(message, m.Close):
            for stream in list(self._forwarded):
                self._finish_exchange(stream, "cancelled")
            for route in self._routes.values():
                spawn(route.close())
        elif isinstance(message, m.Hello):
            self.connection.handle(m.Certify())
        elif isinstance(message, m.Raw | m.Tunnel):
            self._transport.close()
        elif isinstance(message, m.Rejected) and self._tunnel:
            self._shared.warn_once(
                f"a client does not trust the gateway's certificate for {self._tunnel.host}. "
                "Have it load the CA that /ca.pem serves, or give it a base URL."
            )

    def _admit(self, stream: int, head: m.RequestHead) -> None:
        admission = self._shared.admission
        decision: Forward | Own | Refusal
        if self._agent:
            decision = Forward(self._agent, head.target)
        elif self._tunnel:
            decision = admission.in_tunnel(head, self._tunnel)
        else:
            decision = admission.request(head)
        if isinstance(decision, Forward):
            self.is_admitted = True
            self._forward(stream, head, decision)
        else:
            self.is_admitted |= isinstance(decision, Own) and decision.name == "hooks"
            self._local[stream] = _Local(decision, head)
            if head.expects_continue:
                self.connection.handle(m.Continue(0, stream))

    def _take_local(self, stream: int, message: Message) -> None:
        local = self._local[stream]
        if isinstance(message, m.RequestData):
            if isinstance(local.decision, Own) and len(local.body) <= LARGEST:
                local.body += message.data
            return
        del self._local[stream]
        if not isinstance(message, m.RequestEnd):
            return
        if isinstance(local.decision, Refusal):
            response = self._shared.refusal(local.decision)
        else:
            labels = Labels.of(local.head.headers, self._shared.settings.run_header)
            response = self._shared.endpoints.answer(
                local.decision, bytes(local.body), labels, self._client
            )
        body = b"" if local.head.method == "HEAD" else response.body.read()
        self.connection.handle(m.ResponseHead(0, stream, response.status, "", response.headers))
        self.connection.handle(m.ResponseData(0, stream, body))
        self.connection.handle(m.ResponseEnd(0, stream))

    def _forward(self, stream: int, head: m.RequestHead, forward: Forward) -> None:
        shared, upstream, via = self._shared, forward.upstream, forward.via
        headers: Headers = without_headers(head.headers, *_FOR_THE_PROXY)
        authority = upstream.authority
        if self._agent:  # it builds links from the name by which it was called
            if not _is_behind_proxy(upstream):  # which would go to whatever host a caller names
                authority = head.authority or authority
            headers = labelled(headers, shared.settings.run_header)
        headers = tuple((k, authority if k.lower() == "host" else v) for k, v in headers)
        target = os.fsdecode(forward.target.encode("latin-1"))
        raw = RawExchange(
            head.method, f"{upstream.scheme}://{authority}{target}", headers, upstream.address,
            inbound=bool(self._agent), continued=False if head.expects_continue else None,
            base_url=f"http://{head.authority}/{via.name} {upstream.url}" if via else "",
        )  # fmt: skip
        route = self._route(upstream, speaks_http2=head.is_http2)
        self._forwarded[stream] = _Forwarded(raw, forward, route)
        changed = replace(
            head,
            scheme=upstream.scheme,
            authority=authority,
            target=forward.target,
            headers=headers,
            is_for_proxy=False,
            is_http2=head.is_http2 and not self._agent,
        )
        route.handle(changed)
        kind = "inbound" if self._agent else "base_url" if via else "proxy"
        shared.metrics.count("requests_total", kind)
        labels = Labels.of(headers, shared.settings.run_header)
        _aside(shared.episodes.begin, raw, labels, self._client)

    def _route(self, upstream: Upstream, *, speaks_http2: bool) -> Route:
        if upstream not in self._routes:
            link = LocalLink(self._from_server, self._flush, self._transport.close)
            destination = Destination(upstream.dialled_host, upstream.port)
            route = self._routes[upstream] = Route(link, 0, destination)
            if upstream.scheme == "https":
                offers = ["h2", "http/1.1"] if speaks_http2 else ["http/1.1"]
                route.handle(m.Secured(0, upstream.host, offers))
        return self._routes[upstream]

    def _from_server(self, message: Message) -> None:
        stream = message.key[1]
        # News of a hang-up takes more turns of the loop than an answer, which the client never got.
        if self._transport.is_closing() or not (forwarded := self._forwarded.get(stream)):
            return
        raw, forward = forwarded.raw, forwarded.forward
        upstream, via = forward.upstream, forward.via
        if isinstance(message, m.ResponseData):
            raw.add("server", message.data)
        elif isinstance(message, m.Continue):
            raw.continued = True
        elif isinstance(message, m.ResponseHead):
            raw.answer(message.status, message.reason, message.headers)
            if via:
                message.headers = tuple(
                    base_urls.redirected(message.headers, raw.url, upstream.url, via.prefix)
                )
        self.connection.handle(message)
        if isinstance(message, m.ResponseEnd):
            raw.trailers = message.trailers
            self._finish_exchange(stream, "complete")
        elif isinstance(message, m.Drop):
            self._shared.metrics.count("upstream_errors_total")
            if not raw.status:
                self._shared.warn_once(f"a request to {upstream.url} failed: {message.error}.")
            self._finish_exchange(stream, "dropped", message.error)

    def _finish_exchange(self, stream: int, ending: Ending, error: str = "") -> None:
        raw = self._forwarded.pop(stream).raw
        raw.end(ending, error)
        self._flush()  # the client need not wait for our notes
        _aside(self._shared.episodes.finish, raw)
