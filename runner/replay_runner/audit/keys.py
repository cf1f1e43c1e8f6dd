"""Ed25519 keys, as PEM or OpenSSH files, and the statements in JSON that they sign."""

import base64
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from replay_runner.base.errors import InputError

_MAKE_ONE = "Make a pair with `replay keygen FILE`."
type Statement = dict[str, Any]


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


class SignatureError(Exception):
    pass


@dataclass(frozen=True)
class Signed:
    """A statement whose signature fits, with the key that made it."""

    statement: Statement
    key: bytes


def _canonical(statement: Statement) -> bytes:
    return json.dumps(statement, sort_keys=True, separators=(",", ":")).encode()


def seal(statement: Statement, key: Ed25519PrivateKey) -> dict[str, Any]:
    return {
        "statement": statement,
        "key": base64.b64encode(key.public_key().public_bytes_raw()).decode(),
        "signature": base64.b64encode(key.sign(_canonical(statement))).decode(),
    }


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuses an object with a repeated key: another reader might take the value we did not check."""
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError
    return fields


def unseal(text: bytes) -> Signed:
    """Proves that the key named in it made it. Whether to trust that key is the caller's to say."""
    try:
        fields = json.loads(text, object_pairs_hook=_without_repeats)
        key, signature = (base64.b64decode(fields[n], validate=True) for n in ("key", "signature"))
        if len(fields) != 3 or not isinstance(fields["statement"], dict):
            raise ValueError
        Ed25519PublicKey.from_public_bytes(key).verify(signature, _canonical(fields["statement"]))
    except InvalidSignature:
        raise SignatureError("a signature does not fit its statement, so one was edited") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise SignatureError("a signature cannot be read") from None
    return Signed(fields["statement"], key)
