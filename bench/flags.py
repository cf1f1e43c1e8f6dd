"""The CPU time until the flags of a recording of 10,000 steps are known, when it is first opened.

    bench/run flags

Each figure is taken with new caches in memory, as in a server that has just started. The run is
opened first and that time is counted, since the page does so too.
"""

import asyncio
import gc
import itertools
import statistics
import time

from bench import common
from bench.player import Script
from replay_runner.audit.custody import drop_caches
from replay_runner.player.kept import Kept
from replay_runner.player.trace_cache import TraceCache
from replay_runner.trace.store import Store
from tests.support.server import Handler, Server

TIMES = 3
TARGET = 0.45
_PATIENCE = 120


def _serve(server: Server) -> None:
    script, turns = Script(), itertools.count()

    def answer(request: Handler) -> None:
        server.requests.clear()
        request.stream(script.answer(next(turns)).chunks)

    server.routes["/v1/chat/completions"] = answer
    server.default = lambda _request: {"notes": script.words(40)}


async def _seconds(store: Store) -> float:
    gc.collect()
    cache, started = TraceCache(store), time.process_time()
    await cache.episode("run")
    await cache.flags("run")
    return time.process_time() - started


def _wait_until_kept(store: Store, name: str) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not Kept(store, name, "run").read():
        if time.monotonic() > deadline:
            raise SystemExit("bench: `replay record` did not have the run read.")
        time.sleep(0.05)


def main() -> None:
    gc.set_threshold(200_000)  # as `replay ui` does
    with common.project_with("long_run.py") as (project, server):
        _serve(server)
        recording = common.seconds(lambda: project.record("python", "long_run.py"))
        store = Store(project.store)
        delay = common.seconds(lambda: _wait_until_kept(store, "flags"))
        _wait_until_kept(store, "reading")
        recorded = [asyncio.run(_seconds(store)) for _ in range(TIMES)]
        unread = []
        for _ in range(TIMES):
            drop_caches(store)
            unread.append(asyncio.run(_seconds(store)))
        steps = store.open("run").step_count
    print(f"{steps} steps were recorded in {recording:.0f} s, and read {delay:.1f} s after that")
    for name, times in (("as it was recorded", recorded), ("with nothing kept", unread)):
        seconds = statistics.median(times)
        print(
            f"{name:<18} {seconds:5.2f} s of CPU; {seconds / TARGET:.2f}x the target of {TARGET} s"
        )
