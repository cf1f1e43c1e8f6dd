"""Reads a long run in the background once it is recorded, so that its first opening finds the flags kept.

`replay record` imports this module before it returns, so all that is slow is imported in `main`.
"""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from replay_runner.engine import environment
from replay_runner.trace.store import Store

FEWEST_STEPS = 1000
"""A shorter run is read sooner than a browser opens it."""
_START = f"import os; os.nice(19); from {__name__} import main; main()"


def start(store: Store, trace_id: str, steps: int) -> "subprocess.Popen[bytes] | None":
    """Starts a process that nobody need wait for. If it fails, the player reads the run itself."""
    if steps >= FEWEST_STEPS:
        with contextlib.suppress(OSError):
            # It holds none of the caller's pipes, terminal or folders, which would keep them waiting.
            return subprocess.Popen(
                [sys.executable, "-P", "-c", _START, store.root.absolute(), trace_id],
                stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                cwd="/", env=environment.for_helpers(os.environ), start_new_session=True,
            )  # fmt: skip
    return None


def main() -> None:
    import gc

    gc.set_threshold(200_000)  # as `replay ui` does
    from replay_runner.player.findings import reading

    reading(Store(Path(sys.argv[1])), sys.argv[2])
