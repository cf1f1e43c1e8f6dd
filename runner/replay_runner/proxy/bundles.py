"""Reads files of CA certificates."""

import base64
import binascii
import contextlib
import hashlib
import re
import ssl
from functools import cache
from pathlib import Path

import certifi

_BLOCK = re.compile(rb"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")


def fingerprint(certificate: bytes) -> str:
    return hashlib.sha256(certificate).hexdigest()[:32]


def certificates_in(text: bytes) -> dict[str, bytes]:
    """Returns each certificate's DER form, by its fingerprint."""
    found = {}
    for body in _BLOCK.findall(text):
        with contextlib.suppress(binascii.Error):
            certificate = base64.b64decode(body)
            found[fingerprint(certificate)] = certificate
    return found


def certificates_at(path: str | Path) -> dict[str, bytes]:
    try:
        return certificates_in(Path(path).read_bytes())
    except OSError:
        return {}


@cache
def public_roots() -> dict[str, bytes]:
    return certificates_at(certifi.where())


def private_among(roots: dict[str, bytes]) -> bytes:
    """Returns those that are not public roots, as the text of a CA file."""
    private = (root for name, root in roots.items() if name not in public_roots())
    return "".join(map(ssl.DER_cert_to_PEM_cert, private)).encode()
