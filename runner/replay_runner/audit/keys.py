"""Ed25519 keys, as PEM or OpenSSH files."""

import hashlib
import os
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from replay_runner.base.errors import InputError

_MAKE_ONE = "Make a pair with `replay keygen FILE`."


def fingerprint(public: bytes) -> str:
    return hashlib.sha256(public).hexdigest()[:32]


def public_path(path: Path) -> Path:
    return Path(f"{path}.pub")


def generate(path: Path) -> str:
    """Writes the private key, and the public one beside it. Returns the fingerprint."""
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    files = (path, private, 0o600), (public_path(path), public, 0o644)
    for place, _, _ in files:
        if os.path.lexists(place):
            raise InputError(
                f"{place} exists, and a key is never overwritten. Choose another name."
            )
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        for place, data, mode in files:
            place.touch(mode, exist_ok=False)
            place.write_bytes(data)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Choose another place.") from None
    return fingerprint(key.public_key().public_bytes_raw())


def _load(path: Path) -> Ed25519PrivateKey | Ed25519PublicKey:
    key: object
    try:
        data = path.read_bytes().removeprefix(b"\xef\xbb\xbf").strip()
        if b"OPENSSH PRIVATE KEY" in data:
            key = serialization.load_ssh_private_key(data + b"\n", None)
        elif b"PRIVATE KEY" in data:
            key = serialization.load_pem_private_key(data, None)
        elif b"PUBLIC KEY" in data:
            key = serialization.load_pem_public_key(data)
        else:
            key = serialization.load_ssh_public_key(data)
    except OSError as error:
        # A key that was pasted in place of its path must not be printed.
        name = "given" if "PRIVATE KEY" in str(path) else path
        raise InputError(
            f"cannot read the key file {name}: {error.strerror}. {_MAKE_ONE}"
        ) from None
    except TypeError:
        raise InputError(f"{path} has a passphrase. Use a copy that has none.") from None
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(f"{path} is not a PEM or OpenSSH key. {_MAKE_ONE}") from None
    if not isinstance(key, Ed25519PrivateKey | Ed25519PublicKey):
        raise InputError(f"{path} is not an Ed25519 key. {_MAKE_ONE}")
    return key


def load_private(path: Path) -> Ed25519PrivateKey:
    if not isinstance(key := _load(path), Ed25519PrivateKey):
        raise InputError(f"{path} is a public key. Signing needs the private one.")
    return key


def load_public(path: Path) -> bytes:
    key = _load(path)
    return (key.public_key() if isinstance(key, Ed25519PrivateKey) else key).public_bytes_raw()
