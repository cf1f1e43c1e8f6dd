"""Finds private keys in PEM, describes them, and makes others of the same kind."""

import base64
import binascii
import contextlib
import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from replay_mocks.codecs import lazy

_BODY = lazy.compile(
    rb"PRIVATE KEY(?: BLOCK)?-----(?:\\++[rn]|\s)*+"
    rb"(?:(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{0,200}+(?:\\++[rn]|\s)++){0,4}+"
    rb"((?:(?:\\++[rn]|\s)*+(?:[A-Za-z0-9+/=]++|\\++/))++)(?:\\++[rn]|\s)*+-----END"
)
SHAPE = lazy.compile(r"key (pkcs8|traditional|openssh) (\w+) (\w+)(?: (\w+))?")
"""Its format, algorithm, size or curve, and the placeholder of its passphrase."""
_SHORTEST = 40
_SHORTEST_LINE = 16
_MOST_BITS = 4096
_OPENSSH = b"-----BEGIN OPENSSH PRIVATE KEY-----\n%b\n-----END OPENSSH PRIVATE KEY-----\n"


def bodies_in(data: bytes) -> Iterator[bytes]:
    """Yields what is between each key's first and last line, as the text spells it."""
    return (body for body in _BODY.findall(data) if len(body) >= _SHORTEST)


def on_one_line(body: bytes) -> bytes:
    return re.sub(rb"\\++[rn]?|\s", b"", body)


def long_lines(body: bytes) -> list[bytes]:
    return [line for line in body.split() if len(line) >= _SHORTEST_LINE]


def _load(body: bytes, passphrase: bytes | None) -> tuple[Any, str]:
    from cryptography.hazmat.primitives import serialization  # slow to import

    der = base64.b64decode(body)
    options: dict[str, Any] = {"unsafe_skip_rsa_key_validation": True}
    if der.startswith(b"openssh-key-v1"):
        return serialization.load_ssh_private_key(_OPENSSH % body, None), "openssh"
    key = serialization.load_der_private_key(der, passphrase, **options)
    # After its version, PKCS#8 has a sequence that names the algorithm.
    is_pkcs8 = passphrase or re.match(rb"\x30(?:\x82..|\x81.|.)\x02\x01.\x30", der, re.DOTALL)
    return key, "pkcs8" if is_pkcs8 else "traditional"


def describe(body: bytes, passphrases: Mapping[bytes, bytes]) -> str:
    """Returns "" for a key that does not load. `passphrases` are tried, and are by placeholder."""
    from cryptography.exceptions import UnsupportedAlgorithm

    for placeholder, passphrase in (b"", None), *passphrases.items():
        with contextlib.suppress(ValueError, TypeError, binascii.Error, UnsupportedAlgorithm):
            key, form = _load(on_one_line(body), passphrase)
            algorithm = type(key).__name__.strip("_").removesuffix("PrivateKey").lower()
            size = key.curve.name if hasattr(key, "curve") else getattr(key, "key_size", 0)
            return f"key {form} {algorithm} {size} {placeholder.decode()}".strip()
    return ""


def _generate(algorithm: str, size: str) -> Any:
    from cryptography.hazmat.primitives.asymmetric import dsa, ec, ed448, ed25519, rsa, x25519

    if algorithm == "rsa":
        return rsa.generate_private_key(65537, min(max(int(size), 1024), _MOST_BITS))
    if algorithm == "dsa":
        return dsa.generate_private_key(min(int(size), 2048))
    if algorithm == "ec":
        return ec.generate_private_key(getattr(ec, size.upper(), ec.SECP256R1)())
    kinds: dict[str, Any] = {"ed448": ed448.Ed448PrivateKey, "x25519": x25519.X25519PrivateKey}
    return kinds.get(algorithm, ed25519.Ed25519PrivateKey).generate()


@functools.cache
def make(placeholder: bytes, shape: str, passphrase: bytes) -> bytes:
    """Returns the lines of a new key, the same for each trace in a sweep. Raises ValueError."""
    from cryptography.hazmat.primitives import serialization

    if not (found := SHAPE.fullmatch(shape)):
        raise ValueError(shape)
    forms = serialization.PrivateFormat
    form = {"pkcs8": forms.PKCS8, "openssh": forms.OpenSSH}.get(found[1], forms.TraditionalOpenSSL)
    encryption = (
        serialization.BestAvailableEncryption(passphrase)
        if passphrase
        else serialization.NoEncryption()
    )
    pem = _generate(found[2], found[3]).private_bytes(serialization.Encoding.PEM, form, encryption)
    return b"\n".join(pem.splitlines()[1:-1])
