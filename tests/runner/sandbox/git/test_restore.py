import shutil
import subprocess

import pytest

from replay_mocks.exchange import Body
from replay_runner.base.errors import InputError
from replay_runner.sandbox.git import capture, changes, copies, locate, restore
from replay_runner.trace.git import GitFile
from tests.support.repositories import PLACEHOLDER, PROJECT, SECRET, clean, sh, state_of
from tests.support.stored import leaks, stored_bytes

LOOK = (
    "git log --all --oneline --stat; git status; git branch -avv; git reflog; "
    "git stash list -p; git diff --cached"
)
COMMIT = "echo 'total = 2' > src/shop.py; git commit -am 'Fix the total'"
FORGET = """
    git stash clear; git checkout -qf --orphan other; git rm -qrf .; git commit -q --allow-empty -m Other
    git for-each-ref --format='delete %(refname)' | grep -v other | git update-ref --stdin
    git reflog expire --expire=now --all; git gc -q --prune=now
"""


def fresh_clone(origin, *options):
    sh(origin.parent, f"git clone -q {' '.join(options)} file://{origin} fresh")
    return origin.parent / "fresh"


def many_commits(count, branch="main"):
    """A script that adds as many commits, in one pack."""
    return f"""
        (for n in $(seq {count}); do
            printf 'commit refs/heads/{branch}\\ncommitter A <a@b> 1 +0000\\ndata <<E\\n{branch} %s\\nE\\n' $n
            [ $n != 1 ] || echo from $(git rev-parse HEAD)
        done) | git fast-import --quiet
    """


@pytest.mark.parametrize(
    "preparation",
    [
        "true",
        "git pack-refs --all; git gc -q; git tag -a v1 -m One",
        "echo a > a; git add a; git stash -q; echo b > b; git add b; git stash -q; echo c > c; git add c",
        "git commit -q --amend -m Amended; git checkout -q --detach",
        "git update-index --split-index; echo a > a; git add -N a",
        "git update-index --index-version 4",
        "printf '#!/bin/sh\\necho checked\\n' > check; chmod +x check; "
        "ln -s ../../check .git/hooks/pre-commit",
        f"rm -rf .git src; export GIT_DEFAULT_HASH=sha256; {PROJECT}",
    ],
)
def test_git_shows_and_does_the_same_after_the_clone_has_lost_everything(runs, preparation):
    sh(runs.root, preparation)
    script = f"{LOOK}; {COMMIT}; {LOOK}; git fsck --no-dangling"
    recorded = runs.record(script)
    sh(runs.root, FORGET)
    assert runs.replay(script) == recorded
    assert "Fix the total" in recorded
    findings = runs.compare()
    assert (findings.divergences, findings.tolerated, runs.notes) == ([], [], [])
    assert findings.effects[0].subject.startswith('committed "Fix the total"')


def test_refs_in_a_reftable_are_kept_and_compared(runs):
    if subprocess.run(["git", "refs", "migrate", "-h"], capture_output=True).returncode != 129:
        pytest.skip("this git has no reftable")
    sh(runs.root, f"rm -rf .git src; export GIT_DEFAULT_REF_FORMAT=reftable; {PROJECT}")
    script = f"git checkout -b fix; {COMMIT}; {LOOK}"
    assert runs.record(script) == runs.replay(script)
    assert [e.subject for e in runs.compare().effects] == [
        "pointed HEAD at refs/heads/fix", 'committed "Fix the total" to refs/heads/fix',
    ]  # fmt: skip


@pytest.mark.parametrize("command", ["merge", "rebase"])
def test_a_conflict_can_be_resolved_in_the_replay(runs, command):
    sh(runs.root, f"""
        git checkout -qb side HEAD~; echo other >> README; git commit -qam Other
        git {command} main || git branch -qD main
    """)  # fmt: skip
    script = (
        "git status; git diff; git checkout --theirs README; git add README; "
        f"GIT_EDITOR=true git {command} --continue; {LOOK}"
    )
    recorded = runs.record(script)
    sh(runs.root, FORGET)
    assert runs.replay(script) == recorded
    assert "both modified" in recorded
    assert runs.compare().divergences == []


def test_the_git_folder_lists_as_it_did(runs):
    script = "cd .git; stat -c '%n %h %Y %A' * hooks/*"
    assert runs.record(script) == runs.replay(script)


def test_restoring_again_removes_what_the_last_replay_did(runs, tmp_path):
    runs.record("true")
    (outside := tmp_path / "outside").mkdir()
    (outside / "file").touch()
    runs.replay(f"{COMMIT}; git branch left; ln -s {outside} .git/door; chmod 500 .git/hooks .git")
    restore.restore(runs.repository, runs.on_host, runs.root)
    assert changes.ref_changes(runs.repository, runs.on_host, runs.root, clean) == []
    assert (outside / "file").exists()


def test_a_repository_with_no_commit_gets_its_first(runs):
    sh(runs.root, "rm -rf .git; git init -q -b main; git add README")
    script = "git status; git commit -m First"
    assert runs.record(script) == runs.replay(script)
    assert [c.path for c in runs.changes[0].commits[0].paths] == ["README"]


def test_a_fresh_clone_elsewhere_serves_with_what_was_never_pushed(runs, origin):
    sh(runs.root, "echo local > a; git add a; git commit -qm Local; echo staged > b; git add b")
    script = f"{LOOK}; {COMMIT}"
    recorded = runs.record(script)
    shutil.rmtree(runs.root)
    assert runs.replay(script, fresh_clone(origin)) == recorded


def test_a_branch_that_the_remote_has_since_deleted_is_kept(runs, origin):
    sh(
        runs.root,
        "git checkout -qb fix; echo a > a; git add a; git commit -qm Pushed; git push -q origin fix",
    )
    recorded = runs.record(LOOK)
    sh(origin, "git branch -qD fix")
    shutil.rmtree(runs.root)
    assert runs.replay(LOOK, fresh_clone(origin)) == recorded


def test_what_the_remote_has_is_not_copied_and_needs_no_key(runs, origin, home):
    recorded = runs.record(LOOK)
    assert runs.repository.sealed.size == 0
    assert list(home.iterdir()) == []
    assert runs.replay(LOOK) == recorded


def test_a_clone_that_borrows_objects_is_read_with_its_alternates(runs, origin, tmp_path):
    recorded = runs.record(LOOK)
    shutil.rmtree(runs.root)
    sh(tmp_path, f"git clone -q --shared {origin} shared")
    assert restore.object_folders(runs.repository, tmp_path / "shared") == [
        tmp_path / "shared/.git/objects", origin / "objects",
    ]  # fmt: skip
    assert runs.replay(LOOK, tmp_path / "shared") == recorded


def test_a_partial_clone_is_recorded_without_fetching(runs, origin):
    sh(origin, "git config uploadpack.allowFilter true")
    shutil.rmtree(runs.root)
    sh(runs.world, f"git clone -q --filter=blob:none file://{origin} shop")
    packs = sorted((runs.root / ".git/objects/pack").iterdir())
    script = f"git log --oneline; {COMMIT}"
    assert runs.record(script) == runs.replay(script)
    assert sorted((runs.root / ".git/objects/pack").iterdir()) == packs


def test_a_subfolder_and_a_linked_worktree_work(runs):
    sh(runs.world, "mv shop first; cd first; git worktree add -q -b side ../shop")
    script = f"git rev-parse --show-toplevel --git-dir; cd ..; {COMMIT}; {LOOK}"
    recorded = runs.record(script, at="src")
    assert runs.replay(script) == recorded
    assert [change.ref for change in runs.changes] == ["refs/heads/side"]


def test_a_submodule_is_found_in_a_project_that_has_moved(runs, tmp_path):
    sh(runs.world / "library", f"{PROJECT}; git commit -q --amend -m Library".replace("\n;", "\n"))
    sh(runs.root, "git -c protocol.file.allow=always submodule -q add ../library vendor/library")
    script = f"{COMMIT}; {LOOK}"
    recorded = runs.record(script, at="vendor/library")
    moved = runs.root.rename(tmp_path / "moved")
    assert runs.replay(script, moved) == recorded
    assert restore.object_folders(runs.repository, moved) == [
        moved / ".git/modules/vendor/library/objects"
    ]


@pytest.mark.parametrize(("setting", "digits"), [("true", 7), ("git config core.abbrev 10", 10)])
def test_short_ids_keep_their_length_when_the_clone_has_grown(runs, setting, digits):
    sh(runs.root, setting)
    script = (
        f"git rev-parse --short HEAD; git config user.name Bo; git config core.eol lf; {COMMIT}"
    )
    recorded = runs.record(script)
    assert len(recorded.split()[0]) == digits
    sh(runs.root, many_commits(17_000))
    assert len(sh(runs.root, "git -c core.abbrev=auto rev-parse --short HEAD").strip()) == 8
    assert runs.replay(script) == recorded
    assert runs.compare().divergences == []


def test_capture_writes_nothing_and_the_key_is_made_only_by_sealing(runs, tmp_path, home):
    sh(runs.root, f"""
        echo '* filter=own' > .gitattributes; touch README; git update-index --split-index
        for name in core.fsmonitor filter.own.clean; do git config $name 'touch {tmp_path}/ran'; done
    """)  # fmt: skip
    before = state_of(tmp_path)
    captured = capture.capture(locate.repository_of(runs.root), clean)
    assert state_of(tmp_path) == before
    assert captured.sealed().sealed.size
    assert (home / ".config/replay-runner/key").stat().st_mode & 0o777 == 0o600


def test_no_secret_is_stored_and_objects_are_not_readable(runs, tmp_path):
    sh(runs.root, f"""
        git remote add origin https://ada:{SECRET}@git.test/shop; echo {SECRET} > .git/hooks/pre-push
        echo {SECRET} > old; git add old; git commit -qm 'Add {SECRET}'; git rm -q old; git commit -qm Remove
        git branch {SECRET}
    """)  # fmt: skip
    runs.record(
        f"echo {SECRET} > a; git add a; git commit -qm {SECRET}; "
        f"git tag -a t-{SECRET} -m {SECRET}; git config a.b {SECRET}"
    )
    stored = stored_bytes(tmp_path / "store")
    assert leaks(stored, [SECRET]) == []
    assert not any(b"PACK\0\0\0\2" in data for data in stored.values())
    assert f"ada:{PLACEHOLDER}@" in runs.replay("git remote -v")
    assert runs.changes == []


def test_without_the_key_the_clone_serves_alone_or_the_error_says_what_to_do(
    runs, home, monkeypatch
):
    recorded = runs.record(LOOK)
    key = (home / ".config/replay-runner/key").read_text()
    shutil.rmtree(home / ".config")
    assert runs.replay(LOOK) == recorded
    sh(runs.root, FORGET)
    with pytest.raises(
        InputError, match=r"no clone at hand has .* there is no key.* Set REPLAY_KEY"
    ):
        runs.replay(LOOK)
    monkeypatch.setenv("REPLAY_KEY", "another" * 8)
    with pytest.raises(InputError, match="made with another key"):
        runs.replay(LOOK)
    monkeypatch.setenv("REPLAY_KEY", key)
    assert runs.replay(LOOK) == recorded
    assert list(home.iterdir()) == []


def test_copies_that_a_bundle_left_out_are_named_as_the_cause(runs):
    runs.record("true")
    runs.repository = runs.repository.model_copy(update={"sealed": Body()})
    sh(runs.root, FORGET)
    with pytest.raises(InputError, match="exported without --with-git-objects"):
        runs.replay("true")


def test_a_key_that_cannot_be_made_is_noted_and_the_recording_goes_on(runs, home):
    (home / ".config").write_text("")
    recorded = runs.record(LOOK)
    assert "cannot be made" in runs.repository.left_out[0]
    assert runs.replay(LOOK) == recorded


@pytest.mark.parametrize(("limit", "value"), [("MOST_OBJECTS", 100), ("MOST_BYTES", 5000)])
def test_past_the_limit_the_newest_commits_are_copied(runs, monkeypatch, limit, value):
    monkeypatch.setattr(copies, limit, value)
    sh(runs.root, many_commits(300))
    recorded = runs.record("git log --oneline")
    assert runs.repository.left_out[0].startswith(
        "all but the last 10 commits of HEAD, because the limit"
    )
    sh(
        runs.root,
        "git reset -q --hard HEAD~5; git reflog expire --expire=now --all; git gc -q --prune=now",
    )
    assert runs.replay("git log --oneline") == recorded
    sh(runs.root, FORGET)
    with pytest.raises(InputError, match="The trace leaves out all but the last 10"):
        runs.replay("true")


def test_a_lost_branch_and_a_shallow_clone_are_named_and_the_replay_goes_on(runs, origin):
    sh(runs.root, f"{many_commits(1, 'theirs')} git push -q origin theirs; git branch -qD theirs")
    recorded = runs.record(COMMIT)
    shutil.rmtree(runs.root)
    assert runs.replay(COMMIT, fresh_clone(origin, "--depth=1")) == recorded
    assert "refs/remotes/origin/theirs" in runs.notes[0]
    assert "git fetch --unshallow" in runs.notes[1]
    assert runs.compare().divergences == []


def test_a_trace_is_shown_no_repository_whose_objects_it_cannot_name(runs, tmp_path):
    runs.record("true")
    sh(tmp_path / "private-work", "git init -q; touch a; git add a; git commit -qm Mine")
    empty_file = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
    strange = runs.repository.model_copy(
        update={
            "common_folder": str(tmp_path / "private-work/.git"),
            "needed": (empty_file,),
            "refs": {},
        }
    )
    assert restore.object_folders(strange, runs.root) == []


@pytest.mark.parametrize(
    "files",
    [
        [("../../../outside/file", "file")],
        [("{outside}/file", "file")],
        [("hooks", "link"), ("hooks/file", "file")],
        [("door", "link"), ("door/file", "link")],
        [("objects", "link")],
    ],
)
def test_a_strangers_trace_writes_nowhere_else(runs, tmp_path, files):
    runs.record("true")
    (outside := tmp_path / "outside").mkdir()
    added = (
        GitFile(path=p.format(outside=outside), type=t, body=Body(bytes(outside))) for p, t in files
    )
    runs.repository = runs.repository.model_copy(update={"files": tuple(added)})
    with pytest.raises(InputError, match="cannot be restored"):
        runs.replay("true")
    assert list(outside.iterdir()) == []


@pytest.mark.parametrize("folder", ["door/.git", "door", "../../outside/.git"])
def test_a_git_folder_behind_a_link_or_outside_is_refused(runs, tmp_path, folder):
    runs.record("true")
    runs.replay("true")
    (outside := tmp_path / "outside").mkdir()
    (runs.on_host(runs.root) / "door").symlink_to(outside)
    strange = runs.repository.model_copy(update={"common_folder": f"{runs.root}/{folder}"})
    with pytest.raises(InputError, match="Record the run again"):
        restore.restore(strange, runs.on_host, runs.root)
    assert list(outside.iterdir()) == []
