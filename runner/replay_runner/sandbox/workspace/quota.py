"""Keeps a replayed agent from filling the host's disk through its private workspace."""

import asyncio
import contextlib
import os
import time
from pathlib import Path

from replay_runner.base import limits
from replay_runner.base.errors import PastLimit

_SHORTEST_PAUSE = 0.25
_SHARE = 10
"""Counting may take one part in this many of the run's time."""


def check(root: Path) -> None:
    """Raises PastLimit for too large a copy. Folders outside the snapshot count too: they use the disk."""
    used = count = 0
    folders = [str(root)]
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):  # the agent is at work
                    status = entry.stat(follow_symlinks=False)
                    used += status.st_blocks * 512 // max(status.st_nlink, 1)
                    count += 1
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
    if used > limits.WRITTEN_BYTES or count > limits.FILES:
        raise PastLimit(
            "the replay's copy of the workspace is past its limit of "
            f"{limits.megabytes(limits.WRITTEN_BYTES)} or {limits.FILES:,} files. "
            "Have the agent write less, or delete what it no longer needs."
        )


async def watch(root: Path) -> None:
    spent = 0.0
    while True:
        await asyncio.sleep(max(_SHORTEST_PAUSE, spent * _SHARE))
        started = time.monotonic()
        await asyncio.to_thread(check, root)
        spent = time.monotonic() - started
