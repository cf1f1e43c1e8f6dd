import hashlib
import json
import subprocess

import pytest

AGENT = """
import os, urllib.request
from words import GREETING
print(open(".env").read().split("=")[0], open("link.txt").read())
urllib.request.urlopen(f"https://shop.example/greet?text={GREETING}").read()
"""


class Repository:
    def __init__(self, project, folder=None):
        self.project, self.folder = project, folder or project.root
        self.git("init", "-q", "-b", "main")

    def git(self, *arguments):
        settings = ("user.name=Test", "user.email=test@example.com", "protocol.file.allow=always")
        command = ["git", *(word for s in settings for word in ("-c", s)), *map(str, arguments)]
        return subprocess.check_output(
            command, cwd=self.folder, env=self.project.env, text=True, stderr=subprocess.STDOUT
        ).strip()

    def commit(self, subject, **files):
        for name, text in files.items():
            self.project.write(f"{name}.py", text)
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")


def recorded(project, server, folder=None, agent=AGENT):
    server.default = lambda _: {}
    repository = Repository(project, folder)
    project.write(".gitignore", ".env\n__pycache__\n")
    project.write(".env", "SHOP_API_KEY=sk-test-4f9c2b7e81d04a6fb35e\n")
    project.write("data/target.txt", "linked")
    (project.root / "link.txt").symlink_to("data/target.txt")
    repository.first = repository.commit("Start", agent=agent, words='GREETING = "hello"')
    project.record("python", "agent.py")
    return repository


def bisect(project, *flags, status=0):
    done = project.cli(
        "bisect", "run", "--json", "--backend", project.backend, *flags, status=status
    )
    return json.loads(done.stdout)


def state_of(folder):
    paths = (p for p in folder.rglob("*") if ".replay" not in p.parts and p.is_file())
    return {p: (hashlib.sha256(p.read_bytes()).digest(), p.stat().st_mtime_ns) for p in paths}


@pytest.mark.quick
def test_finds_a_commit_on_a_merged_branch_and_runs_nothing_of_the_repository(
    project, server, tmp_path
):
    top = tmp_path / "top"
    top.mkdir()
    project.root = project.root.rename(top / "agent [1]")
    repository = recorded(project, server, top)
    repository.git("checkout", "-q", "-b", "side")
    repository.commit("Break the build", words="GREETING = ")
    repository.commit("Mend the build", words='GREETING = "hello"  # mended')
    culprit = repository.commit("Greet \x1b[2Jless", words='GREETING = "hi"')
    repository.commit("Add to the side", side="")
    repository.git("checkout", "-q", "main")
    repository.commit("Add elsewhere", **{"../elsewhere": ""})
    project.write(".gitattributes", "*.py filter=trap export-ignore text eol=crlf\n")
    repository.commit("Add attributes")
    repository.git("merge", "-q", "--no-edit", "side")
    project.write("words.py", "raise SystemExit('not committed')")
    trap = project.write("../../trap", f"#!/bin/sh\ntouch {tmp_path}/sprung\n")
    trap.chmod(0o755)
    for setting in ("filter.trap.smudge", "filter.trap.clean", "core.fsmonitor", "core.pager"):
        repository.git("config", setting, trap)
    (top / ".git/hooks").mkdir(exist_ok=True)
    (top / ".git/hooks/post-checkout").symlink_to(trap)
    before, requests = state_of(top), len(server.requests)

    found = bisect(project)

    assert (found["status"], found["commit"]) == ("found", culprit)
    assert (found["verdict"], found["divergences"][0]["replayed"]) == ("diverged", "hi")
    assert state_of(top) == before and not (tmp_path / "sprung").exists()
    assert len(server.requests) == requests
    kept = {path.name for path in (project.store / "traces").iterdir()}
    assert kept == {"run", found["replay_id"], found["good_replay_id"]}
    assert not list((project.store / ".trials").iterdir())
    run = project.show(found["replay_id"])["run"]
    assert (run["parent"], run["git_commit"]) == ("run", culprit)
    project.cli("diff", "run", found["good_replay_id"])


def test_a_commit_that_fails_otherwise_is_not_blamed(project, server):
    repository = recorded(project, server)
    broken = repository.commit("Break \x1b[2J", words="GREETING = ")
    changed = repository.commit("Mend, and change", words='GREETING = "hi"')
    text = project.cli("bisect", "run", "--backend", "local", status=1).stdout
    assert text.startswith("AMBIGUOUS") and "\x1b" not in text
    rows = [line.split()[:2] for line in text.splitlines()[1:3]]
    assert rows == [[broken[:12], "skipped"], [changed[:12], "bad"]]
    assert "SyntaxError" in text


def test_a_submodule_is_read_at_the_commit_that_is_pinned(project, server, tmp_path):
    (tmp_path / "library").mkdir()
    library = Repository(project, tmp_path / "library")
    old = library.commit("One", **{"../library/words": 'GREETING = "hello"'})
    new = library.commit("Two", **{"../library/words": 'GREETING = "hi"'})
    repository = recorded(project, server)
    repository.git("submodule", "-q", "add", library.folder, "library")
    repository.git("-C", "library", "checkout", "-q", old)
    repository.commit("Use the library", words="from library.words import GREETING")
    repository.git("-C", "library", "checkout", "-q", new)
    culprit = repository.commit("Update the library")
    assert bisect(project)["commit"] == culprit


def test_a_file_that_a_later_commit_adds_is_absent_before_it(project, server):
    agent = AGENT + "print(os.path.exists('plugins'))"
    repository = recorded(project, server, agent=agent)
    repository.commit("Nothing", other="")
    culprit = repository.commit("Add a plugin", **{"plugins/one": ""})
    project.write("plugins/__pycache__/one.pyc", "")
    assert bisect(project)["commit"] == culprit


def test_lfs_files_are_read_from_the_clone(project, server):
    def pointer_to(content):
        name = hashlib.sha256(content.encode()).hexdigest()
        project.write(f".git/lfs/objects/{name[:2]}/{name[2:4]}/{name}", content)
        return f"version https://lfs.example/spec/v1\noid sha256:{name}\nsize {len(content)}\n"

    repository = recorded(project, server)
    repository.commit("Move to LFS", words=pointer_to('GREETING = "hello"'))
    culprit = repository.commit("Change", words=pointer_to('GREETING = "hi"'))
    assert bisect(project)["commit"] == culprit


def test_a_partial_clone_fetches_nothing(project, server, tmp_path):
    repository = recorded(project, server)
    repository.commit("Change", words='GREETING = "hi"')
    repository.git("config", "uploadpack.allowFilter", "true")
    repository.git("clone", "-q", "--filter=blob:none", f"file://{project.root}", tmp_path / "part")
    project.env["REPLAY_STORE"] = str(project.store)
    project.root = tmp_path / "part"
    before = state_of(project.root)
    assert "this clone lacks the object" in bisect(project, status=2)["error"]
    assert state_of(project.root) == before


def test_a_flaky_trace_blames_no_commit(project, server, monkeypatch):
    """The agent's luck is a mounted file, which changes once the search is over."""
    from replay_runner.base.config import Project
    from replay_runner.trace.store import Store
    from replay_runner.workflows.narrowing.bisect import bisect

    luck = project.write("../luck/draw", "heads")
    project.write("replay.toml", f'[sandbox]\nmounts = ["{luck.parent}"]')
    repository = recorded(project, server, agent=AGENT + f"print(open('{luck}').read())")
    repository.commit("Change", words='GREETING = "hi"')
    monkeypatch.chdir(project.root)
    store = Store(project.store)

    def say(text):
        if text.startswith("confirming"):
            luck.write_text("tails")

    options = {"good": None, "bad": "HEAD", "backend_name": "local", "say": say}
    found = bisect(Project.find(), store, store.open("run"), **options)
    assert (found.status, found.commit) == ("flaky", None)
    assert [(c.commit, c.finding) for c in found.suspects] == [(repository.first, "flaky")]


def test_wrong_ends_are_refused(project, server, tmp_path):
    repository = recorded(project, server)
    same = repository.commit("Nothing", other="")
    changed = repository.commit("Change", words='GREETING = "hi"')
    repository.commit("Nothing more", more="")
    for flags, problem in [
        (("--bad", same), "reproduces at --bad"),
        (("--good", changed), "does not reproduce at --good"),
        (("--good", "HEAD", "--bad", same), "is not later than"),
        (("--good=--output=x",), "is not a commit"),
    ]:
        report = bisect(project, *flags, status=2)
        assert report["verdict"] == "error" and problem in report["error"]

    repository.git("clone", "-q", "--depth", 1, f"file://{project.root}", tmp_path / "shallow")
    project.env["REPLAY_STORE"] = str(project.store)
    project.root = tmp_path / "shallow"
    assert "git fetch --unshallow" in bisect(project, status=2)["error"]
    (project.root / ".git").rename(tmp_path / "away")
    assert "in a git repository" in bisect(project, status=2)["error"]


@pytest.mark.parametrize("failures", [1, 2])
def test_a_failure_of_the_machine_is_no_finding(project, server, monkeypatch, failures):
    from replay_runner.base.config import Project
    from replay_runner.base.errors import MachineError
    from replay_runner.trace.store import Store
    from replay_runner.workflows.narrowing import attempts
    from replay_runner.workflows.narrowing.bisect import bisect

    repository = recorded(project, server)
    innocent = repository.commit("Nothing", other="")
    culprit = repository.commit("Change", words='GREETING = "hi"')
    real, left = attempts.replay_on, [failures]

    def failing(rig, recording, *arguments, **options):
        if rig.source(recording).git_commit == innocent and left[0]:
            left[0] -= 1
            raise MachineError("the proxy failed")
        return real(rig, recording, *arguments, **options)

    monkeypatch.setattr(attempts, "replay_on", failing)
    monkeypatch.chdir(project.root)
    store = Store(project.store)
    options = {"good": None, "bad": "HEAD", "backend_name": "local", "say": print}
    if failures == 1:
        assert bisect(Project.find(), store, store.open("run"), **options).commit == culprit
    else:
        with pytest.raises(MachineError):
            bisect(Project.find(), store, store.open("run"), **options)
        assert store.ids() == ["run"]
