"""`@pytest.mark.replay`, in a Python 3.11 that has the small distribution and not the runner."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import replay_pytest
from tests.support.project import BIN
from tests.support.providers import openai_chat
from tests.support.regression import clone_of
from tests.support.stored import leaks, stored_bytes

PREPARED = Path(__file__).parents[2] / ".venvs/plugin"
KEY = "sk-proj-" + "Zq7Lm2Xw9Rt4Vb8Nc1Kd6Hf3"
RECORD, RECORD_ALL = "--replay-record=missing", "--replay-record=all"


def make_venv(folder):
    """A copy of the one that `scripts/setup --dev` made, with today's plugin."""
    subprocess.run([PREPARED / "bin/python", "-m", "venv", "--without-pip", folder], check=True)
    site, unwanted = "lib/python3.11/site-packages", shutil.ignore_patterns("replay_pytest")
    copy = os.link if PREPARED.stat().st_dev == folder.stat().st_dev else shutil.copy2
    shutil.copytree(PREPARED / site, folder / site, False, unwanted, copy, dirs_exist_ok=True)
    shutil.copytree(Path(replay_pytest.__file__).parent, folder / site / "replay_pytest")
    return folder / "bin/python"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return make_venv(tmp_path_factory.mktemp("agent") / "venv")


class Suite:
    def __init__(self, project, python):
        self.project, self.python, self.folder = project, python, project.root
        programs = project.root.parent / "programs"
        programs.mkdir()
        (programs / "replay").symlink_to(BIN / "replay")
        project.env["PATH"] = project.env["PATH"].replace(str(BIN), str(programs), 1)
        project.write("replay.toml", f'[sandbox]\nbackend = "{project.backend}"\n')
        project.add_agent("web.py")

    def write(self, source, name="test_it.py"):
        path = self.project.write(name, source)
        path.write_text(f"import os, pytest\nfrom web import call\n{path.read_text()}")

    def run(self, *arguments, says, status=0, **variables):
        command = [self.python, "-m", "pytest", "-q", "-ra", "--strict-markers", *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=self.project.env | variables,
            capture_output=True, text=True, timeout=200,
        )  # fmt: skip
        output = done.stdout + done.stderr
        assert done.returncode == status and says in output, output
        return output

    def saved(self):
        return {path.stem: path.read_bytes() for path in self.project.root.glob("replays/*.yaml")}


@pytest.fixture
def suite(project, python):
    return Suite(project, python)


AGENT = """
import openai

def ask(question):
    messages = [{"role": "system", "content": "Be careful."}, {"role": "user", "content": question}]
    reply = openai.OpenAI().chat.completions.create(model="m", messages=messages)
    return [call.function.arguments for call in reply.choices[0].message.tool_calls]
"""
SUITE = """
import asyncio, time, uuid

pytestmark = pytest.mark.replay

@pytest.fixture
def ticket():
    yield call("/tickets", {"id": str(uuid.uuid4()), "at": time.time()})
    call("/close", {})

def test_the_model(ticket):
    from agent import ask
    assert "1042" in ask("Where are my orders?")[0]

class TestShop:
    @pytest.mark.parametrize("order", [7, "a b/é::[x]"])
    def test_order(self, order, tmp_path):
        (tmp_path / "order").write_text(str(order))
        call("/orders", {"order": order, "file": str(tmp_path / "order")})

async def test_async():
    await asyncio.to_thread(call, "/async")
"""


def test_another_clone_runs_the_tests_with_no_key_and_no_request(suite, server, backend, tmp_path):
    project = suite.project
    server.routes["/v1/chat/completions"] = openai_chat
    settings = "[pytest]\npythonpath = .\nasyncio_mode = auto\nlog_cli = true\n"
    project.write(
        "pytest.ini", settings + "addopts = -v --junitxml=out.xml --cov=. --durations=3 ."
    )
    project.write(".gitignore", "out.xml\n.coverage*\n__pycache__\n")
    project.write("agent.py", AGENT)
    suite.write(SUITE, "tests/test_it.py")
    real = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{server.url}/v1"}
    output = suite.run(RECORD, "-n2", says="4 passed", **real)
    assert "replays/tests.test_it.TestShop.test_order-7.yaml" in output
    assert len(server.requests) == 6 and len(suite.saved()) == 4
    assert not any(b"replays/" in text for text in suite.saved().values())
    assert not leaks(stored_bytes(project.root / "replays"), [KEY])

    project.root = clone_of(project, tmp_path / "other place")
    suite.python, suite.folder = make_venv(tmp_path / "other venv"), project.root / "tests"
    (home := tmp_path / "other home").mkdir()
    kept = {
        name: text
        for name, text in project.env.items()
        if name.startswith(("PATH", "URL", "DOCKER_"))
    }
    project.env = kept | {"HOME": str(home)}
    added = "class TestNew:\n    def test_new(self, tmp_path): pass\n\nclass TestShop"
    project.edit("tests/test_it.py", "class TestShop", added)
    suite.write("def test_plain(tmp_path): pass", "tests/test_added.py")
    suite.run("-k", "not test_new", says="5 passed")
    activated = project.env | {"PATH": f"{suite.python.parent}:{project.env['PATH']}"}
    assert "4 reproduced" in project.cli("sweep", "--backend", backend, env=activated).stdout

    project.edit("agent.py", "careful", "careless")
    output = suite.run("-k", "test_the_model", says="[-careful-]{+careless+}", status=1)
    assert "system prompt changed" in output
    assert len(server.requests) == 6


def test_nothing_is_real_until_it_is_asked_for(suite, server):
    suite.project.write("conftest.py", """
        from web import call
        def pytest_runtest_setup(item):
            if item.get_closest_marker("replay"):
                call("/hook")
    """)  # fmt: skip
    suite.write("""
        @pytest.fixture(scope="module", autouse=True)
        def shared():
            yield
            open("torn-down", "a").write("x")

        def test_plain(): pass

        @pytest.mark.replay
        @pytest.mark.xfail
        def test_it():
            call("/refunds", {"order": 7})
    """)
    suite.write("def test_later(): assert open('torn-down').read() == 'x'", "test_later.py")
    output = suite.run(says="1 failed, 2 passed", status=1)
    assert "no recording" in output and RECORD in output
    suite.run("--setup-plan", RECORD, says="1 skipped")
    assert not server.requests and not suite.saved()
    suite.run("--replay-live", "-k", "test_it.py", says="1 passed, 1 deselected, 1 xpassed")
    assert len(server.requests) == 2 and not suite.saved()


@pytest.mark.quick
def test_recording_again_and_failing(suite, server):
    answers = iter(["first", "second", "wrong"])
    server.routes["/word"] = lambda _: {"word": next(answers)}
    suite.write("""
        def check(word):
            assert word != "wrong"

        @pytest.mark.replay
        def test_it():
            print("asking")
            check(str(call("/word")).split("'")[-2])
    """)
    suite.run(RECORD, says="1 passed")
    first = suite.saved()
    suite.run(RECORD, says="1 passed")
    assert suite.saved() == first and len(server.requests) == 1
    suite.run(RECORD_ALL, says="1 passed")
    second = suite.saved()
    assert list(second) == ["test_it.test_it"] and b"second" in second["test_it.test_it"]
    suite.run(RECORD_ALL, says="was not saved", status=1)
    assert suite.saved() == second

    suite.project.edit("test_it.py", '!= "wrong"', '== "first"')
    output = suite.run(says="assert 'second' == 'first'", status=1)
    assert '>       assert word == "first"' in output and "test_it.py:5: AssertionError" in output
    assert "Captured stdout call" in output and "DIVERGED" not in output
    suite.project.edit("test_it.py", 'assert word == "first"', "os._exit(0)")
    suite.run(says="did not end properly", status=1)
    assert len(server.requests) == 3


def test_skips_and_expected_failures(suite, server):
    suite.write("""
        pytestmark = pytest.mark.replay

        @pytest.mark.skipif(True, reason="not here")
        def test_marked(): call("/never")

        def test_inside():
            if not os.environ.get("READY"):
                pytest.skip("not ready")
            call("/ready")

        @pytest.mark.xfail(reason="known", strict=True)
        def test_known():
            call("/known", {"order": 7})
            assert False
    """)
    suite.run(RECORD, says="2 skipped, 1 xfailed")
    output = suite.run(says="2 skipped, 1 xfailed")
    assert all(reason in output for reason in ("not here", "not ready", "- known"))
    suite.run(RECORD, "-k", "inside", says="1 passed", READY="yes")

    suite.project.edit("test_it.py", '"order": 7', '"order": 8')
    output = suite.run(says="2 failed, 1 skipped", status=1, READY="")
    assert "was skipped (not ready)" in output and "field    order" in output
    assert [request.path for request in server.requests] == ["/known", "/ready"]


def test_a_projects_own_option_reaches_the_test(suite, server):
    suite.project.write("conftest.py", """
        def pytest_addoption(parser):
            parser.getgroup("shop").addoption("--shop", default="production")
    """)  # fmt: skip
    suite.write("""
        @pytest.mark.replay
        def test_it(request):
            call("/orders", {"shop": request.config.getoption("shop")})
    """)
    suite.run(RECORD, "--shop", "staging", "test_it.py", "-x", says="1 passed")
    assert [request.json() for request in server.requests] == [{"shop": "staging"}]
    suite.run("--shop=staging", says="1 passed")
    suite.run(says="[-staging-]{+production+}", status=1)


def test_a_copied_recording_does_not_pass_another_test(suite):
    suite.write("""
        pytestmark = pytest.mark.replay
        def test_a(): call("/a")
        def test_b(): assert False
    """)
    suite.run(RECORD, "-k", "test_a", says="1 passed")
    for path in list(suite.folder.glob("replays/test_it.*")):
        shutil.copy(path, path.with_name(path.name.replace("test_a", "test_b")))
    suite.run("-k", "test_b", says="the recording of another test", status=1)


def test_sweep_and_accept_take_a_marked_test_like_any_baseline(suite, server):
    project = suite.project
    suite.write("""
        @pytest.mark.replay
        def test_it():
            call("/notes", {"text": "sorry about the delay"})
    """)
    suite.run(RECORD, says="1 passed")
    shutil.rmtree(project.store)
    project.env["PATH"] = f"{suite.python.parent}:{project.env['PATH']}"
    project.cli("sweep")
    project.edit("test_it.py", "sorry", "very sorry")
    assert "test_it.test_it" in project.cli("sweep", "--json", status=1).stdout
    output = suite.run(says="replay accept ", status=1)
    project.cli("accept", output.partition("replay accept ")[2].split()[0].strip("`."))
    assert b"very sorry" in suite.saved()["test_it.test_it"]
    suite.run(says="1 passed")
    assert len(server.requests) == 1


def test_a_live_sweep_judges_a_marked_test_by_its_assertions(suite, server):
    project = suite.project

    @server.route("/v1/chat/completions")
    def model(request):
        text = "No." if b"rude" in request.seen.body else "Sorry about that."
        message = {"role": "assistant", "content": text}
        return {"model": "m", "choices": [{"message": message, "finish_reason": "stop"}]}

    suite.write("""
        from web import chat

        @pytest.mark.replay
        def test_it():
            assert "Sorry" in chat("It is late.", system="Be kind.")["choices"][0]["message"]["content"]
    """)
    suite.run(RECORD, says="1 passed")
    shutil.rmtree(project.store)
    project.env["PATH"] = f"{suite.python.parent}:{project.env['PATH']}"
    live = "sweep", "--live", "model", "--allow-host", "127.0.0.1"
    project.edit("test_it.py", "kind", "friendly")
    project.cli(*live)
    project.cli("accept", "--all")
    suite.run(says="1 passed")
    project.edit("test_it.py", "friendly", "rude")
    assert "exit status 1" in project.cli(*live, status=1).stdout
    assert len(server.requests) == 3


def test_a_test_runs_in_the_python_of_todays_pytest(suite, tmp_path):
    suite.write("""
        import sys

        @pytest.mark.replay
        def test_it():
            assert "other" not in os.path.basename(sys.prefix)
    """)
    suite.run(RECORD, says="1 passed")
    suite.python = make_venv(tmp_path / "other")
    suite.run(says="assert 'other' not in 'other'", status=1)


def test_a_missing_or_unfit_program_is_named(suite, tmp_path):
    suite.write("""
        @pytest.mark.replay
        def test_marked(): pass
        def test_exported(replay): replay("test_it.bundle")
        def test_plain(): pass
    """)
    says = "2 failed, 1 passed"
    assert "uv tool install" in suite.run(says=says, status=1, PATH="/nowhere")
    greeting = json.dumps({"protocol": 0, "version": "0.0.1"})
    other = tmp_path / "other"
    for script, message in (f"echo '{greeting}'", "It is 0.0.1"), ("echo Usage >&2", "Usage"):
        other.write_text(f"#!/bin/sh\n{script}\n")
        other.chmod(0o755)
        output = suite.run(says=says, status=1, REPLAY_PROGRAM=str(other))
        assert "from one release" in output and message in output


def test_an_exported_test_runs_in_the_users_python(suite):
    project = suite.project
    project.add_agent("web.py")
    project.write("agent.py", "import sys, web\nweb.call('/orders', {'on': sys.version_info[1]})")
    project.record(suite.python, "agent.py")
    project.cli("export", "run", "--format", "pytest", "-o", "test_run.py")
    suite.run(says="1 passed")
    project.edit("agent.py", "[1]", "[1] + 100")
    suite.run(says="replayed 111", status=1)
