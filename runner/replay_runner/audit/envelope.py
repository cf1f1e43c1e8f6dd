"""A statement in JSON, with its signature and the key that made it."""

import base64
import json
from dataclasses import dataclass
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

type Statement = dict[str, Any]


class SignatureError(Exception):
    pass


@dataclass(frozen=True)
class Signed:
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
