"""How the forwarder reaches a server: directly, or through the caller's proxy."""

import asyncio
import base64
import errno
import os
import socket
import ssl
import urllib.request
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import SplitResult, unquote, urlsplit

type Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

# The sandbox has one loopback name, so its localhost stands for both of the host's.
_LOOPBACK = {"127.0.0.1": ("127.0.0.1", "::1"), "::1": ("::1", "127.0.0.1")}


class ProxyError(OSError):
    pass


@lru_cache(1024)
def proxy_for(scheme: str, host: str, port: int) -> SplitResult | None:
    proxies = urllib.request.getproxies_environment()
    address = proxies.get(scheme) or proxies.get("all")
    names = (host, "localhost") if host in _LOOPBACK else (host,)
    bypass = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
    if not address or any(bypass(f"{name}:{port}", proxies) for name in names):
        return None
    return urlsplit(address if "://" in address else f"http://{address}")


def may_use_proxy(host: str, port: int) -> bool:
    return any(proxy_for(scheme, host, port) for scheme in ("http", "https"))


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


async def connect(host: str, port: int) -> Streams:
    first, *others = _LOOPBACK.get(host, (host,))
    try:
        return await asyncio.open_connection(
            first, port, happy_eyeballs_delay=0.25, all_errors=True
        )
    except ExceptionGroup as failures:
        for other in others:
            try:
                return await asyncio.open_connection(other, port)
            except OSError:
                continue
        raise failures.exceptions[0] from None


@dataclass(frozen=True)
class Destination:
    host: str
    port: int

    async def connect_to_proxy(self, proxy: SplitResult) -> Streams:
        if proxy.scheme not in ("http", "https") or not proxy.hostname:
            raise ProxyError(f"the proxy variables name a {proxy.scheme} proxy; use an HTTP one")
        try:
            streams = await connect(
                proxy.hostname, proxy.port or (443 if proxy.scheme == "https" else 80)
            )
        except OSError as error:
            raise ProxyError(f"the proxy {proxy.hostname} cannot be reached: {error}") from None
        if proxy.scheme == "https":
            await streams[1].start_tls(tls_context(()), server_hostname=proxy.hostname)
        return streams

    async def tunnel(self, proxy: SplitResult) -> Streams:
        reader, writer = await self.connect_to_proxy(proxy)
        target = f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"
        fields = "".join(f"{k}: {v}\r\n" for k, v in [("Host", target), *proxy_credentials(proxy)])
        writer.write(f"CONNECT {target} HTTP/1.1\r\n{fields}\r\n".encode())
        try:
            status = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")[0].decode("latin-1")
        except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            status = "no answer"
        if status.split()[1:2] != ["200"]:
            writer.close()
            raise ProxyError(f"the proxy refused the tunnel: {status}")
        return reader, writer


def lookup_outcome(error: OSError | UnicodeError) -> str:
    is_temporary = isinstance(error, OSError) and error.errno == socket.EAI_AGAIN
    return "lookup failed" if is_temporary else "name not found"


def connect_outcome(error: OSError) -> str:
    known = {errno.ECONNREFUSED: "refused", errno.ETIMEDOUT: "timed out"}
    return known.get(error.errno or 0, "unreachable")


def explain(error: BaseException) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate was not accepted ({error.verify_message}). "
            "If it is signed by a CA of your own, set SSL_CERT_FILE to that CA's file"
        )
    return str(error) or type(error).__name__
