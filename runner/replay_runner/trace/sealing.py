"""Encrypts what a trace cannot redact, with a key that lives outside the store.

Sealed bytes are a marker, the key's id, a nonce, and the AES-GCM ciphertext.
"""

import contextlib
import hmac
import os
import secrets
import tempfile
from pathlib import Path

from replay_runner.base.errors import InputError

MARKER = b"replay-sealed-1\n"
VARIABLE = "REPLAY_KEY"
VARIABLES = VARIABLE, "XDG_CONFIG_HOME"
"""Those that say where the key is."""
_SHORTEST_KEY = 32
_ID_BYTES = 8
_NONCE_BYTES = 12


class SealError(InputError):
    """The key is missing, or is not the right key."""


class NoKey(SealError):
    """No key is set, and none can be read or made."""


def key_path() -> Path:
    folder = os.environ.get("XDG_CONFIG_HOME", "")
    base = Path(folder if os.path.isabs(folder) else os.path.expanduser("~/.config"))
    return base / "replay-runner" / "key"


def is_sealed(data: bytes) -> bool:
    return data.startswith(MARKER)


def _make_key(path: Path) -> None:
    """Makes the key and links it into place, so that two first recordings use the same whole key."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as file:
        file.write(secrets.token_hex(32).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())
        with contextlib.suppress(FileExistsError):
            os.link(file.name, path)


def _key(*, create: bool) -> bytes:
    source, key = VARIABLE, os.fsencode(os.environ.get(VARIABLE, "")).strip()
    if not key:
        path = key_path()
        try:
            if create and not path.exists():
                _make_key(path)
            source, key = str(path), path.read_bytes().strip()
        except OSError as error:
            raise NoKey(
                f"there is no key: {VARIABLE} is not set, and {path} cannot be "
                f"{'made' if create else 'read'} ({error.strerror})"
            ) from None
    if len(key) < _SHORTEST_KEY:
        raise SealError(
            f"the key in {source} has fewer than {_SHORTEST_KEY} characters "
            "(`openssl rand -hex 32` makes one)"
        )
    return key


def _header(key: bytes) -> bytes:
    return MARKER + hmac.digest(key, b"id", "sha256")[:_ID_BYTES]


def derive(label: bytes) -> bytes:
    """Returns bytes that only the key's holder can work out. Makes the key on first use."""
    return hmac.digest(_key(create=True), b"derive " + label, "sha256")


def seal(data: bytes, purpose: str) -> bytes:
    """Makes the key on first use. What is sealed for one purpose does not open for another."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # slow to import

    key, nonce = _key(create=True), secrets.token_bytes(_NONCE_BYTES)
    cipher = AESGCM(hmac.digest(key, f"seal {purpose}".encode(), "sha256"))
    return _header(key) + nonce + cipher.encrypt(nonce, data, None)


def unseal(sealed: bytes, purpose: str) -> bytes:
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    key = _key(create=False)
    header = _header(key)
    if is_sealed(sealed) and not sealed.startswith(header):
        raise SealError("the recording was made with another key")
    start = len(header) + _NONCE_BYTES
    cipher = AESGCM(hmac.digest(key, f"seal {purpose}".encode(), "sha256"))
    try:
        return cipher.decrypt(sealed[len(header) : start], memoryview(sealed)[start:], None)
    except (InvalidTag, ValueError):
        raise SealError("the sealed bytes were changed or erased") from None


def key_if_any() -> bytes:
    with contextlib.suppress(SealError):
        return _key(create=False)
    return b""
