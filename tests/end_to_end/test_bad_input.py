import json
import os
import shutil
import subprocess

import pytest

from tests.support.project import BIN


def refused(project, *arguments, status=2, **options):
    done = project.cli(*arguments, status=status, **options)
    assert "Traceback" not in done.stderr and len(done.stderr.splitlines()) <= 5
    if "--json" in arguments:
        document = json.loads(done.stdout)
        assert document["verdict"] == "error" and document["error"] in done.stderr
    else:
        assert not done.stdout
    return done.stderr


@pytest.mark.parametrize(
    "command", [["run"], ["show"], ["verify"], ["diff", "a"], ["accept"], ["calibrate"]], ids=str
)
def test_an_unknown_id(project, command):
    message = refused(project, *command, "nothing", "--json")
    assert "no trace" in message and "replay record -- COMMAND" in message


def test_bad_usage(project):
    assert "Missing argument" in refused(project, "--json", program="replay-run")
    assert "not a valid integer" in refused(project, "show", "a", "--step", "x", "--json")
    assert "KEY=VALUE" in refused(project, "record", "--meta", "x", "--", "true")
    assert "cannot be a trace id" in refused(
        project, "record", "--backend", "local", "--id", "../a", "--", "true"
    )


def test_a_bad_configuration_stops_before_the_agent_runs(project):
    project.write("replay.toml", '[sandbox]\nimgae = "a"\nmemory_mb = "4G"\n')
    message = refused(project, "record", "--", "touch", "ran")
    assert "Did you mean `image`?" in message and "sandbox.memory_mb: should be a whole" in message
    assert "imgae" in refused(project, "last", "--json", program="replay-run")
    assert os.listdir(project.root) == ["replay.toml"]


def test_a_missing_command(project):
    project.write("agent.py", "")
    assert "Give it after `--`" in refused(project, "record")
    assert "`pyhton` was not found" in refused(project, "record", "--", "pyhton", "agent.py")
    assert "not executable" in refused(project, "record", "--", "./agent.py")
    assert "separate words" in refused(project, "record", "--", "python agent.py")
    assert not project.store.exists()


def test_no_engine_and_no_bubblewrap(project, tmp_path):
    project.env = {k: v for k, v in project.env.items() if not k.startswith("DOCKER_")}
    project.env["DOCKER_HOST"] = f"unix://{tmp_path}/absent.sock"
    project.record("true")
    message = refused(project, "run", "run", "--backend", "docker", "--json", status=3)
    assert "absent.sock" in message and "--backend local" in message
    assert "on the local backend" in project.cli("run", "run").stderr
    project.env["PATH"] = str(BIN)
    assert project.cli("record", "--id", "bare", "--", "python", "-V").stdout.startswith("Python")
    message = refused(project, "run", "bare", status=3)
    assert "no Docker engine" in message and "install bubblewrap" in message
    assert len(os.listdir(project.store / "traces")) == 3


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ({"DOCKER_CONTEXT": "absent"}, "no context 'absent'"),
        ({"DOCKER_HOST": "ssh://127.0.0.1:1"}, "pip install 'docker[ssh]'"),
    ],
)
def test_an_engine_that_cannot_be_asked(project, setting, said):
    project.env = {k: v for k, v in project.env.items() if not k.startswith("DOCKER_")} | setting
    project.record("true")
    assert said in refused(project, "run", "run", "--backend", "docker", status=3)


def test_a_missing_image(project, backend):
    project.write("replay.toml", '[sandbox]\nimage = "replay-test-absent:1"\n')
    message = refused(project, "record", "--backend", backend, "--", "true")
    assert {"docker": "no image replay-test-absent:1. Build", "local": "--backend docker"}[
        backend
    ] in message


def test_a_store_that_is_a_file(project):
    project.write(".replay", "mine")
    for command in ["record", "--backend", "local", "--", "true"], ["list", "--json"]:
        assert "is a file. Move it away" in refused(project, *command)
    assert project.store.read_text() == "mine"


def test_a_store_that_cannot_be_written(project, tmp_path):
    (tmp_path / "locked").mkdir(mode=0o500)
    project.env["REPLAY_STORE"] = str(tmp_path / "locked/store")
    command = [BIN / "replay", "record", "--backend", "local", "--", "touch", "ran"]
    if os.getuid() == 0:  # root is bound by a folder's mode only without this capability
        command = [
            shutil.which("setpriv"),
            "--bounding-set=-dac_override",
            "--inh-caps=-all",
            *command,
        ]
    done = subprocess.run(
        command, cwd=project.root, env=project.env, capture_output=True, text=True
    )
    assert done.returncode == 3 and not (project.root / "ran").exists()
    [message] = done.stderr.splitlines()
    assert (
        "Permission denied" in message and "locked/store" in message and "REPLAY_STORE" in message
    )
