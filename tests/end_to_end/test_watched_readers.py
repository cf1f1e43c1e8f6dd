"""What reads a trace, on a real run that has commands, a commit and files outside the project."""

import shutil
import subprocess
from pathlib import Path

import pytest

from replay_runner.trace.store import Store
from tests.support.regression import run_pytest
from tests.support.stored import leaks, stored_bytes

AGENT = """
    import subprocess
    from words import GREETING
    name = open(os.path.expanduser("~/.agentrc")).read().strip()
    open("build/template.txt").read()
    print(sorted(os.listdir(os.path.expanduser("~/letters"))))
    said = subprocess.check_output(["sh", "-c", f"echo {GREETING} {name} | tee card.txt"], text=True)
    call("/send", {"text": said})
    subprocess.run(["git", "add", "card.txt"], check=True)
    subprocess.run(["git", "commit", "-qm", "Write a card"], check=True)
    call("/done", {})
"""


def git(project, *arguments):
    return subprocess.check_output(
        ["git", *map(str, arguments)], cwd=project.root, env=project.env, text=True
    ).strip()


def commit(project, message, **files):
    for name, text in files.items():
        project.write(f"{name}.py", text)
    git(project, "add", "-A")
    git(project, "commit", "-qm", message)
    return git(project, "rev-parse", "HEAD")


@pytest.fixture
def recorded(project, server):
    server.default = lambda _: {}
    home = Path(project.env["HOME"])
    project.write(home / ".gitconfig", "[user]\nname = Ann\nemail = ann@example.test\n")
    project.write(home / ".agentrc", "Quilleran\n")
    project.write(home / "letters/Quilleran.txt", "never opened")
    project.write(".gitignore", "build/\n__pycache__/\n")
    project.write("build/template.txt", "a template")
    project.write("build/unread.txt", "never opened")
    project.add_agent("web.py")
    project.write("agent.py", "    from web import *" + AGENT)
    git(project, "init", "-qb", "main")
    commit(project, "Start", words='GREETING = "hello"')
    project.record("python", "agent.py")
    return project


def step_of(project, kind, id="run"):
    return project.events(kind, id=id)[0]["step"]


def test_show_has_the_command_its_output_the_diff_and_the_commit(recorded):
    overview = recorded.cli("show", "run").stdout
    for part in ("| tee card.txt' → status 0 [ran tee]", "+hello Quilleran", "Write a card"):
        assert part in overview
    command = recorded.cli("show", "run", "--step", step_of(recorded, "command")).stdout
    assert "output\n  hello Quilleran\n" in command and "changed\n  card.txt\n" in command
    made = recorded.cli("show", "run", "--step", step_of(recorded, "git")).stdout
    assert git(recorded, "rev-parse", "HEAD") in made and "+hello Quilleran" in made


def test_an_erased_name_is_nowhere_and_the_trace_still_replays(recorded):
    recorded.replay()
    recorded.cli("erase", "Quilleran", "--reason", "asked")
    assert not leaks(stored_bytes(recorded.store), ["Quilleran"])
    recorded.cli("verify", "run")
    assert recorded.replay()["divergences"] == []


def test_a_bundle_replays_on_the_clone_without_its_sealed_objects(recorded, tmp_path):
    done = recorded.cli("export", "run", "--format", "bundle", "-o", tmp_path / "run.bundle")
    assert "--with-git-objects" in done.stderr
    recorded.cli("import", tmp_path / "run.bundle", "--id", "copy")
    assert not Store(recorded.store).open("copy").run.repositories[0].sealed.size
    assert recorded.replay("--trust", id="copy")["divergences"] == []


def test_an_exported_test_passes_in_a_fresh_clone_with_an_empty_home(recorded, tmp_path):
    (recorded.root / "tests").mkdir()
    recorded.cli("export", "run", "--format", "pytest", "-o", "tests/test_card.py")
    commit(recorded, "Add the test")
    git(recorded, "clone", "-q", ".", clone := tmp_path / "clone")
    shutil.rmtree(recorded.root)
    shutil.rmtree(recorded.env["HOME"])
    status, output = run_pytest(clone, recorded.env)
    assert status == 1 and "build/template.txt" in output  # git ignores it, so it is not exported
    recorded.write(clone / "build/template.txt", "built again")
    status, output = run_pytest(clone, recorded.env)
    assert status == 0, output
    (clone / "words.py").write_text('GREETING = "hi"')
    status, output = run_pytest(clone, recorded.env)
    assert status == 1 and "DIVERGED" in output


@pytest.mark.parametrize("kind", ["command", "git", "http"])
def test_minimize_keeps_a_step_and_the_outside_file_that_it_needs(recorded, kind):
    step = step_of(recorded, kind)
    recorded.cli("minimize", "run", "--step", step, "--id", "small", "--backend", "local")
    paths = [item.path for item in Store(recorded.store).open("small").snapshot]
    assert f"{recorded.env['HOME']}/.agentrc" in paths
    assert recorded.events(kind, id="small")
    assert recorded.replay(id="small")["divergences"] == []


def test_bisect_replays_with_the_outside_files_and_without_unread_ignored_ones(recorded):
    commit(recorded, "Add a note", note="")
    culprit = commit(recorded, "Greet less", words='GREETING = "hi"')
    commit(recorded, "Add another", other="")
    assert culprit[:12] in recorded.cli("bisect", "run", "--backend", "local").stdout
    assert not leaks(stored_bytes(recorded.store), ["never opened"])
