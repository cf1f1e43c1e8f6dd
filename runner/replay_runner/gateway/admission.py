"""Decides where a request may go. Nothing is forwarded that is not admitted here."""

import base64
import hmac
from dataclasses import dataclass

from replay_mocks.exchange import Headers, header
from replay_runner.gateway.settings import OWN_NAMES, TOKEN_VARIABLE, Settings, Upstream, is_local
from replay_runner.proxy import messages as m
from replay_runner.proxy.base_urls import Target

_PUBLIC = ("healthz", "ca.pem")


@dataclass(frozen=True)
class Forward:
    upstream: Upstream
    target: str
    via: Target | None = None
    """For a request to a base URL."""


@dataclass(frozen=True)
class Own:
    """One of the gateway's own endpoints."""

    name: str
    rest: str


@dataclass(frozen=True)
class Refusal:
    status: int
    message: str


def _credential(value: str) -> str:
    scheme, _, rest = value.partition(" ")
    if scheme.lower() != "basic":
        return rest.strip()
    try:
        user, _, password = base64.b64decode(rest).decode("latin-1").partition(":")
    except ValueError:
        return ""
    return password or user


def _server(scheme: str, authority: str) -> tuple[str, int]:
    parsed = Upstream.parse(f"{scheme}://{authority}")
    return (parsed.host, parsed.port) if parsed and not parsed.path else ("", 0)


class Admission:
    def __init__(self, settings: Settings, port: int) -> None:
        self._settings, self._port = settings, port

    def _has_token(self, *offered: str) -> bool:
        token = self._settings.token.encode()
        return not token or any(hmac.compare_digest(token, each.encode()) for each in offered)

    def _without_proxy_token(self, headers: Headers) -> Refusal | None:
        if self._has_token(_credential(header(headers, "proxy-authorization"))):
            return None
        return Refusal(407, "it needs its token. Set the proxy to http://replay:TOKEN@HOST:PORT.")

    def _upstreams_at(self, server: tuple[str, int]) -> list[Upstream]:
        return [u for u in self._settings.upstreams.values() if (u.host, u.port) == server]

    def tunnel(self, authority: str, headers: Headers) -> Upstream | Refusal:
        """Admits or refuses a CONNECT. Each request inside is admitted by itself."""
        if refusal := self._without_proxy_token(headers):
            return refusal
        found = self._upstreams_at(_server("https", authority))
        return found[0] if found else _not_configured(f"https://{authority}")

    def in_tunnel(self, head: m.RequestHead, tunnel: Upstream) -> Forward | Refusal:
        server = _server(head.scheme, head.authority)
        if head.authority and server[0] != tunnel.host:
            return Refusal(421, f"this tunnel leads to {tunnel.authority} alone.")
        return self._proxied(head.scheme, (tunnel.host, tunnel.port), head)

    def _proxied(
        self, scheme: str, server: tuple[str, int], head: m.RequestHead
    ) -> Forward | Refusal:
        for upstream in self._upstreams_at(server):
            if upstream.scheme == scheme and upstream.covers(head.target):
                return Forward(upstream, head.target)
        return _not_configured(f"{scheme}://{head.authority}")

    def request(self, head: m.RequestHead) -> Forward | Own | Refusal:
        scheme = head.proxied_scheme or "http"
        host, port = _server(scheme, head.authority)
        if head.is_for_proxy and not (is_local(host) and port == self._port):
            refusal = self._without_proxy_token(head.headers)
            return refusal or self._proxied(scheme, (host, port), head)
        if not (self._settings.token or is_local(host)):
            # A web page can make a name of its own resolve to loopback.
            return Refusal(403, f"call it by a loopback address, or give it {TOKEN_VARIABLE}.")
        return self._by_name(Target.parse(head.target), head.headers)

    def _by_name(self, target: Target, headers: Headers) -> Forward | Own | Refusal:
        # On the way to an upstream, that header holds the upstream's key.
        bearer = _credential(header(headers, "authorization")) if target.name in OWN_NAMES else ""
        if target.name not in _PUBLIC and not self._has_token(target.token, bearer):
            return Refusal(401, "it needs its token. Begin the path with /token=TOKEN.")
        if target.name in OWN_NAMES:
            return Own(target.name, target.rest)
        upstreams = self._settings.upstreams
        if not (upstream := upstreams.get(target.name)):
            known = ", ".join(f"/{name}" for name in upstreams) or "/NAME, given --upstream"
            return Refusal(404, f"no upstream has that name. A path begins with {known}.")
        if not upstream.covers(target.beneath(upstream.path)):
            return Refusal(403, f"the path leads out of {upstream.url}.")
        return Forward(upstream, target.beneath(upstream.path), target)


def _not_configured(origin: str) -> Refusal:
    return Refusal(
        403,
        f"no upstream covers this request. Start the gateway with --upstream NAME={origin}, "
        "or put the host in the agent's NO_PROXY.",
    )
