"""Makes the certificates by which a client's own trust decides a handshake with the proxy.

Each real root has a stand-in. A client that loads a CA file is given the stand-ins of the roots in
it, and is shown a certificate from the stand-in of the real server's root. The proxy's main CA
signs the stand-in of a public root too, so that a public bundle needs only one addition.
"""

from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from replay_runner.proxy import bundles
from replay_runner.proxy.certificates import Authority
from replay_runner.proxy.standing import Standing

_MOST_PINNED_ROOTS = 16
"""A file with more public roots than this is taken for a public bundle."""
_PAST = datetime(2001, 1, 1, tzinfo=UTC)


def _is_identity(certificates: dict[str, bytes]) -> bool:
    """Whether this is a chain that a server presents, which TLS libraries open just like roots."""
    try:
        first = x509.load_der_x509_certificate(next(iter(certificates.values())))
        is_ca = any(getattr(extension.value, "ca", False) for extension in first.extensions)
        return not is_ca and first.issuer != first.subject
    except (StopIteration, ValueError, x509.DuplicateExtension, x509.InvalidVersion):
        return False


class Issuers:
    def __init__(self, main: Authority) -> None:
        self.main = main
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._authorities: dict[str, Authority] = {}

    def _of(self, anchor: str) -> Authority:
        if anchor not in self._authorities:
            name = f"Replay Runner stand-in {anchor}"
            self._authorities[anchor] = Authority(name, self._key, self.main.server_key)
        return self._authorities[anchor]

    def additions(self, roots: dict[str, bytes], *, with_public: bool) -> bytes:
        """What to append to a CA file that holds these roots."""
        if _is_identity(roots):
            roots = {}
        public = roots.keys() & bundles.public_roots().keys()
        is_public_bundle = len(public) > _MOST_PINNED_ROOTS
        authorities = [self._of(r) for r in roots if not (is_public_bundle and r in public)]
        authorities += [self.main] if is_public_bundle or with_public else []
        encoding = serialization.Encoding.PEM
        return b"".join(authority.certificate.public_bytes(encoding) for authority in authorities)

    def chain(self, host: str, standing: Standing) -> list[x509.Certificate]:
        """The server's certificate comes first. Its key is the main CA's `server_key`."""
        if standing.flaw == "self-signed":
            return [self.main.self_signed(host)]
        is_public, is_nobodys = standing.scope == "public", standing.scope == "nobody"
        issuer = self._of("for an unknown root" if is_nobodys else standing.anchor)
        if is_public and standing.anchor == "-":
            issuer = self.main
        name = "another-name.invalid" if standing.flaw == "other-name" else host
        chain = [issuer.issue(name, until=_PAST if standing.flaw == "expired" else None)]
        if is_public and issuer is not self.main:
            chain.append(self.main.vouch_for(issuer))
        elif standing.flaw == "unknown-root":
            chain.append(issuer.certificate)
        return chain
