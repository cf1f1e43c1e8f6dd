"""Erasing from a watched recording, and exporting one."""

import json
import os
import subprocess

import pytest

from replay_mocks.exchange import Body
from replay_runner.audit.erase import Request, erase
from replay_runner.audit.trace_erasure import sealed_objects
from replay_runner.formats.exporting import audit, fixture, markdown_case, otlp
from replay_runner.formats.importing.bundle import packing
from replay_runner.sandbox.git.capture import capture
from replay_runner.sandbox.git.locate import repository_of
from replay_runner.sandbox.workspace.seen import Seen, Status
from replay_runner.trace import sealing
from replay_runner.trace.events import Exit
from replay_runner.trace.git import Commit, RefChange
from tests.support.importing import imported
from tests.support.player import numbered
from tests.support.stored import leaks, stored_bytes
from tests.support.watched import BEFORE, REPOSITORY, command, write_watched

NAME = "Quilleran"
COMMIT = Commit(id="1", tree="2", author=NAME)
PLACES = {
    "tracked path": {"tracked": [(f"{NAME}.txt", b"a")]},
    "tracked content": {"tracked": [("a.txt", NAME.encode())]},
    "outside path": {"opened": [(f"/home/ann/{NAME}.txt", b"a")]},
    "outside content": {"opened": [("/home/ann/a.txt", NAME.encode())]},
    "seen": {"seen": Body(Seen(listings={"/home/ann": [NAME]}).dump(str))},
    "arguments": {"events": numbered(command("mail", NAME))},
    "output": {"events": numbered(command("ls", output=NAME.encode()))},
    "changed": {"events": numbered(command("rm", changed=(NAME,)))},
    "commit": {"events": numbered(RefChange(git_folder="/", ref="HEAD", commits=(COMMIT,)))},
    "branch": {"repositories": (REPOSITORY.model_copy(update={"refs": {NAME: "a"}}),)},
}


@pytest.fixture(autouse=True)
def own_key(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(sealing.VARIABLE, "k" * 32)


def erased(store, value=NAME):
    return erase(store, Request([value], "dpo", "asked"))


@pytest.mark.parametrize("place", PLACES)
def test_no_stored_byte_keeps_the_value(store, place):
    before = write_watched(store, **PLACES[place])
    steps, files = len(before.events), len(before.snapshot)
    assert leaks(stored_bytes(store.root), [NAME])
    outcome = erased(store)
    assert (outcome.erased, outcome.left) == (["run"], {})
    assert not leaks(stored_bytes(store.root), [NAME])
    trace = store.open("run")
    trace.verify()
    assert (len(trace.events), len(trace.snapshot)) == (steps, files)
    assert BEFORE in (data for _, data in trace.files())


def test_only_the_paths_of_what_was_seen_are_masked(store):
    status = Status(0o100644, 0x4711, 0, 1, 0, 0, 0, 0)
    write_watched(store, seen=Body(Seen({"/home/ann/4711": status}).dump(str)))
    assert erased(store, "stubs").erased == []
    assert erased(store, "4711").erased == ["run"]
    [(path, kept)] = Seen.load(store.open("run").run.seen.read()).statuses.items()
    assert "4711" not in path and kept == status


def test_clock_readings_are_not_text(store):
    readings = Body(b"\0\0" + NAME.encode())
    write_watched(store, events=numbered(command("mail", NAME)), readings=readings)
    assert erased(store).erased == ["run"]
    assert store.open("run").run.readings == readings


@pytest.fixture
def with_history(store, tmp_path):
    """The name is only in a commit that no remote has."""
    clone = tmp_path / "clone"
    clone.mkdir()
    script = f"git init -q; echo {NAME} > a; git add a; git commit -qm one; git commit -qm two --allow-empty"
    who = {
        f"GIT_{role}_{part}": "a" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
    }
    subprocess.run(["sh", "-ec", script], cwd=clone, env=os.environ | who, check=True)
    repository = capture(repository_of(clone), lambda _, data: data).sealed()
    assert f"{NAME}\n".encode() in sealed_objects(repository)
    return write_watched(store, events=[Exit(step=1, status=0)], repositories=(repository,))


def test_sealed_objects_go_only_if_they_hold_the_value(store, with_history):
    ciphertext = with_history.run.repositories[0].sealed.read()
    assert erased(store, "Somebody").erased == []
    assert erased(store).erased == ["run"]
    assert not store.open("run").run.repositories[0].sealed.size
    assert not any(ciphertext in data for data in stored_bytes(store.root).values())


def test_sealed_objects_that_cannot_be_searched_are_named(store, with_history, monkeypatch):
    monkeypatch.setenv(sealing.VARIABLE, "x" * 32)
    assert "sealed git objects" in erased(store).left["run"]


@pytest.mark.parametrize("write", [packing.write, fixture.write])
@pytest.mark.parametrize("is_asked", [False, True])
def test_sealed_objects_leave_only_on_request(tmp_path, with_history, write, is_asked):
    path = tmp_path / "run.bundle"
    notes = list(write(with_history, path, with_seed=True, with_git_objects=is_asked))
    trace = imported(tmp_path, path.read_bytes()).trace
    trace.verify()
    holds = any(sealing.MARKER in data for data in stored_bytes(trace.folder).values())
    assert holds == bool(trace.run.repositories[0].sealed.size) == is_asked
    assert any("--with-git-objects" in note for note in notes) != is_asked


def test_a_fixture_keeps_what_came_from_outside_and_none_of_the_code(store, tmp_path):
    opened = [("/home/ann/.agentrc", b"a"), ("dist/agent.js", b"b"), (".env", b"A=1")]
    trace = write_watched(store, tracked=[("agent.py", b"c")], opened=opened)
    list(fixture.write(trace, tmp_path / "run.bundle", with_seed=False))
    small = imported(tmp_path, (tmp_path / "run.bundle").read_bytes()).trace
    assert [item.path for item in small.snapshot] == [".env", "/home/ann/.agentrc", "calc.py"]
    assert small.events == trace.events


def test_exports_have_commands_commits_and_signals(store, tmp_path):
    trace, path = write_watched(store, opened=[("/home/ann/.agentrc", b"a")]), tmp_path / "out"
    audit.write(trace, path)
    rows = {row.get("step", row["record"]): row for row in map(json.loads, path.open())}
    assert rows["run"]["files_outside"] == ["/home/ann/.agentrc"]
    assert (rows[3]["record"], rows[3]["status"], rows[3]["output"]) == ("command", 1, "1 failed\n")
    assert (rows[16]["commits"][0]["author"], rows[11]["number"]) == ("Ann", 2)
    otlp.write(trace, path)
    spans = json.loads(path.read_text())["resourceSpans"][0]["scopeSpans"][0]["spans"]
    statuses = {span["name"]: span["status"].get("message") for span in spans}
    assert statuses["pytest"] == "exit status 1"
    assert {"git refs/heads/main", "signal 2"} <= statuses.keys()
    markdown_case.write(trace, path)
    assert "3. `command: $ pytest -q → status 1`" in path.read_text()
    assert "`replay show run --all` lists 5 more steps." in path.read_text()
