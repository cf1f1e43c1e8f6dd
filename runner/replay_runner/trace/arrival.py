"""How an imported trace came into this store. It is a file beside the chain, and no part of it."""

import time
from pathlib import Path

from pydantic import ValidationError

from replay_mocks.exchange import Model

FILE = "arrival.json"


class Arrival(Model):
    at: float = 0
    in_bundle: bool = True
    trusted: bool = False
    """The user has agreed to run the command and the code that came in the bundle."""


def of(folder: Path) -> Arrival | None:
    """Returns a trace's arrival, or None if made here. An unreadable file means an untrusted bundle."""
    try:
        return Arrival.model_validate_json((folder / FILE).read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError):
        return Arrival()


def note(folder: Path, *, in_bundle: bool) -> None:
    _write(folder, Arrival(at=time.time(), in_bundle=in_bundle))


def note_saved(folder: Path) -> None:
    """Notes a baseline from `replays/`. Its command is trusted as the code beside it is."""
    _write(folder, Arrival(trusted=True))


def trust(folder: Path) -> None:
    if arrival := of(folder):
        _write(folder, arrival.model_copy(update={"trusted": True}))


def _write(folder: Path, arrival: Arrival) -> None:
    (folder / FILE).write_text(arrival.model_dump_json() + "\n")
