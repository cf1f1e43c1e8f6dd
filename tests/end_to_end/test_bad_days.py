"""None loses a finished step or leaves anything behind. Each greedy agent stops by itself."""

import contextlib
import json
import random
import time

import docker
import pytest

from replay_runner.trace.events import Http
from replay_runner.trace.store import Store
from tests.support import machine
from tests.support.engine_relay import EngineRelay
from tests.support.leftovers import eventually
from tests.support.project import on_a_small_disk

CALLS = 'exec curl -s "$URL/[1-5000]" > /dev/null'
TOOL = """
    [[tools.containers]]
    host = "db.test"
    port = 8000
    image = "{}"
    command = ["busybox", "httpd", "-f", "-p", "8000"]
"""


def stored_paths(project, name):
    trace = Store(project.store).open(name)
    trace.verify()
    finished = [event for event in trace.of_type(Http) if event.ending == "complete"]
    return trace, [event.request.url.removeprefix(project.env["URL"]) for event in finished]


def test_a_killed_recorder_keeps_its_finished_steps(project, server, leftovers):
    chance = random.Random(0)
    for name in "abc":
        server.requests.clear()
        with project.start("record", "--id", name, "sh", "-c", CALLS) as runner:
            assert eventually(lambda: len(server.requests) > 1)
            time.sleep(chance.uniform(0, 0.2))
            assert leftovers.found()
            runner.kill()
            runner.communicate()
        trace, stored = stored_paths(project, name)
        asked = [request.path for request in server.requests]
        assert stored in (asked, asked[:-1]) and not trace.complete
    leftovers.assert_none(soon=True)
    assert "intact, but incomplete" in project.cli("verify", "c").stdout


def test_a_recorder_that_is_killed_as_it_starts(project, leftovers):
    for pause in (0, 0.3, 0.6):
        with project.start("record", "sleep", "90") as runner:
            assert eventually(lambda: list(leftovers.temporary.glob("*/run/proxy.sock")))
            time.sleep(0.05 + pause)
            runner.kill()
            runner.communicate()
        leftovers.assert_none(soon=True)
    for trace in json.loads(project.cli("list", "--json").stdout)["traces"]:
        assert not trace["complete"] and "damaged" not in trace["problem"]


@pytest.fixture
def with_a_tool(project, docker_engine, tmp_path):
    """A recording whose replay has a tool container, and then waits for a minute."""
    project.record("sh", "agent.sh", status=None)
    project.write("agent.sh", "echo up; sleep 60")
    with machine.busybox_image(tmp_path.name) as (image, _):
        project.write("replay.toml", TOOL.format(image))
        yield "run", "run", "--backend", "docker", "--code", "current", "--pace"


@pytest.fixture
def relay(project, docker_engine):
    with contextlib.closing(EngineRelay()) as relay:
        project.env["DOCKER_HOST"] = relay.address
        yield relay


def test_a_killed_replay_leaves_no_tool_container(project, leftovers, with_a_tool):
    with project.start(*with_a_tool) as runner:
        assert eventually(lambda: len(leftovers.containers()) == 2)
        runner.kill()
        runner.communicate()
    leftovers.assert_none(soon=True)


def test_tool_containers_go_once_the_engine_is_back(project, leftovers, with_a_tool, relay):
    relay.leaves_at = b"GET /v1.", b"replay-tool-"
    with project.start(*with_a_tool) as runner:
        assert "Check the engine" in runner.communicate()[1]
    assert runner.returncode == 3 and leftovers.containers()
    relay.is_away = False
    leftovers.assert_none(soon=True)


@pytest.fixture
def in_an_image(project, docker_engine, tmp_path):
    """Only such a recording needs the engine. Returns a script that makes as many calls as asked."""
    with machine.busybox_image(tmp_path.name) as (image, _):
        project.write("replay.toml", f'[sandbox]\nimage = "{image}"')
        project.backend = "docker"
        yield "for n in $(busybox seq {}); do busybox wget -qO- $URL/$n; done".format


def test_a_run_outlasts_the_engines_socket(project, server, leftovers, in_an_image, relay):
    server.routes["/1"] = lambda _: setattr(relay, "is_away", True) or {}
    project.record("busybox", "sh", "-c", in_an_image(3))
    trace, stored = stored_paths(project, "run")
    assert trace.complete and stored == ["/1", "/2", "/3"] and relay.is_away
    leftovers.assert_none(soon=True)

    relay.is_away, relay.leaves_at = False, (b"/start ",)
    assert "could not start the sandbox" in project.record("true", id="next", status=3).stderr
    assert Store(project.store).ids() == ["run"] and leftovers.containers()
    relay.is_away = False
    leftovers.assert_none(soon=True)


def test_an_engine_that_takes_the_sandbox_with_it(project, server, in_an_image, leftovers):
    with project.start("record", "--id", "run", "busybox", "sh", "-c", in_an_image(5000)) as runner:
        assert eventually(lambda: len(server.requests) > 2)
        with contextlib.closing(docker.from_env()) as client:
            client.api.kill(machine.containers_of(runner.pid)[0]["Id"])
        assert "its engine went away" in runner.communicate()[1]
    trace, stored = stored_paths(project, "run")
    assert runner.returncode == 3 and not trace.complete
    assert len(stored) >= len(server.requests) - 1
    leftovers.assert_none()


@pytest.mark.parametrize(
    "flood", ["", "head -c 900000 /dev/urandom | base64;"], ids=["calls", "output"]
)
def test_a_full_store(project, server, leftovers, flood):
    server.default = lambda request: request.reply(random.randbytes(20_000))
    script = f'curl -s "$URL/[1-3]" > /dev/null; {flood} curl -s "$URL/[4-60]" > /dev/null; exit 7'
    done = project.record("sh", "-c", script, wrapper=on_a_small_disk(project.store, 400), status=7)
    assert "No space left" in done.stderr and len(server.requests) == 60
    assert len(done.stdout.replace("\n", "")) == (1_200_000 if flood else 0)
    trace, stored = stored_paths(project, "run")
    assert len(stored) >= 3 and stored == [r.path for r in server.requests][: len(stored)]
    assert not trace.complete
    leftovers.assert_none()


def test_no_room_for_a_replays_copy_of_the_project(project, leftovers):
    (project.root / "data").write_bytes(random.randbytes(900_000))
    project.record("true")
    small = on_a_small_disk(leftovers.temporary, 400)
    assert (
        "set TMPDIR"
        in project.cli("run", "run", "--backend", "local", wrapper=small, status=3).stderr
    )
    assert Store(project.store).ids() == ["run"]
    leftovers.assert_none()


GREEDY = {
    "timeout = 1": "trap '' TERM INT; setsid sleep 60 & sleep 60",
    "processes = 12": "for n in $(seq 14); do sleep 20 & done; wait",
    "memory_mb = 64": """python -c "if 1:
        import mmap, time
        shared = mmap.mmap(-1, 200 << 20)
        for _ in range(100): shared.write(bytes(2 << 20)); time.sleep(0.02)" """,
}


@pytest.mark.parametrize("setting", GREEDY)
def test_a_greedy_agent_is_stopped(project, leftovers, setting):
    project.write("replay.toml", f"[sandbox]\n{setting}")
    done = project.record("sh", "-c", f"curl -s $URL/first; {GREEDY[setting]}", status=137)
    assert f"set `{setting.split()[0]}` under [sandbox]" in done.stderr
    assert stored_paths(project, "run")[1] == ["/first"]
    leftovers.assert_none()


def test_eight_recorders_on_a_new_store_and_then_no_index(project, leftovers):
    project.env["API_KEY"] = "sk-test-0123456789abcdefghij"
    project.write("data.txt", "shared\n" * 1000)
    names = [f"run{number}" for number in range(8)]
    flags = "record", "--backend", "local", "--id"
    runners = [project.start(*flags, n, "sh", "-c", f'curl -s "$URL/{n}/[1-5]"') for n in names]
    for runner in runners:
        with runner:
            said = runner.communicate()[1]
            assert runner.returncode == 0, said
    placeholders = set()
    for name in names:
        trace, stored = stored_paths(project, name)
        assert trace.complete and stored == [f"/{name}/{number}" for number in range(1, 6)]
        placeholders.add(trace.run.environment["API_KEY"])
    assert len(placeholders) == 1
    listed = project.cli("list").stdout
    (project.store / "index.sqlite").unlink()
    assert project.cli("list").stdout == listed and all(name in listed for name in names)
    leftovers.assert_none()
