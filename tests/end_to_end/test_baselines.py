"""`replay accept`, `retire` and `save`, in a project and in its clones."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from replay_runner.trace.store import Store
from tests.support.project import Project
from tests.support.sweeps import multiply, statuses, sweep

FIXTURES = Path(__file__).parent.parent / "fixtures"
AGENT = """
    import uuid
    print(chat("Ann Lee wants her money back", system="Be kind.\\nBe brief."))
    call("/refunds", {"amount": 10}, {"Idempotency-Key": str(uuid.uuid4())})
"""


def git(project, *arguments):
    command = "git", "-c", "user.name=Test", "-c", "user.email=test@shop.test", *arguments
    options = {"cwd": project.root, "env": project.env, "capture_output": True, "text": True}
    return subprocess.run(command, check=True, **options).stdout


def commit(project):
    git(project, "add", "-A")
    git(project, "commit", "-m", "Change")


def accept(project, *flags):
    return json.loads(project.cli("accept", *flags, "--json").stdout)


@pytest.fixture
def saved(project):
    project.record_python(AGENT)
    project.cli("save", "run")
    git(project, "init", "-b", "main")
    commit(project)
    return project


@pytest.fixture
def clone(saved, server, tmp_path):
    """It has another HOME, and so another key."""
    made = Project(tmp_path / "other/clone", saved.backend, server.environment)
    shutil.rmtree(made.root)
    git(saved, "clone", ".", made.root)
    return made


@pytest.mark.quick
def test_accept_takes_many_keeps_names_and_goes_back(project):
    project.record_python(AGENT)
    multiply(project, "run", 2)
    project.edit("agent.py", "kind", "warm")
    sweep(project, status=1)
    assert [each["id"] for each in accept(project, "run", "run-0")["accepted"]] == [
        "run.2",
        "run-0.2",
    ]
    assert [each["id"] for each in accept(project, "--all")["accepted"]] == ["run-1.2"]
    listed = [line.split()[0] for line in project.cli("list").stdout.splitlines()]
    assert listed == ["ID", "run.2", "run-0.2", "run-1.2", "and"]

    assert [each["id"] for each in accept(project, "--undo")["restored"]] == ["run-1"]
    project.cli("retire", "run-0")
    assert statuses(sweep(project, status=1)) == {"run.2": "reproduced", "run-1": "diverged"}
    assert accept(project, "run-1")["id"] == "run-1.3"
    project.cli("retire", "run-0", "--undo")
    assert statuses(sweep(project, "run", "run-0", "run-1")).keys() == {
        "run.2",
        "run-0.2",
        "run-1.3",
    }


def test_a_name_that_was_never_saved_passes_to_its_successor(project):
    project.record_python(AGENT)
    project.edit("agent.py", "kind", "warm")
    sweep(project, status=1)
    accept(project, "run")
    assert project.replay("--code", "current")["trace_id"] == "run.2"
    assert "run is now run.2" in project.cli("show", "run").stderr
    assert project.replay(id="run.1")["trace_id"] == "run"
    assert statuses(sweep(project, "run.1", status=1)) == {"run": "diverged"}
    compared = json.loads(project.cli("diff", "run", "run.2", "--json", status=1).stdout)
    assert (compared["trace_id"], compared["replay_id"]) == ("run", "run.2")
    assert "run.2" not in project.cli("verify", "run").stdout
    assert project.cli("hold", "run", "--reason", "evidence").stdout == "holding run\n"
    accept(project, "--undo")
    assert project.replay()["trace_id"] == "run"


def test_a_baseline_that_git_brought_back_can_be_retired_and_restored(saved):
    saved.edit("agent.py", "kind", "warm")
    sweep(saved, status=1)
    saved.edit("agent.py", "warm", "curt")
    assert "Edited since that replay: agent.py" in saved.cli("accept", "--all").stdout
    commit(saved)
    saved.cli("accept", "--undo")
    git(saved, "checkout", ".")
    saved.cli("retire", "run")
    assert "run.2 is a baseline again" in saved.cli("retire", "--undo", "run").stdout
    assert git(saved, "status", "--short") == ""


def test_a_new_failure_needs_force(project):
    project.record_python(AGENT)
    project.edit("agent.py", "import uuid", "import uuidd")
    replay_id = sweep(project, status=1)["results"][0]["replay_id"]
    assert "now ends with exit status 1" in accept(project, "--all")["left"][0]["reason"]
    refusal = project.cli("accept", replay_id, status=2).stderr
    assert "ModuleNotFoundError" in refusal and "--force" in refusal
    assert accept(project, replay_id, "--force")["id"] == "run.2"


@pytest.mark.quick
def test_a_clone_sweeps_and_accepts_and_the_first_follows_it(backend, saved, clone, server):
    server.stop()
    assert "import urllib" not in "".join(p.read_text() for p in clone.root.glob("replays/*"))
    assert statuses(sweep(clone)) == {"run": "reproduced"}
    clone.edit("agent.py", "Be brief", "Be short")
    sweep(clone, status=1)
    clone.cli("accept", "--all")
    lines = git(clone, "diff", "-U0", "replays/run.yaml").splitlines()
    changed = [line[0] + line[1:].strip() for line in lines[4:] if line[0] in "+-"]
    assert [line for line in changed if "Idempotency" not in line] == [
        "+answers made for another request: 1", "-Be brief.", "+Be short.",
    ]  # fmt: skip
    clone.cli("accept", "--undo")
    assert git(clone, "status", "--short") == " M agent.py\n"
    clone.cli("accept", "--all")
    commit(clone)

    git(saved, "pull", clone.root)
    assert statuses(sweep(saved)) == {"run.2": "reproduced"}
    assert saved.replay()["trace_id"] == "run.2" and saved.show("run.1")["id"] == "run"
    git(saved, "checkout", "HEAD~")
    assert statuses(sweep(saved)) == {"run": "reproduced"}


def test_a_replay_of_an_older_baseline_does_not_write_over_a_pull(saved, clone):
    saved.edit("agent.py", "kind", "curt")
    replay_id = saved.replay("--code", "current", status=1)["replay_id"]
    git(saved, "checkout", "agent.py")
    clone.edit("agent.py", "kind", "warm")
    clone.cli("accept", clone.replay(status=1)["replay_id"])
    commit(clone)
    git(saved, "pull", clone.root)
    assert "run is superseded by now" in saved.cli("accept", replay_id, status=2).stderr


def test_a_retired_baseline_leaves_every_clone(saved, clone):
    saved.record("true", id="other")
    held = Store(saved.store).open("other").snapshot
    assert not [item for item in held if item.path.startswith("replays/")]
    clone.cli("retire", "run")
    assert [path.name for path in clone.root.glob("replays/*")] == [".gitattributes"]
    commit(clone)
    git(saved, "pull", clone.root)
    report = sweep(saved)
    assert statuses(report) == {"other": "reproduced"}
    assert report["notes"] == ["left out 1 trace, no longer in replays/: run"]


def test_a_bad_merge_or_an_edit_is_named_by_file_and_line(saved):
    text, details = saved.root / "replays/run.yaml", saved.root / "replays/run.details.json"
    clean, lines = text.read_text(), text.read_text().splitlines()
    for old, new, said in [
        ("Be brief.", "Be quick.", "edited by hand"),
        ("amount: 10", "amount: 11", "edited by hand"),
        ("    amount: 10", "<<<<<<< HEAD\n    amount: 10", "a merge left a conflict"),
        ("amount: 10", "amount: 10: 11", "not YAML"),
    ]:
        text.write_text(clean.replace(old, new))
        line = next(number for number, each in enumerate(lines, 1) if old in each)
        error = saved.cli("sweep", status=2).stderr
        assert f"replays/run.yaml:{line}: " in error and said in error
    text.write_bytes(b"\xef\xbb\xbf# Ours.\r\n" + clean.replace("\n", "\r\n").encode())
    assert statuses(sweep(saved)) == {"run": "reproduced"}
    details.write_text(details.read_text().replace('"PATH"', '"PATHS"'))
    assert "replays/run.details.json:4: " in saved.cli("show", "run", status=2).stderr
    details.unlink()
    assert "run.details.json is missing" in saved.cli("sweep", status=2).stderr


def test_erasing_reaches_the_saved_files(saved, clone):
    done = clone.cli("erase", "Ann Lee", "--reason", "asked")
    assert "erased from replays/run.yaml" in done.stdout and "git's history" in done.stderr
    assert "Ann Lee" not in "".join(path.read_text() for path in clone.root.glob("replays/*"))


def test_with_its_seed_a_baseline_draws_the_same_values_with_no_key(project):
    project.record_python("import random; call('/draws', {'value': random.random()})")
    project.cli("save", "run")
    elsewhere = project.env | {
        "REPLAY_STORE": str(project.root.parent / "a"),
        "REPLAY_KEY": "k" * 32,
    }
    project.cli("sweep", "--backend", "local", env=elsewhere, status=1)
    project.cli("save", "run", "--with-seed")
    project.cli("sweep", "--backend", "local", env=elsewhere)


def test_a_bundle_can_be_imported_twice_but_no_other_run_under_its_id(project):
    project.record("true")
    project.cli("export", "run", "--format", "bundle", "-o", "../run.bundle")
    assert "had this trace already" in project.cli("import", "../run.bundle").stdout
    project.env["REPLAY_STORE"] = str(project.root.parent / "other")
    project.record("true")
    assert "never overwritten" in project.cli("import", "../run.bundle", status=2).stderr
    for _ in range(2):
        project.cli("import", "../run.bundle", "--id", "theirs")


def test_saved_format_1_opens_whole(project):
    shutil.copytree(FIXTURES / "saved-1", project.root / "replays")
    assert [event["kind"] for event in project.show("stored")["events"]] == [
        "stdin", "llm", "stdout", "mcp", "mcp", "stdout", "file", "exit",
    ]  # fmt: skip
    project.cli("verify", "stored")
