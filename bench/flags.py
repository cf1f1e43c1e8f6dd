"""The CPU time until the flags of 10,000 steps are known: the first time, and from then on.

    bench/run flags

Each figure is taken with new caches in memory, as in a server that has just started. The run is
opened first and that time is counted, since the page does so too.
"""

import asyncio
import gc
import statistics
import tempfile
import time
from pathlib import Path

from bench.player import write_run
from replay_runner.audit.custody import drop_index
from replay_runner.player.trace_cache import TraceCache
from replay_runner.trace.store import Store

TIMES = 3
TARGET = 0.45


async def _seconds(store: Store) -> float:
    gc.collect()
    cache, started = TraceCache(store), time.process_time()
    await cache.episode("long")
    await cache.flags("long")
    return time.process_time() - started


def main() -> None:
    gc.set_threshold(200_000)  # as `replay ui` does
    first, later = [], []
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Path(folder) / "store")
        write_run(store)
        for _ in range(TIMES):
            drop_index(store)
            first.append(asyncio.run(_seconds(store)))
            later.append(asyncio.run(_seconds(store)))
    for name, times in (("the first reading", first), ("every later one", later)):
        seconds = statistics.median(times)
        print(
            f"{name:<18} {seconds:5.2f} s of CPU; {seconds / TARGET:.2f}x the target of {TARGET} s"
        )
