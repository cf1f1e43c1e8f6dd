"""The folders of traces whose writers were killed before their first entry. They hold no run."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from replay_runner.trace import chain

_IN_ORDER_MADE = (chain.PACK_FILE, chain.CHAIN_FILE, chain.SEAL_FILE, chain.HEADER_FILE, "files")


@contextlib.contextmanager
def _locked(path: Path, mode: int) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def making(traces: Path) -> contextlib.AbstractContextManager[None]:
    """Keeps `remove` away from a new folder until its writer has a lock of its own."""
    return _locked(traces, fcntl.LOCK_SH)


def is_unbegun(folder: str | Path) -> bool:
    """Whether a folder is just as a writer has it before its first entry. Anything else is a trace."""
    with contextlib.suppress(OSError):
        if os.stat(f"{folder}/{chain.CHAIN_FILE}").st_size:
            return False
    try:
        names = set(os.listdir(folder))
        if names != set(_IN_ORDER_MADE[: len(names)]):
            return False
        if chain.HEADER_FILE in names:
            return Path(folder, chain.SEAL_FILE).read_bytes() == chain.UNSEALED
        return not names or not Path(folder, chain.PACK_FILE).stat().st_size
    except OSError:
        return False


def is_abandoned(folder: str | Path) -> bool:
    if not is_unbegun(folder):
        return False
    try:
        with _locked(Path(folder, chain.CHAIN_FILE), fcntl.LOCK_SH | fcntl.LOCK_NB):
            return is_unbegun(folder)  # its writer may have written it whole meanwhile
    except BlockingIOError:
        return False
    except FileNotFoundError:
        return True


def remove(folder: Path) -> None:
    """Removes a folder if it is abandoned, with the project's files that it may hold."""
    if not is_abandoned(folder):
        return
    from replay_runner.trace.snapshot import Objects

    with _locked(folder.parent, fcntl.LOCK_EX):
        if is_abandoned(folder):
            Objects(folder).keep_only([])
            shutil.rmtree(folder / _IN_ORDER_MADE[-1], ignore_errors=True)
            with contextlib.suppress(FileNotFoundError):
                os.truncate(folder / chain.PACK_FILE, 0)
            # Backwards, so that a kill here leaves a folder that is still known for what it is.
            for name in reversed(_IN_ORDER_MADE):
                (folder / name).unlink(missing_ok=True)
            folder.rmdir()
