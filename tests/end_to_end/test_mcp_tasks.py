"""A call that runs as a task, in a replay, a mock and a contract."""

import json
import subprocess
import sys

import pytest

from tests.support import mcp
from tests.support.mocks import recording_project

TOTAL = '{"total": 49}\n'


@pytest.fixture(scope="module")
def python():
    return mcp.python_with_sdk(1)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, python):
    with recording_project(tmp_path_factory) as (project, server):
        project.env["SHOP_URL"] = server.url
        project.add_agent("mcp/task_agent.py")
        project.add_agent("mcp/task_server.py")
        assert project.record(python, "task_agent.py", python, "task_server.py").stdout == TOTAL
        assert [seen.path for seen in server.requests] == ["/refunds"]
    project.cli("contract", "make", "run", "-o", "contract.json")
    return project


def check(project, python, *faults, status):
    command = ("--json", "--backend", "local", "--", python, "task_server.py", *faults)
    return json.loads(
        project.cli("contract", "check", "contract.json", *command, status=status).stdout
    )


def test_it_replays(recorded):
    assert recorded.replay()["divergences"] == []


def test_a_mock_serves_it(recorded, python):
    mock = [sys.executable, "-m", "replay_runner", "mock", "serve", "run"]
    command = [python, "task_agent.py", *mock]
    said = subprocess.check_output(command, cwd=recorded.root, env=recorded.env, text=True)
    assert said == TOTAL


def test_a_contract_holds_its_question_request_and_result(recorded, python):
    (session,) = json.loads((recorded.root / "contract.json").read_text())["sessions"]
    (call,) = session["calls"]
    assert (call["as_task"], call["questions"][0]["answer"]["action"]) == (True, "accept")
    assert [request["during"] for request in session["requests"]] == [[1]]
    assert check(recorded, python, status=0)["verdict"] == "passed"
    assert [f["message"] for f in check(recorded, python, "text-total", status=1)["findings"]] == [
        "result field `content[].text.total` going from number to string breaks 1 call in 1 trace"
    ]


def test_a_stateless_task_of_fastmcp_is_followed_to_its_result(tmp_path_factory):
    with recording_project(tmp_path_factory) as (project, _):
        project.add_agent("mcp/fast_task_agent.py")
        project.add_agent("mcp/fast_task_server.py")
        server = ("python", "fast_task_server.py")
        assert project.record("python", "fast_task_agent.py", *server).stdout == "{'total': 49}\n"
    assert "tasks/update" in json.dumps(project.show("run"))
    assert project.replay()["divergences"] == []
    project.cli("contract", "make", "run", "-o", "contract.json")
    (call,) = json.loads((project.root / "contract.json").read_text())["sessions"][0]["calls"]
    assert [question["answer"]["action"] for question in call["questions"]] == ["accept"]
    command = ("contract", "check", "contract.json", "--backend", "local", "--", *server)
    assert "breaking" not in project.cli(*command).stdout
    assert "was 49 and is 4900" in project.cli(*command, "cents", status=1).stdout
