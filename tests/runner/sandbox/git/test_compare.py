import os
from pathlib import Path

import pytest

from replay_mocks.matching.rules import Rules
from replay_runner.sandbox.git import capture, changes, commits, locate
from replay_runner.trace.git import RefChange
from replay_runner.verdict.git import same_objects
from tests.support.repositories import SECRET, clean, files_of, sh

EDIT = "echo 'total = 2' > src/shop.py"
COMMIT = f"{EDIT}; git commit -qam 'Fix the total'"
SECOND = "echo a > a; git add a; git commit -qm 'Add a'"
BINARY = f"printf '\\377a' > b; git add b; {COMMIT}"
LOSE_THE_TREE = "rm .git/objects/$(git rev-parse HEAD: | sed 's,..,&/,')"
LATER = "2027-05-06T07:08:09Z"


@pytest.mark.parametrize(
    ("script", "effects"),
    [
        ("git status; git gc -q; git log; touch README; git status", []),
        (f"{COMMIT}; {SECOND}", ['committed "Add a" and 1 more to refs/heads/main']),
        (
            f"{COMMIT}; git revert --no-edit HEAD",
            ['committed "Revert "Fix the total"" and 1 more to refs/heads/main'],
        ),
        (
            f"git checkout -b fix; {COMMIT}",
            ["pointed HEAD at refs/heads/fix", 'committed "Fix the total" to refs/heads/fix'],
        ),
        (
            f"git checkout -b fix; {COMMIT}; git checkout main; {SECOND}; "
            "git merge fix -m Merge; git branch -d fix",
            ['committed "Merge" and 2 more to refs/heads/main'],
        ),
        (
            "git tag -a v1 -m One; git reset --hard HEAD~",
            ["moved refs/heads/main", "created refs/tags/v1"],
        ),
        ("git reset --soft HEAD~", ["moved refs/heads/main", "staged README"]),
        (f"{EDIT}; git add -A", ["staged src/shop.py"]),
        (
            "git config user.name Bo; echo exit > .git/hooks/pre-push",
            ["changed config", "created hooks/pre-push"],
        ),
    ],
)
def test_the_same_work_at_another_time_is_no_divergence(runs, script, effects):
    runs.record(script)
    runs.replay(script, date=LATER)
    findings = runs.compare()
    assert findings.divergences == []
    assert [(e.kind, e.subject, e.status) for e in findings.effects] == [
        ("git", s, "recorded") for s in effects
    ]


@pytest.mark.parametrize(
    "script",
    [
        f"{COMMIT}; echo b >> README; git stash; echo c > c; git stash -u",
        f"{COMMIT}; git rev-parse --short HEAD > version; git add -A; git commit -m Stamp; "
        "git tag -a v1 -m One",
        f"git worktree add ../side; cd ../side; {COMMIT}; echo a > a; git add a",
    ],
)
def test_other_ids_are_listed_as_tolerated_wherever_they_show(runs, script):
    runs.record(script)
    runs.replay(script, date=LATER)
    findings = runs.compare()
    assert findings.divergences == []
    assert findings.tolerated[0].reason == "a commit with the same tree, message and parents"


@pytest.mark.parametrize(
    ("recorded", "replayed", "cause", "path"),
    [
        (COMMIT, EDIT, "commit not made", ""),
        (EDIT, COMMIT, "commit made", ""),
        (f"{COMMIT}; {SECOND}", SECOND, "commit not made", "commits"),
        (COMMIT, f"{EDIT}; git update-ref -d refs/heads/main", "ref changed", ""),
        (COMMIT, "rm -rf .git", "ref changed", ""),
        (COMMIT, COMMIT.replace("Fix", "Break"), "commit changed", "message"),
        (COMMIT, COMMIT.replace("2", "3"), "commit changed", "src/shop.py"),
        (COMMIT, f"chmod +x src/shop.py; {COMMIT}", "commit changed", "src/shop.py"),
        (COMMIT, f"rm README; {COMMIT}", "commit changed", "README"),
        (COMMIT, f"{COMMIT} --author='Bo <bo@b.test>'", "commit changed", "author"),
        (COMMIT, f"git reset --hard HEAD~; {COMMIT}", "commit changed", "parents"),
        (BINARY, BINARY.replace("377a", "377b"), "commit changed", "tree.b"),
        ("git branch old", "git branch old HEAD~", "ref changed", ""),
        ("git checkout -b one", "git branch one", "repository not changed", "HEAD"),
        ("git tag -a v1 -m One", "git tag -a v1 -m Two", "tag changed", "message"),
        ("git tag -a v1 -m One", "git tag -a v1 -m One HEAD~", "ref changed", ""),
        ("git tag -a v1 -m One", "git tag v1", "ref changed", ""),
        (f"{EDIT}; git add -A", EDIT, "index changed", "src/shop.py"),
        ("true", "echo junk > .git/index", "repository changed", "index"),
        (COMMIT, f"echo 3 > README; {COMMIT}; {LOSE_THE_TREE}", "commit not made", ""),
        ("git config a.b 1", "git config a.b 2", "repository changed", "config"),
        ("true", "cd .git/hooks; cp pre-push.sample pre-push", "repository changed", "pre-push"),
        ("echo 1 > .git/own", "echo 2 > .git/own", "repository changed", "own"),
    ],
)  # fmt: skip
def test_other_work_diverges_and_is_named(runs, recorded, replayed, cause, path):
    runs.record(recorded)
    runs.replay(replayed, date=LATER)
    findings = runs.compare()
    assert findings.divergences[0].cause == cause
    assert path in findings.divergences[0].path
    assert any(effect.status != "recorded" for effect in findings.effects)


def test_only_commits_that_mean_the_same_all_the_way_down_are_evidence(runs):
    script = f"{SECOND}; {COMMIT}; git commit -q --allow-empty -m Last"
    runs.record(script)
    runs.replay(script.replace("Fix", "Break"), date=LATER)
    [old], [new] = (t.of_type(RefChange) for t in (runs.recorded, runs.replayed))
    assert same_objects(runs.recorded, runs.replayed, Rules()) == {
        new.commits[0].id: old.commits[0].id
    }


def test_a_changed_commit_is_not_reported_again_for_its_children(runs):
    runs.record(f"{COMMIT}; {SECOND}; git branch copy")
    runs.replay(f"{COMMIT.replace('2', '3')}; {SECOND}; git branch copy")
    findings = runs.compare()
    assert [(d.recorded, d.replayed) for d in findings.divergences] == [
        ("total = 2\n", "total = 3\n")
    ]
    assert [effect.status for effect in findings.effects] == ["changed", "changed"]


@pytest.mark.parametrize("command", ["git stash drop stash@{1}", "git reset"])
def test_undoing_what_was_there_before_is_a_change(runs, command):
    sh(runs.root, "for n in 1 2; do echo $n >> README; git stash -q; done; echo a > a; git add a")
    runs.record(command)
    runs.replay("true")
    assert len(runs.compare().divergences) == 1


def test_a_file_that_the_user_changed_and_git_took_along_is_named_as_that(runs):
    script = f"{EDIT}; git add -A; git commit -m Fix"
    runs.record(script)
    sh(runs.root, "git reset -q --hard HEAD~; echo mine >> README")
    runs.replay(script, files=files_of(runs.root))
    [divergence] = runs.compare().divergences
    assert divergence.detail.startswith("README was changed in your project after the recording")


def test_a_replay_stores_no_file_of_the_clones(runs):
    sh(
        runs.root,
        f"echo {SECRET} > old; git add old; git commit -qm Add; git rm -q old; git commit -qm Remove",
    )
    runs.record("git revert --no-edit HEAD")
    runs.replay("git revert --no-edit HEAD", date=LATER)
    [path] = runs.changes[0].commits[0].paths
    assert (path.path, path.content) == ("old", None)
    assert runs.compare().divergences == []


@pytest.mark.parametrize("limit", ["MOST_COMMITS", "MOST_PATHS", "MOST_FILE_BYTES"])
def test_past_a_limit_a_change_still_diverges(runs, monkeypatch, limit):
    monkeypatch.setattr(commits, limit, 1)
    script = f"echo a > a; git add a; {COMMIT}; echo b > b; git add b; git commit -m B"
    runs.record(script)
    runs.replay(script)
    assert runs.compare().divergences == []
    runs.replay(script.replace("2", "3"))
    assert runs.compare().divergences


def test_nothing_that_a_replays_repository_names_is_run_or_read(runs, tmp_path):
    sh(
        tmp_path / "other",
        "git init -q; echo confidential > a; git add a; git commit -qm Confidential",
    )
    other = sh(tmp_path / "other", "git rev-parse HEAD").strip()
    os.mkfifo(tmp_path / "waits")
    runs.record("true")
    runs.replay(f"""
        {COMMIT}; echo a > a; git add a; cd .git
        for name in core.fsmonitor diff.external core.pager; do
            git config $name 'touch {tmp_path}/ran'
        done
        git config include.path {tmp_path}/waits
        echo {tmp_path}/other/.git/objects >> objects/info/alternates; echo {other} > refs/heads/other
        mkdir -p objects/{other[:2]}
        ln -s {tmp_path}/other/.git/objects/{other[:2]}/{other[2:]} objects/{other[:2]}/
        ln -s {tmp_path}/other/a hooks/link; mkfifo packed-refs objects/pack/pack-1.idx
    """)  # fmt: skip
    found = {change.ref: change for change in runs.changes}
    assert found["refs/heads/main"].commits[0].message == "Fix the total\n"
    assert found["refs/heads/other"].commits == ()
    assert found["hooks/link"].body.read() == bytes(tmp_path / "other/a")
    assert not (tmp_path / "ran").exists()


def test_a_run_that_changed_nothing_is_read_without_git(runs, monkeypatch):
    runs.record("true")
    monkeypatch.setenv("PATH", "/nowhere")
    assert changes.ref_changes(runs.repository, Path, runs.root, clean) == []


def test_a_repository_that_the_run_made_is_all_changes(runs):
    repository = capture.absent(locate.repository_of(runs.root)).sealed()
    found = changes.ref_changes(repository, Path, runs.root, clean)
    assert 'committed "Say more" and 1 more to refs/heads/main' in [
        change.summary for change in found
    ]


def test_a_commit_is_stored_with_its_meaning(runs):
    parent = sh(runs.root, "git rev-parse HEAD").strip()
    runs.record(f"git rm -q README; {COMMIT}")
    [change] = runs.recorded.of_type(RefChange)
    [commit] = change.commits
    assert [commit.id, commit.tree] == sh(runs.root, "git rev-parse HEAD HEAD^{tree}").split()
    assert (change.before, commit.parents, commit.author) == (parent, (parent,), "Ada")
    assert [(p.path, p.change, p.content and p.content.read()) for p in commit.paths] == [
        ("README", "deleted", None), ("src/shop.py", "changed", b"total = 2\n"),
    ]  # fmt: skip
