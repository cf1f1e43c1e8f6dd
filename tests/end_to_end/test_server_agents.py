"""Agents that are servers, recorded through `replay gateway` and replayed in a sandbox."""

import contextlib
import json
import shutil
import socket
import subprocess
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from replay_runner.trace.events import Http
from replay_runner.trace.store import Store
from tests.support import providers
from tests.support.gateway import TOKEN, eventually, exchanges, run, running, stored_bytes
from tests.support.project import Project, lowered
from tests.support.server import Server

USERS = 20
CUSTOMER = str(uuid.UUID(int=0x1234_5678_9ABC_DEF0_1357_9BDF_2468_ACE0, version=4))
SECRET = "c0unter-Secret-9174"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def rarest_loopback():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return "::1"
    return "127.0.0.1"


@contextlib.contextmanager
def serving(project, port, command):
    def listens():
        assert agent.poll() is None
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    with subprocess.Popen(command, cwd=project.root, env=project.env) as agent:
        try:
            eventually(listens)
            yield
        finally:
            agent.kill()


def replay(project, trace_id, *command, status=0):
    flags = "--backend", project.backend, "--json", "--"
    done = project.cli(trace_id, *flags, *command, program="replay-run", status=status)
    return json.loads(done.stdout)


def summary(report):
    return [(d["step"], d["cause"], d["path"]) for d in report["divergences"]]


def test_twenty_users_of_a_fastapi_agent_and_the_one_for_whom_it_fails(project, server, tmp_path):
    everyone = threading.Barrier(USERS, timeout=100)

    def order(request):
        everyone.wait()  # so that all twenty episodes are open at once
        return {"status": "shipped", "due": None if request.path.endswith("1007") else "monday"}

    server.routes |= {f"/orders/{1000 + user}": order for user in range(USERS)}
    server.routes["/v1/chat/completions"] = providers.openai_chat
    project.add_agent("servers/desk.py")
    port = free_port()
    command = ["uvicorn", "desk:app", "--port", str(port)]
    flags = ["--upstream=openai=https://api.openai.com", "--upstream=shop=https://shop.test"]
    with running(project, *flags, "--agent", f"http://127.0.0.1:{port}") as gateway:
        project.env |= {
            "OPENAI_BASE_URL": f"{gateway.url}/openai/v1",
            "OPENAI_API_KEY": "sk-proj-4fT9xQ2mLp7Zr8Vb1Nc6Hd3Kw5Ys0Ja",
            "SHOP_URL": f"{gateway.url}/shop",
        }
        with (
            serving(project, port, command),
            httpx.Client(base_url=gateway.front, trust_env=False, timeout=100) as users,
            ThreadPoolExecutor(USERS) as pool,
        ):
            asks = pool.map(lambda n: users.post("/ask", json={"order": 1000 + n}), range(USERS))
            assert [n for n, reply in enumerate(asks) if reply.status_code != 200] == [7]
            eventually(lambda: gateway.metric("episodes_total", outcome="kept") == USERS)

    by_order = {}
    for trace in map(gateway.sealed, gateway.store.ids()):
        asked, looked_up, called, *filed = trace.of_type(Http)
        number = json.loads(asked.request.body.read())["order"]
        by_order[number] = trace.id
        assert asked.inbound and looked_up.request.url == f"https://shop.test/orders/{number}"
        assert f"{number} is shipped" in called.request.body.read().decode()
        tickets = [json.loads(exchange.request.body.read())["ticket"] for exchange in filed]
        assert [t in asked.response.body.read().decode() for t in tickets] == [True] * (
            number != 1007
        )
    assert sorted(by_order) == list(range(1000, 1000 + USERS))
    (failed,) = (s.id for s in gateway.store.summaries() if "failed" in s.tags)
    assert failed == by_order[1007]

    seen = len(server.requests)
    report = replay(project, by_order[1003], *command)
    assert (report["exchanges"], {t["reason"] for t in report["tolerated"]}) == (
        4,
        {"a random uuid"},
    )

    # Another machine: another path, an empty store, another key, and no gateway.
    project.cli("export", failed, "--format", "bundle", "-o", tmp_path / "failure.replay")
    keys = {"OPENAI_API_KEY": "sk-not-a-real-key", "SHOP_URL": "https://shop.test"}
    elsewhere = Project(tmp_path / "elsewhere/checkout", "auto", server.environment | keys)
    elsewhere.add_agent("servers/desk.py")
    elsewhere.cli("import", tmp_path / "failure.replay")
    report = replay(elsewhere, failed, *command)
    assert report["verdict"] == "identical"
    events = elsewhere.show(report["replay_id"])["events"]
    assert [event["status"] for event in events if "status" in event and "url" in event] == [
        500,
        200,
        200,
    ]
    assert "'NoneType' object has no attribute 'upper'" in "".join(
        e.get("text", "") for e in events
    )
    assert len(server.requests) == seen


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """`visit` has two requests, and the second names an id from the first's reply."""
    folder, port = tmp_path_factory.mktemp("counter"), free_port()
    with Server(folder) as server:
        server.routes["/api/old"] = lambda r: r.reply(
            status=307, headers={"Location": "/api/stock"}
        )
        project = Project(folder / "project", "local", server.environment)
        project.add_agent("servers/counter.py")
        flags = "--upstream=shop=https://shop.test/api", "--agent", f"http://127.0.0.1:{port}"
        with running(project, *flags, token=TOKEN) as gateway:
            project.env |= {"SHOP_URL": f"{gateway.url}/shop", "COUNTER_TOKEN": SECRET}
            key = {"Authorization": f"Bearer {SECRET}"}
            with (
                serving(project, port, ["python", "counter.py", str(port)]),
                httpx.Client(base_url=gateway.front, headers=key, trust_env=False) as user,
            ):
                session = user.get(f"/open/{CUSTOMER}", headers=run("visit")).json()["session"]
                assert user.get(f"/buy/{session}", headers=run("visit")).json()["known"]
                with user.stream("GET", "/watch/", headers=run("bored")) as ticks:
                    assert "data: tick 2" in ticks.iter_lines()
        assert [url.split("/")[-1] for _, url, _ in exchanges(gateway.sealed("visit"))] == [
            CUSTOMER, "old", "stock", session, session,
        ]  # fmt: skip
        return project, port


@pytest.fixture
def counter(project, captured):
    original, port = captured
    shutil.copytree(original.root, project.root, dirs_exist_ok=True)
    project.env |= {name: original.env[name] for name in ("SHOP_URL", "COUNTER_TOKEN")}
    project.write("replay.toml", f'[agent]\ncommand = ["python", "counter.py", "{port}"]')
    return project


def test_a_conversation_replays_in_the_agents_own_environment(counter, backend):
    report = replay(counter, "visit")
    assert {tolerated["reason"] for tolerated in report["tolerated"]} == {"a random uuid"}
    assert "what the agent would have done later: the replay ended it" in report["not_compared"]
    stored = stored_bytes(Store(counter.store).open(report["replay_id"]))
    assert TOKEN.encode() not in stored and SECRET.encode() not in stored


def test_another_port_and_another_gateway_are_listed(counter):
    counter.env["SHOP_URL"] = "http://gateway.internal:8470/shop"
    report = replay(counter, "visit", "python", "counter.py", "8123", rarest_loopback())
    assert {t["replayed"] for t in report["tolerated"] if "uuid" not in t["reason"]} == {
        8123,
        "http://gateway.internal:8470/shop",
    }


def test_a_base_url_that_cannot_be_known_gets_its_remedy(counter):
    counter.env["SHOP_URL"] = "http://127.0.0.1:9/store"
    first = replay(counter, "visit", status=1)["divergences"][0]
    assert "put https://shop.test/api in place of http://127.0.0.1:9/store" in first["detail"]


def test_a_server_that_only_looks_like_the_gateway_is_another_server(counter):
    counter.edit("counter.py", 'os.environ["SHOP_URL"]', '"https://other.test/shop"')
    first = replay(counter, "visit", status=1)["divergences"][0]
    assert (first["kind"], first["subject"]) == ("extra", "GET https://other.test/shop/old")


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("subject in sessions", "subject not in sessions", (4, "reply changed", "reply.body.known")),
        # It has the shape of a made-up id, but the caller gave it.
        ('"for": subject', '"for": str(uuid.uuid4())', (1, "reply changed", "reply.body.for")),
        ("  pass\n", "  time.sleep(1), self.shop('/gift')\n", (5, "request not in the recording", "")),
    ],
)  # fmt: skip
def test_a_changed_agent_diverges(counter, old, new, found):
    counter.edit("counter.py", old, new)
    assert summary(replay(counter, "visit", status=1)) == [found]


def test_an_agent_that_exits_after_its_reply_or_never_listens(counter):
    counter.edit("counter.py", "        pass", "        os._exit(0)")
    assert replay(counter, "visit")["outcome"] == "exit status 0"
    report = replay(counter, "visit", "python", "-c", "import signal; signal.pause()", status=1)
    assert summary(report)[0] == (1, "request not received", "")
    refusal = counter.cli("accept", report["replay_id"], status=2).stderr
    assert "did not listen" in refusal


def test_a_reply_whose_caller_hung_up_is_compared_as_far_as_it_was_read(counter):
    assert "its caller hung up" in " ".join(replay(counter, "bored")["not_compared"])
    counter.edit("counter.py", "% number", "% (number and 7)")
    assert summary(replay(counter, "bored", status=1))[0][2] == "reply.body[1].data"


def test_an_accepted_reply_is_the_new_baseline(counter):
    counter.edit("counter.py", "subject in sessions", "int(subject in sessions)")
    counter.cli("accept", replay(counter, "visit", status=1)["replay_id"], "--id", "counted")
    assert counter.replay(id="counted")["divergences"] == []
    counter.edit("counter.py", "int(subject in sessions)", "2")
    assert [d["path"] for d in counter.diverges(id="counted")] == ["reply.body.known"]


def test_another_key_in_place_of_the_callers_diverges(counter):
    counter.env["ADMIN_TOKEN"] = "Adm1n" + "q7Zr" * 6
    counter.edit("counter.py", 'self.headers["Authorization"].rem', 'os.environ["ADMIN_TOKEN"].rem')
    found = replay(counter, "visit", status=1)["divergences"]
    assert [(d["step"], d["path"]) for d in found] == [(5, "headers.x-user-token")]


def test_a_reply_past_the_limit_ends_the_replay(counter):
    counter.edit("counter.py", '"for": subject', '"for": subject * 100_000')
    flags = {"wrapper": lowered("BODY_BYTES", 1 << 20), "status": 2}
    said = counter.cli("run", "visit", "--backend", "local", **flags).stderr
    assert "a reply of the agent's is past the limit of 1 MB" in said
