"""The finished sweeps of a store."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from replay_runner.errors import InputError
from replay_runner.sweep.report import FORMAT, Sweep
from replay_runner.trace.store import Store


def folder_of(store: Store) -> Path:
    return store.root / "sweeps"


def read(path: Path) -> Sweep:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT:
            raise InputError(f"{path} was written by a newer Replay Runner. Upgrade replay-runner.")
        return Sweep.model_validate(fields)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(
            f"{path} is not a sweep's report. Write one with `replay sweep --json > FILE`."
        ) from None


def newest_first(store: Store) -> Iterator[Sweep]:
    """A report that cannot be read costs only its place in the trend."""
    for path in sorted(folder_of(store).glob("*.json"), reverse=True):
        with contextlib.suppress(InputError):
            yield read(path)


def save(store: Store, sweep: Sweep) -> None:
    folder = folder_of(store)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = folder / f"{sweep.id}.new"
    partial.write_text(json.dumps(sweep.model_dump()))
    partial.replace(folder / f"{sweep.id}.json")
