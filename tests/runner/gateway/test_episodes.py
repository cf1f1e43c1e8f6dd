"""The gateway's bounds, lowered so that they can be reached. The writer is the real one."""

import asyncio

import pytest

from replay_runner.base.config import RedactSettings
from replay_runner.gateway import episodes, writer_queue
from replay_runner.gateway.episodes import Labels
from replay_runner.gateway.failures import Failures
from replay_runner.gateway.metrics import Metrics
from replay_runner.gateway.orders import WriterConfig
from replay_runner.gateway.raw_exchange import RawExchange
from replay_runner.gateway.settings import Keep, Settings, parse_upstreams
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from tests.support.gateway import exchanges, gaps

SETTINGS = Settings("::1", 0, parse_upstreams(["a=http://a.test"]), None, 0, Keep(), 60, "x", "")
STREAM = (("Content-Type", "text/event-stream"),)


def raw(path="/", status=200, body=b"", *, headers=(), inbound=False, ending="complete"):
    made = RawExchange("POST", f"http://a.test{path}", headers, "a.test:80", inbound)
    if status:
        made.answer(status, "", headers)
        made.add("server", body)
    made.end(ending)
    return made


def test_each_bound_leaves_a_gap_and_shared_traces_do_not_mix_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(writer_queue, "_MOST_BACKLOG", 1 << 20)
    monkeypatch.setattr(episodes, "_MOST_STEPS", 3)
    traffic = [
        *((Labels("long", ""), raw(f"/{number}")) for number in range(4)),
        (Labels("behind", ""), raw("/small")),
        (Labels("behind", ""), raw("/large", body=bytes(1 << 20))),
        (Labels("rpc", ""), raw(headers=(("content-type", "application/grpc"),))),
        (Labels("ann", "shared"), raw("/ann", inbound=True)),
        (Labels("", "shared"), raw("/surely-anns")),
        (Labels("bob", "shared"), raw("/bob", inbound=True)),
        (Labels("cy", "shared"), raw("/cy", inbound=True)),
        (Labels("", "shared"), raw("/whose")),
        (Labels("socket", "own"), raw("/", 101, headers=(("Upgrade", "websocket"),), inbound=True)),
    ]  # fmt: skip

    async def record():
        metrics = Metrics()
        box = writer_queue.WriterQueue(
            WriterConfig(tmp_path, RedactSettings(), (), {}, ""), metrics, print
        )
        box.tend()
        sorter = episodes.Episodes(SETTINGS, box, metrics, print)
        for labels, each in traffic:
            sorter.begin(each, labels, "client")
            sorter.finish(each)
        sorter.close_all()
        assert await box.close() == 0

    asyncio.run(record())
    traces = {name: Store(tmp_path).open(name) for name in Store(tmp_path).ids()}
    found = {
        name: ([url[13:] for _, url, _ in exchanges(t)], gaps(t)) for name, t in traces.items()
    }
    cut = "it was cut after 3 steps"
    assert found == {
        "long": (["/0", "/1", "/2"], [cut]),
        "long.2": (["/3"], [f"it goes on from an episode that had ended: {cut}"]),
        "behind": (["/small"], ["steps are missing: traffic came faster than it could be written"]),
        "rpc": ([], ["step 1 could not be recorded: it is gRPC"]),
        "ann": (["/ann", "/surely-anns"], []),
        "bob": (["/bob"], []),
        "cy": (["/cy"], []),
        "shared": (["/whose"], []),
        "socket": (["/"], []),
    }
    assert compare(traces["ann"], traces["bob"]).verdict == "diverged"
    unsent = compare(traces["socket"], traces["shared"]).divergences[0]
    assert unsent.detail == "a caller's WebSocket can only be viewed"


@pytest.mark.parametrize(
    ("calls", "reason"),
    [
        ([{"status": 404}], ""),
        ([{"status": 401}], "got status 401"),
        ([{"status": 401, "inbound": True}], ""),
        ([{"status": 503}, {}], ""),
        ([{"status": 503}, {"path": "/other"}], "got status 503"),
        ([{"status": 500, "inbound": True}, {"inbound": True}], "got status 500"),
        ([{"status": 0, "ending": "cancelled"}], "was given up on"),
        ([{"ending": "cancelled"}], ""),
        ([{"headers": STREAM, "body": b"event: error\ndata: {}\n\n"}], "ended in an error event"),
        ([{"headers": STREAM, "body": b'data: {"error": {"code": 1}}\n\n'}], "ended in an error event"),
        ([{"headers": STREAM, "body": b'data: {"error": null}\n\n'}], ""),
    ],
)  # fmt: skip
def test_what_counts_as_a_failure(calls, reason):
    failures = Failures()
    for call in calls:
        failures.observe(raw(**call))
    assert failures.reason.partition("step 0 ")[2] == reason
