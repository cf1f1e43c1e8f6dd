"""A tracked file holds a secret, so the replay's copy is not what git has."""

from pathlib import Path

import pytest

from replay_runner.sandbox.git import changes, history
from replay_runner.sandbox.git.index import Index
from tests.support.repositories import PLACEHOLDER, SECRET, clean, files_of, sh

COMMIT = "echo 'total = 2' > src/shop.py; git add -A; git commit -m Fix"


@pytest.fixture(autouse=True)
def settings_file(runs):
    sh(runs.root, f"""
        printf 'key = {SECRET}\\nlimit = 1\\n' > settings; touch -d '1 hour ago' settings
        git add settings; git commit -qm Settings
    """)  # fmt: skip


@pytest.mark.parametrize(
    "preparation",
    [
        "true",
        "git update-index --index-version 4",
        "touch -d '2 hours ago' settings",
        "touch -d '1 hour ago' .git/index",
    ],
)
def test_the_status_and_a_commit_of_everything_are_as_recorded(runs, preparation):
    sh(runs.root, preparation)
    script = f"git status --short; git diff; git show HEAD:settings; {COMMIT}; git status --short"
    recorded = runs.record(script)
    assert runs.replay(script) == recorded
    assert PLACEHOLDER in recorded
    findings = runs.compare()
    assert (findings.divergences, findings.tolerated) == ([], [])


def test_the_agents_edit_to_that_file_is_seen_and_compared(runs):
    script = "sed -i s/1$/2/ settings; git diff --stat; git diff | tail -3; git commit -qam Limit"
    recorded = runs.record(script)
    assert runs.replay(script) == recorded
    assert runs.compare().divergences == []
    runs.replay(script.replace("/2/", "/3/"))
    assert [(d.recorded, d.replayed) for d in runs.compare().divergences] == [
        ("limit = 2\n", "limit = 3\n")
    ]


def test_a_commit_that_takes_the_redacted_copy_along_is_tolerated(runs):
    runs.record(f"touch settings; {COMMIT}")
    runs.replay(f"touch settings; {COMMIT}")
    findings = runs.compare()
    assert findings.divergences == []
    assert findings.tolerated[0].path.endswith("settings")
    assert "redacted" in findings.tolerated[0].reason


@pytest.mark.parametrize(("name", "edit"), [("settings", "s/1$/2/"), ("README", "s/more/less/")])
def test_an_edit_that_keeps_the_size_and_the_time_is_not_hidden(runs, name, edit):
    assert runs.record("git status --short") == ""
    sh(runs.root, f"cp -p {name} ../old; sed -i '{edit}' {name}; touch -r ../old {name}")
    assert runs.replay("git status --short", files=files_of(runs.root)) == f" M {name}\n"


def test_a_file_that_was_modified_before_the_recording_still_is(runs):
    sh(runs.root, "sed -i 's/1$/2/' settings")
    assert runs.record("git status --short") == runs.replay("git status --short") == " M settings\n"


def test_earlier_versions_are_redacted_too_and_only_those_lines_are_stored(runs):
    sh(runs.root, f"""
        printf 'customer list\\n{SECRET}\\n' > old; git add old; git commit -qm Add; git rm -q old
        echo 'a = 1' >> settings; git commit -qam Change
        echo 'b = 1' >> settings; git add settings; echo 'c = 1' >> settings
    """)  # fmt: skip
    script = "git log -p --stat; git diff HEAD | tail -n +3; git diff | tail -n +3; git checkout -q HEAD~ ."
    recorded = runs.record(f"{script}; cat old")
    assert runs.replay(f"{script}; cat old") == recorded
    assert recorded.count(PLACEHOLDER) >= 5
    assert runs.compare().divergences == []
    texts = {part.text.read() for each in runs.repository.redacted for part in each.lines}
    assert texts == {f"{PLACEHOLDER}\n".encode(), f"key = {PLACEHOLDER}\n".encode()}


def test_a_secret_of_several_lines_is_replaced_whole():
    data = b"first\nBEGIN\nkey\nEND\nlast\n"
    versions = {"id": ("key.pem", data)}
    [found] = history.redacted(versions, "/", lambda _, d: d.replace(b"BEGIN\nkey\nEND", b"X"))
    assert [(part.start, part.end, part.text.read()) for part in found.lines] == [(1, 4, b"X\n")]


def test_a_replay_that_only_looked_is_read_without_git(runs, monkeypatch):
    runs.record("git status")
    runs.replay("git status")
    monkeypatch.setenv("PATH", "/nowhere")
    assert changes.ref_changes(runs.repository, runs.on_host, runs.root, clean) == []
    assert changes.ref_changes(runs.repository, Path, runs.root, clean) == []


def test_an_index_that_names_a_secret_is_left_out_and_the_replay_says_so(runs):
    sh(runs.root, f"touch {SECRET}; git add {SECRET}")
    runs.record("true")
    runs.replay("true")
    assert runs.notes == ["The trace leaves out git's index, because a name in it holds a secret."]


@pytest.mark.parametrize("version", [2, 3, 4])
def test_the_index_is_read_as_git_reads_it(runs, version):
    deep = "/".join(["d" * 100] * 3)
    sh(runs.root, f"""
        mkdir -p {deep}; touch {deep}/a {deep}/b e é; git add -A; git update-index --index-version {version}
        [ {version} = 2 ] || git update-index --skip-worktree e
    """)  # fmt: skip
    data = (runs.root / ".git/index").read_bytes()
    index = Index(data, "sha1")
    listed = "".join(f"{e.mode:o} {e.id} 0\t{e.path}\0" for e in index.entries)
    assert (data[7], listed, index.to_bytes()) == (version, sh(runs.root, "git ls-files -sz"), data)
    with pytest.raises(ValueError):
        Index(data[:100], "sha1")
