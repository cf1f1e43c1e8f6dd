"""`replay gateway` as a base URL and as a proxy. One gateway serves the whole module."""

import gzip
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import brotli
import httpx
import pytest
import requests
import zstandard
from opentelemetry.sdk.trace import TracerProvider
from websockets.sync.client import connect
from websockets.sync.server import serve

import replay_hooks
from replay_mocks import hooks
from replay_runner.gateway.raw_exchange import LARGEST
from replay_runner.trace.events import Http
from tests.support.gateway import TOKEN, eventually, exchanges, gaps, run, running, stored_bytes
from tests.support.project import Project
from tests.support.server import Handler, Server

KEY = "sk-proj-4fT9xQ2mLp7Zr8Vb1Nc6Hd3Kw5Ys0Ja"


def echo(connection):
    for message in connection:
        connection.send(message.upper())


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    with (
        Server(folder) as server,
        Server(tmp_path_factory.mktemp("other")) as other,
        serve(echo, "127.0.0.1", 0) as sockets,
        socket.socket() as closed,
    ):
        threading.Thread(target=sockets.serve_forever, daemon=True).start()
        closed.bind(("127.0.0.1", 0))
        project = Project(folder / "project", "local", server.environment)
        upstreams = {
            "model": "https://model.test/v1",
            "shop": server.url,
            "live": f"http://127.0.0.1:{sockets.socket.getsockname()[1]}",
            "down": f"http://127.0.0.1:{closed.getsockname()[1]}",
        }
        flags = [f"--upstream={name}={url}" for name, url in upstreams.items()]
        with running(project, *flags, "--tag", "prod", token=TOKEN) as gateway:
            ca = folder / "gateway.pem"
            ca.write_text(httpx.get(f"{gateway.origin}/ca.pem", trust_env=False).text)
            proxy = gateway.origin.replace("//", f"//replay:{TOKEN}@")
            yield SimpleNamespace(
                server=server, other=other, project=project, gateway=gateway, ca=ca, proxy=proxy
            )


@pytest.fixture
def gateway(world):
    return world.gateway


def proxied(world, **options):
    trust = ssl.create_default_context(cafile=world.ca)
    return httpx.Client(**{"proxy": world.proxy, "verify": trust, "trust_env": False, **options})


@pytest.mark.quick
def test_a_stream_arrives_while_it_is_open_and_is_stored_under_the_upstreams_url(world, gateway):
    seen = threading.Event()

    def events():
        yield b"data: one\n\n"
        assert seen.wait(30)
        yield b"data: two\n\n"

    world.server.routes["/v1/stream"] = lambda request: request.stream(events())
    with gateway.client.stream("POST", "/model/stream?a=1", json=[1], headers=run("s")) as answer:
        chunks = answer.iter_raw()
        assert next(chunks) == b"data: one\n\n"
        seen.set()
        assert list(chunks) == [b"data: two\n\n"]
    trace = gateway.end("s")
    (exchange,) = trace.of_type(Http)
    assert exchanges(trace) == [("POST", "https://model.test/v1/stream?a=1", 200)]
    assert [data for data, _ in exchange.response.pieces()] == [b"data: one\n\n", b"data: two\n\n"]
    assert (exchange.request.body.read(), exchange.address) == (b"[1]", "model.test:443")
    assert world.server.requests[-1].headers["host"] == "model.test"
    assert (trace.complete, trace.run.source, trace.run.tags) == (True, "gateway", ("prod",))


def test_no_stored_byte_holds_a_key_or_the_token(world, gateway):
    late = "plain7-secret-that-comes-late"
    granted = gzip.compress(b'{"access_token": "Zx81kQp0Lm44vTr7Yb"}')
    world.server.routes["/login"] = lambda r: r.reply(granted, headers={"Content-Encoding": "gzip"})
    gateway.client.post("/shop/note", content=f"{late} {TOKEN}", headers=run("keys"))
    headers = {"Authorization": f"Bearer {KEY}", "X-Api-Key": late, **run("keys")}
    assert gateway.client.get("/shop/login", headers=headers).json()["access_token"][0] == "Z"
    assert world.server.requests[-1].headers["authorization"] == f"Bearer {KEY}"
    stored = stored_bytes(gateway.end("keys"))
    assert b"REPLAY_SECRET_" in stored
    for secret in (KEY, late, TOKEN, "Zx81kQp0Lm44vTr7Yb"):
        assert secret.encode() not in stored


def test_episodes_that_share_connections_stay_apart(gateway):
    def user(number):
        trace_id = f"{number + 1:032x}"
        labels = run(trace_id) if number % 2 else {"traceparent": f"00-{trace_id}-{'1' * 16}-01"}
        for turn in range(3):
            gateway.client.get(f"/shop/{number}/{turn}", headers=labels)
        return [url.split("/", 3)[3] for _, url, _ in exchanges(gateway.end(trace_id))]

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(user, range(24))) == [
            [f"{n}/{t}" for t in range(3)] for n in range(24)
        ]


@pytest.mark.parametrize("client", ["httpx", "h2", "requests", "curl"])
def test_the_forward_proxy(world, gateway, client):
    urls = ["https://model.test/v1/models", f"{world.server.url}/orders"]
    for url in urls:
        if client == "curl":
            flags = ["-x", world.proxy, "--cacert", world.ca, "-H", "X-Replay-Run-Id: curl"]
            text = subprocess.check_output(["curl", "-sS", "--noproxy", "", *flags, url])
        elif client == "requests":
            with requests.Session() as session:
                session.trust_env, session.proxies = False, {"all": world.proxy}
                text = session.get(url, verify=world.ca, headers=run(client)).text
        else:
            with proxied(world, http2=client == "h2") as session:
                text = session.get(url, headers=run(client)).text
        assert url.endswith(json.loads(text)["path"])
        assert "proxy-authorization" not in world.server.requests[-1].headers
    assert exchanges(gateway.end(client)) == [("GET", url, 200) for url in urls]


def raw(gateway, text):
    with socket.create_connection(("127.0.0.1", httpx.URL(gateway.origin).port), 30) as end:
        end.sendall(text.encode())
        return end.recv(65536).decode()


def test_only_configured_upstreams_are_reached(world, gateway):
    before = len(world.server.requests)
    with proxied(world) as client:
        refusal = client.get(f"{world.other.url}/a")
        assert refusal.status_code == 403
        assert f"--upstream NAME={world.other.url}" in refusal.json()["message"]
        with pytest.raises(httpx.ProxyError, match="403"):
            client.get(world.other.tls_url)
        assert client.get("https://model.test/v10").status_code == 403
        assert client.get("http://model.test/v1/a").status_code == 403
        assert client.get("https://model.test/v1/a", headers={"Host": "b.test"}).status_code == 421
    assert "/model, /shop" in gateway.client.get("/v1/chat").json()["message"]
    for path in ("../admin", "%2e%2e/admin", "a/..%2F..%2Fadmin"):
        request = f"GET /token={TOKEN}/model/{path} HTTP/1.1\r\nHost: localhost\r\n\r\n"
        assert raw(gateway, request).startswith("HTTP/1.1 403")
    assert (len(world.server.requests), world.other.connections) == (before, [])


def test_all_but_health_and_the_ca_needs_the_token(world, gateway):
    before = len(world.server.requests)
    with httpx.Client(base_url=gateway.origin, trust_env=False) as client:
        for path in ("/shop/a", "/token=not-the-right-token/shop/a", "/metrics", "/hooks/v1/end"):
            assert client.post(path, json={}).status_code == 401
        bearer = {"Authorization": f"Bearer {TOKEN}"}
        assert client.get("/shop/a", headers=bearer).status_code == 401
        assert client.get("/metrics", headers=bearer).status_code == 200
        assert client.get("/healthz").json() == {"recording": True, "problem": ""}
    with proxied(world, proxy=gateway.origin) as client:
        assert client.get(world.server.url).status_code == 407
        with pytest.raises(httpx.ProxyError, match="407"):
            client.get("https://model.test/v1/a")
    assert len(world.server.requests) == before
    assert gateway.metric("refused_total", status="407") == 2


def test_a_redirect_leads_back_through_the_gateway(world, gateway):
    world.server.routes["/v1/old"] = lambda r: r.reply(status=307, headers={"Location": "/v1/new"})
    answer = gateway.client.get("/model/old", headers=run("moved"), follow_redirects=True)
    assert answer.json() == {"path": "/v1/new"}
    assert [status for _, _, status in exchanges(gateway.end("moved"))] == [307, 200]


def test_failures_reach_the_agent_as_they_happened(world, gateway):
    world.server.routes["/cut"] = lambda request: request.stream([b"data: 1\n\n"], finish=False)
    for path in ("/down/a", "/shop/cut"):
        with pytest.raises(httpx.TransportError):
            gateway.client.get(path, headers=run("cut"))
    trace = gateway.end("cut")
    refused, cut = trace.of_type(Http)
    assert (refused.ending, refused.response) == ("dropped", None)
    assert (cut.ending, cut.response.body.read()) == ("dropped", b"data: 1\n\n")
    assert trace.facts("failure")[0].value == "step 1 was cut off; step 2 was cut off"
    assert re.search(r"cut .*failed", world.project.cli("list").stdout)


def test_a_websocket(gateway):
    url = gateway.url.replace("http", "ws") + "/live/chat"
    with connect(url, additional_headers=run("ws"), proxy=None) as session:
        session.send("hello")
        assert session.recv(30) == "HELLO"
    (exchange,) = gateway.end("ws").of_type(Http)
    said = [(m.sender, m.body.read()) for m in exchange.messages if m.type == "text"]
    assert (said, exchange.ending) == ([("agent", b"hello"), ("server", b"HELLO")], "complete")


def test_a_slow_reader_slows_the_server_and_a_huge_answer_leaves_a_gap(world, gateway):
    sent = []

    def megabytes():
        for _ in range(80):
            sent.append(1)
            yield bytes(1 << 20)

    world.server.routes["/huge"] = lambda request: request.stream(megabytes())
    with gateway.client.stream("GET", "/shop/huge", headers=run("huge")) as answer:
        for _ in range(100):  # turns of the gateway's loop, in each of which it could read on
            gateway.client.get("/healthz")
        assert len(sent) < 20
        assert sum(map(len, answer.iter_raw())) == 80 << 20
    trace = gateway.end("huge")
    assert not trace.complete
    assert trace.facts("gap")[0].value == "step 1 is missing: it is over 64 MB"


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [("gzip", gzip.compress), ("br", partial(brotli.compress, quality=1)), ("zstd", zstandard.compress)],
)  # fmt: skip
def test_what_unpacks_past_the_limit_flows_and_leaves_a_gap(world, gateway, encoding, pack):
    small, bomb = pack(b"{}"), pack(bytes(LARGEST + 1))
    headers = {"Content-Encoding": encoding}
    for sent, answer in ((bomb, small), (small, bomb), (small, small)):
        world.server.routes["/packed"] = partial(Handler.reply, body=answer, headers=headers)
        options = {"content": sent, "headers": headers | run(encoding)}
        with gateway.client.stream("POST", "/shop/packed", **options) as got:
            assert (b"".join(got.iter_raw()), world.server.requests[-1].body) == (answer, sent)
    trace = gateway.end(encoding)
    assert gaps(trace) == ["steps 1, 2 could not be recorded: it unpacks to over 64 MB"]
    [kept] = trace.of_type(Http)
    assert (kept.request.body.read(), kept.response.body.read()) == (b"{}", b"{}")
    assert not trace.complete


def test_a_huge_upload_flows_and_it_and_a_huge_hook_event_leave_gaps(world, gateway):
    huge = bytes(LARGEST + 1)
    # On its own connection, since the kernel's buffers stay large after this much.
    options = {"base_url": gateway.url, "trust_env": False, "timeout": 60}
    with httpx.Client(headers=run("bulk"), **options) as client:
        assert client.post("/shop/a", content=huge).status_code == 200
        assert len(world.server.requests.pop().body) == len(huge)
        assert client.post("/hooks/v1/tool", content=huge).status_code == 413
        client.get("/shop/b")
    trace = gateway.end("bulk")
    assert gaps(trace) == [f"step {step} is missing: it is over 64 MB" for step in (1, 2)]
    assert (len(exchanges(trace)), trace.complete) == (1, False)


def test_a_run_id_that_is_no_name_and_one_that_is_used_again(gateway):
    for run_id in ("../up there", "twice", "twice"):
        gateway.client.get("/shop/a", headers=run(run_id))
        gateway.client.post("/hooks/v1/end", json={}, headers=run(run_id))
    assert gateway.sealed("twice").complete and gateway.sealed("twice.2").complete
    assert "../up there" in [gateway.store.open(i).run.meta["run_id"] for i in gateway.store.ids()]


HOOKED = """
import asyncio, datetime, replay_hooks as hooks

@hooks.tool
def today():
    return datetime.date(2020, 1, 2)

@hooks.tool(guarded=True)
async def refund(order):
    raise KeyError(order)

async def main(run_id):
    with hooks.episode(run_id):
        print(today().year)
        hooks.checkpoint("dated", {"run": run_id})
        if hooks.approval("refund", lambda: True, arguments={"order": run_id}):
            await refund(run_id)

async def both():
    print(await asyncio.gather(main("hook-a"), main("hook-b"), return_exceptions=True))

asyncio.run(both())
"""


def run_hooked(url):
    environment = {"REPLAY_GATEWAY_URL": url, "PYTHONPATH": Path(__file__).parents[2] / "hooks"}
    printed = subprocess.check_output([sys.executable, "-c", HOOKED], env=environment, text=True)
    assert printed == "2020\n2020\n[KeyError('hook-a'), KeyError('hook-b')]\n"


def test_the_hooks_report_to_their_own_episodes(gateway):
    run_hooked(gateway.url)
    for run_id in ("hook-a", "hook-b"):
        trace = gateway.sealed(run_id)
        today, dated, approval, refund = hooks.hooks_in(trace.of_type(Http))
        assert (today.outcome, dated.fields["details"]) == (
            {"result": "2020-01-02"},
            {"run": run_id},
        )
        assert approval.is_granted and refund.outcome["error"]["args"] == [run_id]
        assert "the agent reported KeyError" in trace.facts("failure")[0].value


def test_the_hooks_outlive_a_gateway_that_refuses_or_hangs(gateway):
    run_hooked(gateway.origin)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        run_hooked(f"http://127.0.0.1:{silent.getsockname()[1]}")


def test_requests_with_no_label_make_an_episode_of_their_own(gateway):
    before = gateway.metric("unlabelled_total")
    gateway.client.get("/shop/nobody")
    gateway.client.post("/hooks/v1/end", json={})
    (name,) = eventually(lambda: [i for i in gateway.store.ids() if i.startswith("unlabelled")])
    assert gateway.sealed(name).run.tags == ("prod", "unlabelled")
    assert gateway.metric("unlabelled_total") == before + 1


def test_a_server_that_reads_slowly_slows_the_upload(world, gateway):
    sent = []

    def megabytes():
        for _ in range(60):
            sent.append(1)
            yield bytes(1 << 20)

    world.server.routes["/upload"] = lambda request: {"size": len(request.seen.body)}
    read_body, go_on = Handler._read_body, threading.Event()

    def slowly(handler):
        go_on.wait(60)
        return read_body(handler)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(Handler, "_read_body", slowly)
        size = {"Content-Length": str(60 << 20), **run("upload")}
        upload = pool.submit(gateway.client.post, "/shop/upload", content=megabytes(), headers=size)
        eventually(lambda: len(sent) > 4)
        for _ in range(200):
            gateway.client.get("/healthz")
        held_at = len(sent)
        go_on.set()
        assert upload.result().json() == {"size": 60 << 20}
    assert held_at < 30


SCRIPT = """
import os, sys, urllib.request, replay_hooks as hooks

def fetch(path):
    labels = {"X-Replay-Run-Id": os.environ["JOB"]}
    return urllib.request.urlopen(urllib.request.Request(os.environ["URL"] + path, None, labels)).read()

@hooks.tool
def price(item):
    fetch("/inside")
    return {(1, 2): "not JSON"} if "odd" in sys.argv else 5

with hooks.episode(os.environ["JOB"]):
    fetch(f"/cost/{price('tea') and 'known'}")
    hooks.checkpoint("done", 1)
"""


def test_a_hooked_script_replays_and_one_with_a_gap_does_not_pass(world, gateway):
    project = world.project
    project.write("script.py", SCRIPT)
    project.env |= {"URL": f"{gateway.url}/shop", "REPLAY_GATEWAY_URL": gateway.url}
    for job in ("script", "odd"):
        command = [sys.executable, "script.py", job]
        subprocess.run(command, cwd=project.root, env=project.env | {"JOB": job}, check=True)
        gateway.sealed(job)
    project.env["JOB"], before = "another", len(world.server.requests)
    report = project.replay("--", "python", "script.py", id="script")
    assert [t["reason"] for t in report["tolerated"]] == ["taken for a hooked tool's own request"]
    last = project.replay("--", "python", "script.py", id="odd", status=1)["divergences"]
    assert "step 1 had not ended: its result is not JSON data" in " ".join(
        d["detail"] for d in last
    )
    assert len(world.server.requests) == before


def test_the_hooks_follow_opentelemetrys_current_span(gateway, monkeypatch):
    monkeypatch.setenv("REPLAY_GATEWAY_URL", gateway.url)
    monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)
    with TracerProvider().get_tracer("test").start_as_current_span("request") as span:
        replay_hooks.escalation("angry customer")
    trace = gateway.end(f"{span.get_span_context().trace_id:032x}")
    assert [hook.name for hook in hooks.hooks_in(trace.of_type(Http))] == ["angry customer"]


def test_a_hang_up_counts_also_when_the_answer_ends_at_the_same_moment(world, gateway):
    hung_up, ended = threading.Event(), threading.Event()

    def answer(request):
        request.head(200, {"Transfer-Encoding": "chunked"})
        hung_up.wait(60)
        request.wfile.write(b"4\r\nlate\r\n0\r\n\r\n")
        ended.set()

    world.server.routes["/tie"] = answer
    with gateway.client.stream("GET", "/shop/tie", headers=run("tie")):
        gateway.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, gateway.process.pid, os.WSTOPPED)
    hung_up.set()
    ended.wait(60)
    gateway.process.send_signal(signal.SIGCONT)
    (exchange,) = gateway.end("tie").of_type(Http)
    assert (exchange.ending, exchange.response.body.read()) == ("cancelled", b"")
