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


def test_the_workflow_sweeps_bundles_in_shards_and_fails_at_the_merge(project, tmp_path):
    jobs = yaml.safe_load((EXAMPLES / "nightly-sweep.yml").read_text())["jobs"]
    steps = {step.get("name"): step.get("run") for job in jobs.values() for step in job["steps"]}
    project.write("replay.toml", '[sandbox]\nbackend = "local"')
    (project.root / "traces").mkdir()
    project.record_python("chat('Hello')")
    project.cli("export", "run", "--format", "bundle", "--with-seed", "-o", "traces/run.bundle")
    shutil.rmtree(project.store)
    project.edit("agent.py", "Hello", "Goodbye")

    for shard in jobs["sweep"]["strategy"]["matrix"]["shard"]:
        (folder := project.root / f"shard-{shard}").mkdir()
        machine = {"REPLAY_STORE": tmp_path / f"store-{shard}", "RUNNER_TEMP": folder}
        done = shell(
            project, steps["Import the baselines"] + steps["Sweep"], SHARD=f"{shard}/2", **machine
        )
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
