"""An agent that reads its repository and commits to it."""

import shutil
import subprocess

import pytest

from tests.support.stored import leaks, stored_bytes

KEY = "sk-proj-Zq81xLw0Rt5vYb3Nm7Kd2Hs9Fg4Jc6Pa"
LOOK = "git log --oneline --decorate; git status --short --branch; git stash list\n"
COMMIT = "git commit -qam 'Fix the total'\n"
FIX = f"""set -e
{LOOK}echo 'total = 2' > "$(git rev-parse --show-toplevel)/src/shop.py"
git diff
{COMMIT}git log --format=%s --stat
"""
FORGET = """
    git reset -q --hard HEAD~2; git stash clear; echo later > later; git add later; git commit -qm Later
    git reflog expire --expire=now --all; git gc -q --prune=now
"""
QUOTES_IDS = """
    import subprocess
    script = "sed -i s/=.1$/=.2/ settings.py; git diff; git commit -m Limit settings.py; git rev-parse HEAD"
    said = subprocess.check_output(script, shell=True, text=True)
    chat(said)
    print(subprocess.check_output(["git", "show", "--stat", "--oneline", said.split()[-1]], text=True))
"""


def sh(project, script, folder="."):
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=project.root / folder,
        env=project.env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def shop(project):
    """With a commit that no remote has, and a stash."""
    project.write("src/shop.py", "total = 1\n")
    project.write("README", "A shop.\n")
    sh(project, """
        git config --global user.name Ada; git config --global user.email ada@example.test
        git init -q -b main; git add -A; git commit -qm 'Open the shop'
        git clone -q --bare . ../origin.git; git remote add origin ../origin.git; git fetch -q
        echo More. >> README; git commit -qam 'Say more'; echo Draft. >> README; git stash -q
    """)  # fmt: skip
    return project


def reproduces(project, *flags):
    report = project.replay("--code", "recorded", *flags)
    assert project.stdout_of(report["replay_id"]) == project.stdout_of("run")
    return [(e["subject"], e["status"]) for e in report["effects"] if e["kind"] == "git"]


def committed(branch="main"):
    return [(f'committed "Fix the total" to refs/heads/{branch}', "recorded")]


@pytest.mark.parametrize("folder", [".", "src"])
@pytest.mark.quick
def test_a_commit_is_real_and_is_reproduced_after_later_commits_and_gc(backend, shop, folder):
    shop.record("sh", "-c", FIX, cwd=shop.root / folder)
    assert sh(shop, "git log -1 --format=%s") == "Fix the total\n"
    assert "Say more" in shop.stdout_of("run")
    sh(shop, FORGET)
    state = "git log --all --reflog --format=%H; git status --short; git count-objects"
    before = sh(shop, state)
    assert reproduces(shop) == committed()
    assert sh(shop, state) == before


def test_a_linked_worktree_is_reproduced(backend, shop):
    sh(shop, "git worktree add -q -b side ../side")
    shop.root = shop.root.parent / "side"
    shop.record("sh", "-c", FIX)
    sh(shop, FORGET)
    [(subject, status)] = reproduces(shop)
    assert (subject.partition(" in /")[0], status) == committed("side")[0]


def test_a_project_in_a_subfolder_of_its_repository_is_reproduced(backend, shop):
    shop.write("src/replay.toml", "")
    shop.root /= "src"
    shop.record("sh", "-c", FIX)
    [(subject, status)] = reproduces(shop)
    assert (subject.partition(" in /")[0], status) == committed()[0]


def test_a_fresh_clone_needs_the_key_for_what_was_never_pushed(backend, shop, tmp_path):
    shop.record("sh", "-c", FIX)
    sh(shop, "git clone -q ../origin.git ../fresh; mv .replay ../fresh/")
    shutil.rmtree(shop.root)
    shop.root = tmp_path / "fresh"
    key = tmp_path / "home/.config/replay-runner/key"
    text = key.read_text()
    key.unlink()
    refused = shop.cli(
        "run", "--backend", backend, "--code", "recorded", program="replay-run", status=2
    )
    assert "REPLAY_KEY" in refused.stderr
    shop.env["REPLAY_KEY"] = text
    assert reproduces(shop) == committed()


@pytest.mark.parametrize(
    ("instead", "cause"),
    [
        ("git update-ref -d refs/heads/main", "ref changed"),
        ("git diff --quiet --cached", "commit not made"),
    ],
)
def test_deleting_the_branch_or_dropping_the_commit_diverges(backend, shop, instead, cause):
    shop.write("agent.sh", "echo 'total = 2' > src/shop.py\ngit commit -qm Fix src/shop.py\n")
    shop.record("sh", "agent.sh")
    shop.edit("agent.sh", "git commit -qm Fix src/shop.py", instead)
    found = {(d["cause"], d["subject"]) for d in shop.diverges()}
    assert (cause, "refs/heads/main") in found
    assert sh(shop, "git log -1 --format=%s main") == "Fix\n"


def test_an_edit_of_the_users_that_the_commit_takes_along_is_named(shop):
    shop.record("sh", "-c", f"echo 'total = 2' > src/shop.py; {COMMIT}")
    assert shop.replay("--code", "current")["divergences"] == []
    shop.edit("README", "shop", "shed")
    [divergence] = shop.diverges()
    assert divergence["detail"].startswith("README was changed in your project")


@pytest.mark.parametrize("code", ["recorded", "current"])
def test_a_tracked_file_that_holds_a_key_has_the_recorded_status(backend, shop, code):
    shop.write("settings.py", f'API_KEY = "{KEY}"\n')
    sh(shop, f"""
        touch -d '1 hour ago' settings.py; git add settings.py; git commit -qm Settings
        git remote add backup https://ada:{KEY}@git.example.test/shop
    """)  # fmt: skip
    shop.record("sh", "-c", f"{FIX}git show HEAD~ --format=%s; git remote -v")
    assert reproduces(shop, "--code", code) == committed()
    assert leaks(stored_bytes(shop.store), [KEY]) == []


def test_a_repository_that_the_agent_makes_is_compared(shop):
    shop.write(
        "agent.sh",
        "git init -q -b main ../new; cd ../new; echo a > a; git add a; git commit -qm First\n",
    )
    shop.record("sh", "agent.sh")
    assert any(subject.startswith('committed "First"') for subject, _ in reproduces(shop))
    shop.edit("agent.sh", "First", "Second")
    assert "Second" in str(shop.diverges())


def test_quoted_ids_of_a_commit_with_a_redacted_file_are_tolerated_and_no_other_is(shop):
    shop.write("settings.py", f'API_KEY = "{KEY}"\nLIMIT = 1\n')
    sh(shop, "touch -d '1 hour ago' settings.py; git add settings.py; git commit -qm Settings")
    shop.record_python(QUOTES_IDS)
    report = shop.replay()
    quoted = [t for t in report["tolerated"] if "git object" in t["reason"]]
    assert sh(shop, "git rev-parse HEAD").strip() in {t["recorded"] for t in quoted}
    shop.edit("agent.py", "chat(said)", "chat(said.replace(said.split()[-1], 'f' * 40))")
    assert "messages" in shop.diverges()[0]["path"]


def test_a_push_to_a_remote_on_this_machine_is_compared_and_stores_no_object(backend, shop):
    shop.record("sh", "-c", f"{FIX}git push origin main 2>&1")
    sh(shop, "git update-ref refs/heads/main main~; git gc -q", "../origin.git")
    effects = reproduces(shop)
    assert [status for subject, status in effects if "origin.git" in subject] == ["recorded"]
    assert not [event for event in shop.events("file") if "origin.git" in event["path"]]
    assert sh(shop, "git log -1 --format=%s", "../origin.git") == "Say more\n"


def test_a_clone_that_the_agent_makes_has_only_its_own_commits_as_new(shop):
    shop.record(
        "sh", "-c", "git clone -q . copy; cd copy; git commit -q --allow-empty -m Own; git log"
    )
    subjects = [subject for subject, _ in reproduces(shop) if subject.startswith("committed")]
    assert [subject.partition(" in /")[0] for subject in subjects] == [
        'committed "Own" to refs/heads/main'
    ]
