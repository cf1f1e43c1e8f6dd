"""The reading of a long run that `replay record` leaves to the background."""

import asyncio
import time

from replay_runner.player import read_ahead, trace_cache
from replay_runner.player.kept import Kept
from replay_runner.trace.store import Store

AGENT = """
    import http.client, os, sys
    shop = http.client.HTTPConnection(os.environ["URL"][7:])
    for method, path in [("POST", "/refund")] * 2 + [("GET", f"/{n}") for n in range(int(sys.argv[1]))]:
        shop.request(method, path); shop.getresponse().read()
"""


def test_a_long_recordings_flags_are_kept_before_it_is_opened(project, monkeypatch):
    project.write("agent.py", AGENT)
    project.write("replay_runner.py", "raise SystemExit")
    project.record("python", "agent.py", "1", id="short")
    project.record("python", "agent.py", str(read_ahead.FEWEST_STEPS))
    store, deadline = Store(project.store), time.monotonic() + 200
    while not Kept(store, "reading", "run").read():
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert Kept(store, "flags", "short").read() is None
    monkeypatch.delattr(trace_cache, "Episode")
    [flag] = asyncio.run(trace_cache.TraceCache(store).flags("run"))
    assert (flag["kind"], flag["step"], flag["earlier_step"]) == ("duplicated_write", 2, 1)


def test_a_store_that_was_deleted_meanwhile_does_not_come_back(tmp_path):
    assert read_ahead.start(Store(tmp_path / "gone"), "run", read_ahead.FEWEST_STEPS).wait() == 1
    assert not (tmp_path / "gone").exists()
