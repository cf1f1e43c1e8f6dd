"""The shipped schedules, with their shell steps run as their schedulers would."""

import shutil
import subprocess
from pathlib import Path

import yaml

EXAMPLES = Path(__file__).parents[2] / "examples"


def shell(project, script, **variables):
    command = ["bash", "-e", "-c", script]
    environment = project.env | {name: str(value) for name, value in variables.items()}
    return subprocess.run(
        command, cwd=project.root, env=environment, capture_output=True, text=True
    )


def saved_and_changed(project, workflow):
    """Leaves a fresh clone whose prompt has changed, and returns a workflow's jobs and scripts."""
    jobs = yaml.safe_load((EXAMPLES / workflow).read_text())["jobs"]
    project.write("replay.toml", '[sandbox]\nbackend = "local"')
    asked = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    project.record_python(f"call('https://api.openai.com/v1/chat/completions', {asked})")
    project.cli("save", "run")
    shutil.rmtree(project.store)
    project.edit("agent.py", "Hello", "Goodbye")
    return jobs, {
        step.get("name"): step.get("run") for job in jobs.values() for step in job["steps"]
    }


def test_a_pull_request_fails_until_it_is_accepted_and_may_ask_the_model(project, server, tmp_path):
    _, steps = saved_and_changed(project, "pull-request-sweep.yml")
    machine = {"RUNNER_TEMP": tmp_path, "GITHUB_STEP_SUMMARY": tmp_path / "summary.md"}
    done = [shell(project, steps[name], **machine) for name in ("Sweep", "Live sweep", "Summary")]
    assert [each.returncode for each in done] == [1, 0, 0], done
    assert [s.json()["messages"][0]["content"] for s in server.requests] == ["Hello", "Goodbye"]
    summary = machine["GITHUB_STEP_SUMMARY"].read_text()
    assert "1 diverged, 1 cause" in summary and "1 behaves as before" in summary


def test_the_nightly_workflow_sweeps_in_shards_and_fails_at_the_merge(project, tmp_path):
    jobs, steps = saved_and_changed(project, "nightly-sweep.yml")
    for shard in jobs["sweep"]["strategy"]["matrix"]["shard"]:
        (folder := project.root / f"shard-{shard}").mkdir()
        machine = {"REPLAY_STORE": tmp_path / f"store-{shard}", "RUNNER_TEMP": folder}
        done = shell(project, steps["Sweep"], SHARD=f"{shard}/2", **machine)
        assert done.returncode == 0, done.stderr
    summary = tmp_path / "summary.md"
    done = shell(
        project, steps["Merge"], REPLAY_STORE=tmp_path / "last", GITHUB_STEP_SUMMARY=summary
    )
    assert done.returncode == 1, done.stderr
    assert "1 diverged, 1 cause" in summary.read_text() and (project.root / "sweep.xml").exists()


def test_cron_speaks_only_on_a_bad_night(project):
    line = (EXAMPLES / "crontab").read_text().splitlines()[-1]
    command = line.split(maxsplit=5)[5].replace("/srv/agent", str(project.root))
    project.write("replay.toml", '[sandbox]\nbackend = "local"')
    project.record_python("print('ten')")
    assert shell(project, command).stdout == ""
    project.edit("agent.py", "ten", "eleven")
    assert "1 diverged" in shell(project, command).stdout
