"""What coding agents do: they edit, list, run commands, and use the tools of the project."""

import json
import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest

from tests.support import coding
from tests.support.stored import leaks, stored_bytes

DAY = 86400


@pytest.fixture
def elsewhere():
    """A folder of the test's own on another file system."""
    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="replay-test-") as folder:
        yield Path(folder)


def assert_reproduced(project, recorded, *flags):
    """Returns the report."""
    report = project.replay(*flags)
    assert project.stdout_of(report["replay_id"]) == recorded.stdout
    return report


def changes(project):
    return {event["path"]: event["change"] for event in project.events("file")}


@pytest.mark.quick
def test_an_edit_through_a_folders_descriptor_is_recorded(project, backend):
    project.write("f", "1\n")
    project.write("agent.sh", "exec 12<.; echo 2 >/proc/self/fd/12/f; exec 12<&-")
    recorded = project.record("bash", "agent.sh")
    assert (project.root / "f").read_text() == "2\n" and changes(project) == {"f": "changed"}
    assert_reproduced(project, recorded)

    project.edit("agent.sh", "echo 2", "echo 3")
    found = [(d["subject"], d["recorded"], d["replayed"]) for d in project.diverges()]
    assert found == [("f", "2\n", "3\n")]


def test_a_change_whose_author_was_not_seen_is_kept(project, server):
    """As when the agent asks a daemon to write a file."""
    project.write("f", "1\n")
    server.routes["/format"] = lambda _: {"written": project.write("f", "2\n").name}
    project.record("sh", "-c", "curl -s $URL/format")
    assert changes(project) == {"f": "changed"}


def test_listings_are_reproduced_a_day_later_in_a_fresh_clone(project, backend, elsewhere):
    for name in ("zeta", "alpha", "mid", "beta"):
        old = project.write(f"util/{name}.py", f"# {name}\n")
        os.utime(old, (time.time() - DAY,) * 2)
    project.write(".env", "API_KEY=sk-test-0123456789abcdefghijklmnop\n")
    project.write(".cache/entry", "x" * 5000)
    project.write("agent.sh", """
        set -e
        . ./.env
        ls -la . .cache
        find . -name .git -prune -o -name .replay -prune -o -print
        ls -lU --full-time util
        echo new > new.txt
        ls -l new.txt .env
    """)  # fmt: skip
    coding.commit_all(project, ignored=[".env", ".cache"])
    project.record("true", id="earlier")

    recorded = project.record("sh", "agent.sh")

    for name in (".replay", "./.cache/entry", "new.txt", "./util/zeta.py"):
        assert name in recorded.stdout
    clone = coding.move_to_a_clone(project, elsewhere)
    (elsewhere / "tmp").mkdir()
    clone.env["TMPDIR"] = str(elsewhere / "tmp")
    assert_reproduced(clone, recorded)


@pytest.fixture
def updated_agent(project):
    """Records version 1, which prints its arguments. The link then moves to one that fails."""
    home = Path(project.env["HOME"])
    link, versions = home / ".local/bin/agent", home / ".local/share/agent"
    link.parent.mkdir(parents=True)
    versions.mkdir(parents=True)
    link.symlink_to(shutil.copy(shutil.which("echo"), versions / "1.0"))
    project.env["PATH"] = f"{link.parent}:{project.env['PATH']}"
    recorded = project.record("agent", "version one")
    assert recorded.stdout == "version one\n"
    link.unlink()
    link.symlink_to(shutil.copy(shutil.which("false"), versions / "2.0"))
    return recorded, versions / "1.0"


def test_the_recorded_version_runs_after_an_update(project, backend, updated_agent):
    assert_reproduced(project, updated_agent[0])


@pytest.mark.parametrize("fate", ["removed", "overwritten"])
def test_a_recorded_version_that_is_gone_is_named(project, backend, updated_agent, fate):
    _, program = updated_agent
    program.unlink()
    if fate == "overwritten":
        shutil.copy(shutil.which("false"), program)
    done = project.cli("run", "run", "--backend", backend, status=None)
    assert done.returncode != 0 and str(program) in done.stdout + done.stderr


def write_package(project):
    """uv builds it by itself, so nothing is fetched."""
    coding.add_uv(project)
    version = coding.run(project, "uv", "--version").split()[1]
    project.write("pyproject.toml", f"""
        [project]
        name = "greeter"
        version = "1.0"
        requires-python = ">=3.13"
        scripts = {{ greet = "greeter:main" }}

        [build-system]
        requires = ["uv_build=={version}"]
        build-backend = "uv_build"
    """)  # fmt: skip
    project.write("src/greeter/__init__.py", "def main():\n    print('hello')\n")


def test_uv_run_does_not_rebuild_and_an_unread_folder_is_not_stored(project, backend):
    write_package(project)
    coding.run(project, "uv", "sync")
    with project.write("target/debug/large", "never-read-by-the-agent").open("a") as large:
        large.truncate(1500 << 20)
    coding.commit_all(project, ignored=[".venv", "target", "__pycache__"])

    recorded = project.record("uv", "run", "greet")

    assert recorded.stdout == "hello\n"
    replayed = assert_reproduced(project, recorded)["replay_id"]
    assert not any("Buil" in event["text"] for event in project.events("stderr", id=replayed))
    stored = stored_bytes(project.store)
    assert sum(map(len, stored.values())) < 10 << 20
    assert not leaks(stored, ["never-read-by-the-agent"])


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_uvx_from_a_local_wheel(project, backend, cache):
    write_package(project)
    coding.run(project, "uv", "build", "--wheel")
    command = "uvx", "--from", "dist/greeter-1.0-py3-none-any.whl", "greet"
    if cache == "warm":
        coding.run(project, *command)
    coding.commit_all(project, ignored=["dist"])
    recorded = project.record(*command)
    assert recorded.stdout == "hello\n"
    assert_reproduced(project, recorded)


def test_an_editable_install_replays_in_another_clone(project, backend, tmp_path):
    write_package(project)
    coding.run(project, "uv", "sync")
    coding.commit_all(project, ignored=[".venv", "__pycache__"])
    recorded = project.record(".venv/bin/greet")
    assert recorded.stdout == "hello\n"

    clone = coding.move_to_a_clone(project, tmp_path / "other")
    coding.run(clone, "uv", "sync")
    clone.edit("src/greeter/__init__.py", "hello", "goodbye")

    assert_reproduced(clone, recorded)
    assert [(d["recorded"], d["replayed"]) for d in clone.diverges()] == [("hello\n", "goodbye\n")]


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("sh -c 'true one'", "sh -c 'false two'", "false two"),
        ("sh -c 'true one'", "sh -c 'true two'", "true two"),
        ("sh -c 'true one'", "(cd ..; sh -c 'true one')", "true one"),
        ("sh -c 'true one'", ":", "true one"),
        ("sh check.sh", "echo 'exit 1' > check.sh; sh check.sh; echo > check.sh", "check.sh"),
    ],
    ids=["all", "an argument", "its folder", "dropped", "its status"],
)
def test_a_changed_command_diverges(project, backend, old, new, named):
    project.write("check.sh", "\n")
    project.write("agent.sh", f"{old}\necho done")
    assert_reproduced(project, project.record("sh", "agent.sh"), "--code", "current")
    project.edit("agent.sh", old, new)
    first = project.diverges()[0]
    assert named in json.dumps(first)
    assert first["step"] in [event["step"] for event in project.events("command")]


@pytest.mark.parametrize("place", ["HOME", "/tmp"])
def test_a_changed_write_outside_the_project_diverges(project, backend, place):
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="replay-test-") as scratch:
        path = Path(project.env.get(place, scratch), "limit")
        project.write("agent.sh", f"echo 100 > {path}")
        assert_reproduced(project, project.record("sh", "agent.sh"), "--code", "current")

        project.edit("agent.sh", "echo 100", "echo 900")
        found = [(d["subject"], d["recorded"], d["replayed"]) for d in project.diverges()]
        assert found == [(str(path), "100\n", "900\n")]
        project.write("agent.sh", "")
        assert [(d["subject"], d["kind"]) for d in project.diverges()] == [(str(path), "missing")]
        assert path.read_text() == "100\n"


@pytest.fixture
def only_seen(project):
    """A recording that lists an ignored file and tests for it, but never opens it."""
    project.write("customers.csv", "Wilhelmina Featherstonehaugh,4000\n")
    project.write("notes.log", "an-ignored-file-that-is-read\n")
    project.write("agent.sh", """
        ls -l *.csv
        [ -s customers.csv ] && echo there
        read line < notes.log
        # more
    """)  # fmt: skip
    coding.commit_all(project, ignored=["*.csv", "*.log"])
    return project.record("sh", "agent.sh")


def test_an_ignored_file_that_was_never_opened_is_in_no_stored_byte(project, backend, only_seen):
    assert "customers.csv" in only_seen.stdout and only_seen.stdout.endswith("there\n")
    assert_reproduced(project, only_seen)
    assert_reproduced(project, only_seen, "--code", "current")
    stored = stored_bytes(project.store)
    assert leaks(stored, ["an-ignored-file-that-is-read"])
    assert not leaks(stored, ["Wilhelmina Featherstonehaugh"])


def test_opening_a_file_that_was_only_seen_is_a_named_divergence(project, backend, only_seen):
    # The agent hides the outcome, so only the open itself can be noticed.
    project.edit("agent.sh", "# more", "true 2>&- < customers.csv; true")
    assert any("customers.csv" in d["subject"] + d["path"] for d in project.diverges())
