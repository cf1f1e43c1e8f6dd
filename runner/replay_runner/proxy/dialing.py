"""How the forwarder reaches a server: directly, or through the caller's proxy."""

import asyncio
import base64
import errno
import os
import re
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import cast
from urllib.parse import SplitResult, unquote, urlsplit

from replay_runner.proxy import messages as m
from replay_runner.proxy.upstream_socket import UpstreamSocket

# The sandbox has one loopback name, so its localhost stands for both of the host's.
_LOOPBACK = {"127.0.0.1": ("127.0.0.1", "::1"), "::1": ("::1", "127.0.0.1")}
_LONGEST_HEAD = 1 << 16
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_STATUS = re.compile(rb"HTTP/1\.[01] +(\d{3})")


class ProxyError(OSError):
    pass


@lru_cache(1024)
def proxy_for(scheme: str, host: str, port: int) -> SplitResult | None:
    if not any(name.lower().endswith("_proxy") for name in os.environ):
        return None
    import urllib.request  # a sixth of the forwarder's start-up

    proxies = urllib.request.getproxies_environment()
    address = proxies.get(scheme) or proxies.get("all")
    names = (host, "localhost") if host in _LOOPBACK else (host,)
    bypass = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
    if not address or any(bypass(f"{name}:{port}", proxies) for name in names):
        return None
    try:
        proxy = urlsplit(address if "://" in address else f"http://{address}")
        _ = proxy.port
    except ValueError:  # its text would quote the password
        raise ProxyError(
            f"{scheme.upper()}_PROXY is not a valid URL. Write it as http://USER:PASSWORD@HOST:PORT, "
            "with special characters percent-encoded"
        ) from None
    return proxy


def may_use_proxy(host: str, port: int) -> bool:
    try:
        return any(proxy_for(scheme, host, port) for scheme in ("http", "https"))
    except ProxyError:
        return True  # the request reports it


def proxy_credentials(proxy: SplitResult) -> list[tuple[str, str]]:
    if proxy.username is None:
        return []
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return [("Proxy-Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}")]


@lru_cache(8)
def tls_context(offers: tuple[str, ...]) -> ssl.SSLContext:
    context = ssl.create_default_context()  # it reads SSL_CERT_FILE and SSL_CERT_DIR
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which many company CAs fail
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE"):
        path = os.environ.get(name, "")
        if os.path.isfile(path) and path != os.environ.get("SSL_CERT_FILE"):
            context.load_verify_locations(path)
    if offers:
        context.set_alpn_protocols(offers)
    return context


async def connect(host: str, port: int) -> UpstreamSocket:
    first, *others = _LOOPBACK.get(host, (host,))
    # The abstract loop's signature lacks `all_errors`.
    create = cast(asyncio.BaseEventLoop, asyncio.get_running_loop()).create_connection
    try:
        return (
            await create(UpstreamSocket, first, port, happy_eyeballs_delay=0.25, all_errors=True)
        )[1]
    except UnicodeError:
        raise OSError(f"{host} is not a valid host name") from None
    except ExceptionGroup as failures:
        for other in others:
            try:
                return (await create(UpstreamSocket, other, port))[1]
            except OSError:
                continue
        raise failures.exceptions[0] from None


async def read_head(wire: UpstreamSocket) -> tuple[bytes, int]:
    """A proxy's answer to a CONNECT, and its status, which is 0 if there is none."""
    answer = b""
    while not (end := _END_OF_HEAD.search(answer)):
        if len(answer) > _LONGEST_HEAD or not (data := await wire.read()):
            return answer, 0
        answer += data
    wire.unread[:0] = answer[end.end() :]
    status = _STATUS.match(answer)
    return answer[: end.end()], int(status[1]) if status else 0


async def repeat_opening(wire: UpstreamSocket, parts: Sequence[str], reply: str) -> None:
    """Says on a new connection what the agent said before it began TLS, and awaits each reply."""
    for part in parts:
        wire.write(part.encode("latin-1"))
        answer = b""
        while not re.fullmatch(reply.encode(), answer):
            if len(answer) > _LONGEST_HEAD or not (data := await wire.read()):
                raise ConnectionError("the server did not offer TLS again")
            answer += data


@dataclass(frozen=True)
class Destination:
    host: str
    port: int
    dialled: str = ""
    """The IP address or the socket's path that a watched agent dialled. It is dialled as it is,
    since that agent has made its own choice of a proxy."""
    source: str = ""
    """The IP address to which that agent had bound its socket."""

    def proxy(self, scheme: str) -> SplitResult | None:
        return None if self.dialled else proxy_for(scheme, self.host, self.port)

    @property
    def may_use_proxy(self) -> bool:
        return not self.dialled and may_use_proxy(self.host, self.port)

    async def connect(self) -> UpstreamSocket:
        loop = asyncio.get_running_loop()
        if not self.dialled:
            return await connect(self.host, self.port)
        if self.dialled[0] in "/@":
            path = re.sub("^@", "\0", self.dialled)
            return (await loop.create_unix_connection(UpstreamSocket, path))[1]
        source = (self.source, 0) if self.source else None
        return (
            await loop.create_connection(UpstreamSocket, self.dialled, self.port, local_addr=source)
        )[1]

    async def connect_to_proxy(self, proxy: SplitResult) -> UpstreamSocket:
        if proxy.scheme not in ("http", "https") or not proxy.hostname:
            raise ProxyError(f"the proxy variables name a {proxy.scheme} proxy; use an HTTP one")
        try:
            wire = await connect(
                proxy.hostname, proxy.port or (443 if proxy.scheme == "https" else 80)
            )
        except OSError as error:
            raise ProxyError(f"the proxy {proxy.hostname} cannot be reached: {error}") from None
        if proxy.scheme == "https":
            await wire.secure(tls_context(()), proxy.hostname)
        return wire

    async def tunnel(self, proxy: SplitResult) -> UpstreamSocket:
        wire = await self.connect_to_proxy(proxy)
        target = f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
        fields = "".join(f"{k}: {v}\r\n" for k, v in [("Host", target), *proxy_credentials(proxy)])
        wire.write(f"CONNECT {target} HTTP/1.1\r\n{fields}\r\n".encode())
        head, status = await read_head(wire)
        if status != 200:
            wire.close()
            line = head.splitlines()[0].decode("latin-1") if status else "no answer"
            raise ProxyError(f"the proxy refused the tunnel: {line}")
        return wire


def lookup_outcome(error: OSError | UnicodeError) -> m.LookupFailure:
    is_temporary = isinstance(error, OSError) and error.errno == socket.EAI_AGAIN
    return "lookup failed" if is_temporary else "name not found"


def connect_outcome(error: OSError) -> m.DialFailure:
    known: dict[int, m.DialFailure] = {errno.ECONNREFUSED: "refused", errno.ETIMEDOUT: "timed out"}
    return known.get(error.errno or 0, "unreachable")


def explain(error: BaseException) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate was not accepted ({error.verify_message}). "
            "If it is signed by a CA of your own, set SSL_CERT_FILE to that CA's file"
        )
    return str(error) or type(error).__name__
