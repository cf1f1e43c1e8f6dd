"""The proxy's certificate authority. A sandbox's has a key of its own that never leaves memory."""

import ipaddress
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# Wide enough for any date to which a replay sets the clock.
_VALID = datetime(2000, 1, 1, tzinfo=UTC), datetime(2199, 1, 1, tzinfo=UTC)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


class Authority:
    def __init__(
        self,
        name: str = "Replay Runner sandbox CA",
        key: ec.EllipticCurvePrivateKey | None = None,
        server_key: ec.EllipticCurvePrivateKey | None = None,
    ) -> None:
        """images/network_requests.h holds OpenSSL's hash of the default name."""
        self._key = key or ec.generate_private_key(ec.SECP256R1())
        self._subject = _name(name)
        self.server_key = server_key or ec.generate_private_key(ec.SECP256R1())
        self.certificate = self.vouch_for(self)

    @property
    def pem(self) -> str:
        return self.certificate.public_bytes(serialization.Encoding.PEM).decode()

    def _draft(
        self, subject: x509.Name, key: ec.EllipticCurvePublicKey, until: datetime | None = None
    ) -> x509.CertificateBuilder:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return (
            x509.CertificateBuilder(self._subject, subject, key, x509.random_serial_number())
            .not_valid_before(_VALID[0])
            .not_valid_after(until or _VALID[1])
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
            .add_extension(issuer, critical=False)
        )

    def vouch_for(self, other: "Authority") -> x509.Certificate:
        """A CA certificate for the other's name and key."""
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        depth = 1 if other is self else 0
        return (
            self._draft(other._subject, other._key.public_key())
            .add_extension(x509.BasicConstraints(ca=True, path_length=depth), critical=True)
            .add_extension(usage, critical=True)
            .sign(self._key, hashes.SHA256())
        )

    def issue(self, host: str, until: datetime | None = None) -> x509.Certificate:
        return (
            self._draft(_name(host[:64]), self.server_key.public_key(), until)
            .add_extension(x509.SubjectAlternativeName([_alternative_name(host)]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .sign(self._key, hashes.SHA256())
        )

    def self_signed(self, host: str) -> x509.Certificate:
        return Authority(host[:64], self.server_key, self.server_key).issue(host)
