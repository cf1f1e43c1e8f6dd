"""Slips of a new user that must cost nothing."""

import json
import os

import pytest

from replay_mocks.exchange import Body
from replay_runner.base.config import Project
from replay_runner.base.errors import InputError
from replay_runner.cli.main import commands
from replay_runner.engine.configured import configured_command
from replay_runner.trace.store import Store
from tests.support.stored import exchange, write_trace


def test_last_does_not_make_an_injected_fault_the_baseline(project):
    project.record_python("print(call('/stock'))")
    fork = project.cli(
        "fork", "run", "--at", 1, "--result", "0", "--backend", "local", "--json", status=1
    )
    fork_id = json.loads(fork.stdout)["replay_id"]
    refusal = project.cli("accept", "last", status=2).stderr
    assert f"{fork_id}, is a fork at step 1" in refusal and "--code current" in refusal
    assert "superseded" not in project.cli("list").stdout
    assert "Accepted: output changed." in project.cli("accept", fork_id).stdout


def test_an_exported_test_says_why_it_will_fail(project):
    project.record_python("call('/refunds', {}); call('/refunds', {})")
    notes = project.cli("export", "run", "--format", "pytest", "-o", "test_run.py").stderr
    assert "the run repeats POST /refunds, so the test fails" in notes


@pytest.mark.parametrize(
    ("command", "is_refused"),
    [
        (["python", "agent.py"], True),
        (["./agent.py"], True),
        (["python", "-m", "bot.main"], True),
        (["uvicorn", "agent:app", "--port", "80"], True),
        (["python", "../agent.py", "bot"], False),
        (["python", "/opt/agent.py", ""], False),
        (["python", "-c", "x" * 5000], False),
        (["bot"], False),
    ],
)
def test_the_configured_command_from_a_subfolder(project, monkeypatch, command, is_refused):
    for name in ("agent.py", "bot/main.py", "sub/notes"):
        project.write(name, "")
    project.write("replay.toml", f"[agent]\ncommand = {json.dumps(command)}")
    monkeypatch.chdir(project.root)
    assert configured_command(Project.find()) == tuple(command)
    monkeypatch.chdir("sub")
    if is_refused:
        with pytest.raises(InputError, match=f"Change to {project.root},"):
            configured_command(Project.find())
    else:
        assert configured_command(Project.find()) == tuple(command)


def test_commands_in_a_subfolder(project):
    project.write("agent.py", "")
    project.write("replay.toml", '[agent]\ncommand = ["python", "agent.py"]')
    below = project.write("sub/notes", "").parent
    assert "names agent.py" in project.cli("record", cwd=below, status=2).stderr
    assert not project.store.exists()
    events = [exchange(1)]
    write_trace(
        Store(project.store),
        "seen",
        events,
        source="gateway",
        lacks=("exit",),
        secret_salt=Body(bytes(32)),
    )
    assert "names agent.py" in project.cli("run", "seen", cwd=below, status=2).stderr
    assert f"traces of {project.root}." in project.cli("init", cwd=below).stdout


@pytest.mark.parametrize(
    "words", ["export last --format har -o", "sweep --junit", "sign last --report", "keygen"]
)
def test_a_dash_makes_no_file(project, words):
    assert "not to standard output" in project.cli(*words.split(), "-", status=2).stderr
    assert os.listdir(project.root) == ["replay.toml"]


def test_reports_given_without_merge(project):
    project.write("1.json", "{}")
    assert "add --merge" in project.cli("sweep", "1.json", status=2).stderr


def test_the_list_of_commands_cuts_no_summary(project):
    listed = " ".join(project.cli("--help").stdout.partition("Commands:")[2].split())
    for name, command in commands().commands.items():
        summary = command.help.split(". ")[0].splitlines()[0]
        assert (f"{name} {summary}" in listed) != command.hidden
