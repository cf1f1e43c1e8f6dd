"""Handles the tokens that are made with a key: a JWT's signature, and Fernet's ciphertext.

Where the run knew the key, a replay gets a token that is made with the key's stand-in.
"""

import base64
import contextlib
import hmac
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

# Without its signature a JWT opens nothing, and clients read the expiry from the rest.
JWT = re.compile(rb"\.eyJ[\w-]{4,}+\.([\w-]{16,})")
FERNET = re.compile(rb"gAAAAA[\w-]{90,}+(?:=|%3D){0,2}")
FERNET_KEY = re.compile(rb"[\w+/-]{43}=")
_HEADER = re.compile(rb"eyJ[\w-]++\Z")
_LONGEST_HEADER = 512
_HASHES = {43: "sha256", 64: "sha384", 86: "sha512"}
"""By the length of the signature."""


class Jwt(NamedTuple):
    signed: bytes
    """Its header and its claims."""
    signature: bytes


def jwts_in(data: bytes) -> Iterator[Jwt]:
    for found in JWT.finditer(data):
        header = _HEADER.search(data, max(found.start() - _LONGEST_HEADER, 0), found.start())
        yield Jwt(data[header.start() if header else found.start() : found.start(1) - 1], found[1])


def sign(key: bytes, signed: bytes, algorithm: str) -> bytes:
    return base64.urlsafe_b64encode(hmac.digest(key, signed, algorithm)).rstrip(b"=")


def signer_of(token: Jwt, keys: Iterable[tuple[bytes, bytes]]) -> str:
    """Returns the algorithm and the placeholder of the key that made the signature, or ""."""
    algorithm = _HASHES.get(len(token.signature), "")
    for placeholder, key in keys if algorithm else ():
        if sign(key, token.signed, algorithm) == token.signature:
            return f"{algorithm} {placeholder.decode()}"
    return ""


def decrypt(token: bytes, key: bytes) -> tuple[bytes, int] | None:
    """Returns the text and the time of a Fernet token, if that is its key."""
    from cryptography.fernet import Fernet, InvalidToken  # slow to import

    token = token.replace(b"%3D", b"=")
    with contextlib.suppress(InvalidToken, ValueError):
        return Fernet(key).decrypt(token), Fernet(key).extract_timestamp(token)
    return None


def encrypt(text: bytes, key: bytes, time: int) -> bytes:
    from cryptography.fernet import Fernet

    return Fernet(key).encrypt_at_time(text, time)
