"""Seals and opens a run's entropy seed and its salt.

The seed makes the run's random values again, and the salt lets a guess at a secret be tested.
A trace in format 1 holds both unsealed.
"""

import contextlib
import functools
import os
from typing import TYPE_CHECKING, Literal, NamedTuple

from replay_mocks.exchange import Body
from replay_runner.trace import sealing

if TYPE_CHECKING:
    from replay_runner.trace.reader import Trace
    from replay_runner.trace.store import Store

SEED_FILE = "seed"
"""Beside the chain of a trace that came in a bundle with its seed."""
SIZE = 32

type Kind = Literal["seed", "salt"]


class Opened(NamedTuple):
    value: bytes = b""
    why_not: str = ""
    """Why there is no value, though the trace holds one."""


def sealed(value: bytes, kind: Kind) -> Body:
    """Returns nothing where no key can be made, since the value must not be stored as it is."""
    with contextlib.suppress(sealing.NoKey):
        return Body(value and sealing.seal(value, kind))
    return Body()


def _open(stored: bytes, kind: Kind) -> Opened:
    try:
        return Opened(sealing.unseal(stored, kind) if sealing.is_sealed(stored) else stored)
    except sealing.SealError as error:
        return Opened(why_not=str(error))


def seed_of(trace: "Trace") -> Opened:
    opened = _open(trace.run.seed.read(), "seed")
    if not opened.value and (beside := trace.folder / SEED_FILE).is_file():
        return _open(beside.read_bytes(), "seed")
    return opened


def salt_of(trace: "Trace") -> Opened:
    if not trace.run.secret_salt.size:
        return Opened(why_not="no key could be made where it was recorded")
    return _open(trace.run.secret_salt.read(), "salt")


def salt_of_store(store: "Store") -> bytes:
    """Returns the salt of new traces, under which a secret has one placeholder in all of them."""
    try:
        return sealing.derive(b"salt " + store.salt_input())
    except sealing.NoKey:
        return _salt_of_this_process()


@functools.cache
def _salt_of_this_process() -> bytes:
    return os.urandom(SIZE)
