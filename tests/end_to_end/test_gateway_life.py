"""What `replay gateway` keeps, and how it starts, fails and stops."""

import os
import resource
import signal
import socket
import ssl
import threading

import httpx
import pytest

from tests.support.gateway import eventually, exchanges, gaps, run, running


def health(gateway):
    answer = gateway.client.get("/healthz")
    assert answer.status_code == 200
    return answer.json()


def test_traffic_flows_while_recording_fails_and_each_gap_is_marked(project, server):
    def fetch(run_id, path):
        assert gateway.client.get(f"/shop{path}", headers=run(run_id)).json() == {"path": path}

    def written():
        eventually(lambda: not gateway.metric("backlog_bytes"))

    def limit_files(size):
        resource.prlimit(gateway.writer, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    with running(project, f"--upstream=shop={server.url}") as gateway:
        fetch("torn", "/1")
        written()
        # As on a full disk, the next write gets part of the way.
        limit_files((project.store / "traces/torn/blobs.pack").stat().st_size + 50)
        fetch("torn", "/2")
        written()
        limit_files(0)
        fetch("never", "/1")
        gateway.client.post("/hooks/v1/end", json={}, headers=run("never"))
        written()
        assert health(gateway) == {"recording": False, "problem": "File too large"}
        assert gateway.metric("recording") == 0
        limit_files(resource.RLIM_INFINITY)
        fetch("torn", "/3")
        torn, never = gateway.end("torn"), gateway.sealed("never")
        assert [url[-2:] for _, url, _ in exchanges(torn)] == ["/1", "/3"]
        assert gaps(torn) == ["step 2 could not be recorded: File too large"]
        assert gaps(never) == ["step 1 could not be recorded: File too large"]
        assert not (torn.complete or never.complete)
        eventually(lambda: gateway.metric("gaps_total") == 2)
        assert health(gateway)["recording"]

        os.kill(gateway.writer, signal.SIGSTOP)  # as on a disk that hangs
        fetch("patient", "/1")
        os.kill(gateway.writer, signal.SIGCONT)
        assert gateway.end("patient").complete

        fetch("crash", "/1")
        written()
        os.kill(writer := gateway.writer, signal.SIGKILL)
        eventually(lambda: gateway.writer not in (writer, None))
        fetch("crash", "/2")
        fetch("after", "/1")
        log = gateway.stop()
    assert "recording fails: File too large" in log and "recording works again" in log
    assert not gateway.store.open("crash").complete
    assert gaps(gateway.sealed("crash.2")) == [
        "its earlier steps are missing: the process that writes traces ended"
    ]
    assert gateway.sealed("after").complete
    assert "It has a gap: step 2 could not be recorded" in project.cli("show", "torn").stdout


def test_keeping_failures_and_a_sample(project, server):
    statuses = iter([429, 200, 500])
    server.routes["/flaky"] = lambda request: request.reply(status=next(statuses))
    server.routes["/big"] = lambda request: request.reply(bytes(2 << 20))
    flags = f"--upstream=shop={server.url}", "--keep", "failures", "--keep", "25%"
    with running(project, *flags, "--run-header", "X-Job") as gateway:
        calls = [("retried", "flaky"), ("retried", "flaky"), ("bad", "a"), ("bad", "flaky"),
                 ("long", "big"), *((f"user-{number}", "a") for number in range(80))]  # fmt: skip
        for job, path in calls:
            gateway.client.get(f"/shop/{path}", headers={"X-Job": job})
        assert gateway.client.get("/shop/a", headers={"Host": "page.test"}).status_code == 403
        eventually(lambda: "long" in gateway.store.ids())  # too large to wait in memory
    sample = [name for name in gateway.store.ids() if name.startswith("user-")]
    assert 10 < len(sample) < 30
    assert set(gateway.store.ids()) - set(sample) == {"bad"}
    assert [status for _, _, status in exchanges(gateway.sealed("bad"))] == [200, 500]
    assert "kept bad, which failed" in gateway.log


def test_idleness_stopping_and_starting_again(project, server):
    go_on = threading.Event()

    def events(until):
        yield b"data: 1\n\n"
        until.wait(60)
        yield b"data: 2\n\n"

    server.routes["/slow"] = lambda request: request.stream(events(go_on))
    server.routes["/endless"] = lambda request: request.stream(events(server.stopping))
    upstream = "--upstream=shop=https://shop.test"
    with running(project, upstream, "--idle", "0.2") as gateway:
        trust = ssl.create_default_context(cadata=gateway.client.get("/ca.pem").text)
        gateway.client.get("/shop/1", headers=run("paused"))
        assert gateway.sealed("paused").complete
        gateway.client.get("/shop/2", headers=run("paused"))
        assert "raise --idle" in gaps(gateway.sealed("paused.2"))[0]
    with (
        running(project, upstream) as gateway,
        httpx.Client(proxy=gateway.url, verify=trust, trust_env=False) as client,
        client.stream("GET", "https://shop.test/slow", headers=run("slow")) as slow,
        client.stream("GET", "https://shop.test/endless", headers=run("endless")),
    ):
        gateway.process.send_signal(signal.SIGINT)
        go_on.set()
        assert slow.read() == b"data: 1\n\ndata: 2\n\n"
        assert "a second signal ends them" in gateway.stop()
    assert gateway.sealed("slow").complete
    assert gaps(gateway.sealed("endless")) == ["step 1 had not ended: the gateway was stopped"]
    assert (project.store / "gateway-ca.key").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--upstream=a=http://a.test", "--host", "0.0.0.0"], "export REPLAY_GATEWAY_TOKEN="),
        (
            ["--upstream=a=http://a.test", "--port", "TAKEN"],
            "already in use. Choose another --port",
        ),
    ],
)
def test_it_does_not_start_wrongly(project, flags, words):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = [flag.replace("TAKEN", str(taken.getsockname()[1])) for flag in flags]
        assert words in project.cli("gateway", *flags, status=2).stderr


def test_a_caller_cannot_name_the_host_that_the_proxy_on_the_way_out_is_asked_for(project, server):
    with running(project, "--agent", "http://agent.test:8000") as gateway:
        httpx.get(f"{gateway.front}/a", headers={"Host": "other.test"}, trust_env=False)
    seen = [(request.path, request.headers["host"]) for request in server.requests]
    assert seen == [("http://agent.test:8000/a", "agent.test:8000")]
