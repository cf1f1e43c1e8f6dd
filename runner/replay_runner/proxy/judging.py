"""Finds how a real server's certificate stands with the roots that the agent's clients may trust."""

import contextlib
import copy
import os
import ssl
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Literal

from replay_runner.proxy import bundles
from replay_runner.proxy.standing import Standing
from replay_runner.proxy.upstream_socket import UpstreamSocket

type Checks = Literal["all", "chain", "none"]
type Open = Callable[[], Awaitable[UpstreamSocket]]

_FILE_VARIABLES = (
    "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS", "DENO_CERT",
    "NIX_SSL_CERT_FILE", "PIP_CERT",
)  # fmt: skip
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
_HANDSHAKE, _CERTIFICATE_REQUEST = 22, 13
# By OpenSSL's verification codes. It looks at dates and names only once the chain is whole.
_OTHER_NAME = (62, 64)
_FAILURES = {
    9: Standing("public", flaw="expired"),
    10: Standing("public", flaw="expired"),
    18: Standing("nobody", flaw="self-signed"),
    19: Standing("nobody", flaw="unknown-root"),
}


class Roots:
    """The public roots, the machine's, and those in the CA files that the agent has loaded."""

    def __init__(self) -> None:
        self._own: dict[str, bytes] = {}
        self._contexts: dict[object, ssl.SSLContext] = {}
        self.identity: tuple[str, str] | None = None
        self.failures: dict[object, Standing] = {}
        """The servers whose chains do not verify with the roots so far."""
        self._prepared: Future[ssl.SSLContext] | None = None

    def prepare(self) -> None:
        """Begins to load the roots for the first handshake, which would wait 50 ms for them."""
        self._prepared = ThreadPoolExecutor(1).submit(self._with_common_roots)

    def presenting(self, certificate: str, key: str) -> "Roots":
        """Returns a view of these roots whose connections show a client certificate."""
        view = copy.copy(self)
        view.identity, view._prepared = (certificate, key), None
        view._public, view._machine = self._public, self._machine  # so that they are read once
        return view

    def _with_common_roots(self) -> ssl.SSLContext:
        _load(context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), self._public | self._machine)
        return context

    @cached_property
    def _public(self) -> dict[str, bytes]:
        """The public roots, with those in SSL_CERT_DIR, since a folder can be given no stand-ins."""
        roots = dict(bundles.public_roots())
        for folder in filter(None, os.environ.get("SSL_CERT_DIR", "").split(":")):
            for path in Path(folder).glob("*"):
                roots |= bundles.certificates_at(path)
        return roots

    @cached_property
    def _machine(self) -> dict[str, bytes]:
        paths = {*_SYSTEM_BUNDLES, ssl.get_default_verify_paths().openssl_cafile}
        paths |= {os.environ[name] for name in _FILE_VARIABLES if name in os.environ}
        return {k: v for path in paths for k, v in bundles.certificates_at(path).items()}

    def add(self, text: bytes) -> None:
        roots = {k: v for k, v in bundles.certificates_in(text).items() if k not in self._own}
        if roots:
            self.failures.clear()
        self._own |= roots
        for context in self._contexts.values():
            _load(context, roots)

    def context(self, offers: tuple[str, ...], checks: Checks) -> ssl.SSLContext:
        if (key := (offers, checks, self.identity)) not in self._contexts:
            if checks == "none":
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            else:
                prepared, self._prepared = self._prepared, None
                context = prepared.result() if prepared else self._with_common_roots()
            if self.identity:
                context.load_cert_chain(*self.identity)
            self._contexts[key] = context
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
            context.check_hostname = checks == "all"
            if checks == "none":
                context.verify_mode = ssl.CERT_NONE
            else:
                _load(context, self._own)
            if offers:
                context.set_alpn_protocols(offers)
        return self._contexts[key]

    def standing_of(self, wire: UpstreamSocket, flaw: str = "-") -> Standing:
        """Returns the standing of a connection whose chain has been verified."""
        anchor = bundles.fingerprint(wire.verified_chain[-1])
        if anchor in self._public:
            return Standing("public", anchor, flaw)
        return Standing("machine" if anchor in self._machine else "own", anchor, flaw)


def _load(context: ssl.SSLContext, roots: dict[str, bytes]) -> None:
    for certificate in roots.values():
        with contextlib.suppress(ssl.SSLError):  # the client cannot read it either
            context.load_verify_locations(cadata=certificate)


async def judge(
    roots: Roots, open_wire: Open, name: str, offers: tuple[str, ...], server: object = None
) -> tuple[Standing, UpstreamSocket | None]:
    """Shakes hands. There is no connection if the server's chain did not verify.

    A failure is remembered for a `server`, whose later handshakes then check nothing.
    """
    if server and (known := roots.failures.get(server)):
        await (wire := await open_wire()).secure(roots.context(offers, "none"), name)
        return known, wire
    try:
        try:
            await (wire := await open_wire()).secure(roots.context(offers, "all"), name)
            return roots.standing_of(wire), wire
        except ssl.SSLCertVerificationError as error:
            if error.verify_code not in _OTHER_NAME:
                raise
        await (wire := await open_wire()).secure(roots.context(offers, "chain"), name)
        return roots.standing_of(wire, "other-name"), wire
    except ssl.SSLCertVerificationError as error:
        standing = _FAILURES.get(error.verify_code, Standing("nobody"))
        if server and standing.scope == "nobody":
            roots.failures[server] = standing
        return standing, None


async def asks_for_certificate(open_wire: Open, name: str) -> bool:
    """Whether the server wants one of its client. The connection carries nothing."""
    kinds: list[int] = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    # The standard library has no public way to see the messages of a handshake.
    context._msg_callback = lambda _c, _d, _v, record, kind, _data: kinds.append(  # type: ignore[attr-defined]
        kind if record == _HANDSHAKE else 0
    )
    with contextlib.suppress(OSError), contextlib.closing(await open_wire()) as wire:
        await wire.secure(context, name)
    return _CERTIFICATE_REQUEST in kinds


async def secure_alike(
    roots: Roots, wire: UpstreamSocket, name: str, offers: tuple[str, ...], accepted: Standing
) -> None:
    """Secures a further connection for a client, with no fewer checks than that client has made."""
    if accepted.anchor == "-":  # it took a certificate that no check would pass
        await wire.secure(roots.context(offers, "none"), name)
        return
    checks: Checks = "chain" if accepted.flaw == "other-name" else "all"
    await wire.secure(roots.context(offers, checks), name)
    found = roots.standing_of(wire)
    if found.anchor != accepted.anchor and not found.scope == accepted.scope == "public":
        wire.close()
        raise ConnectionError("the server's certificate now comes from another CA")
