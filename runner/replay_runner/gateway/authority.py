"""The forward proxy's CA. It is kept in the store, since agents must trust it across restarts."""

import contextlib
import os
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from replay_runner.base.errors import InputError
from replay_runner.proxy.certificates import Authority

NAME = "Replay Runner gateway CA"
KEY_FILE = "gateway-ca.key"


def _make_key(path: Path) -> None:
    text = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    partial = path.with_suffix(f".{os.urandom(4).hex()}")
    partial.touch(mode=0o600)
    try:
        partial.write_bytes(text)
        with contextlib.suppress(FileExistsError):  # another gateway was first
            os.link(partial, path)
    finally:
        partial.unlink()


def stored_authority(store: Path) -> Authority:
    """Loads or makes the CA. Its certificate follows from its key, so any copy stays valid."""
    path = store / KEY_FILE
    if not path.exists():
        _make_key(path)
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(
            f"{path} is damaged. Restore it, or delete it and give the agents the new /ca.pem."
        )
    return Authority(NAME, key)
