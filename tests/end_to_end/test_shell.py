"""`replay shell`: the files and the git state at a step."""

import subprocess

import pytest

from tests.support.project import BIN
from tests.support.terminal import Terminal

EDITOR = """
import pathlib, subprocess
notes = pathlib.Path("notes.txt")
notes.write_text("before the request\\n")
call("/plan")
notes.write_text("before the output\\n")
print("planned")
notes.write_text("before the commit\\n")
for title in ("first edit", "second edit"):
    subprocess.run(["git", "add", "notes.txt"], check=True)
    subprocess.run(["git", "commit", "-qm", title], check=True)
    notes.write_text(f"after the {title}\\n")
"""


@pytest.fixture
def editor(project, server):
    project.write("notes.txt", "old\n")
    identity = "[user]\nname = Agent\nemail = agent@example.test\n"
    (project.root.parent / "home/.gitconfig").write_text(identity)
    for words in ("init -q", "add .", "commit -qm start"):
        subprocess.run(["git", *words.split()], cwd=project.root, env=project.env, check=True)
    project.record_python(EDITOR)
    server.requests.clear()
    yield project
    assert server.requests == []
    assert (project.root / "notes.txt").read_text() == "after the second edit\n"


@pytest.mark.quick
def test_a_command_finds_the_files_and_commits_of_its_step(editor, backend):
    def state(*flags):
        look = "sh", "-c", "cat notes.txt; git log -1 --format=%s; stat -c %s notes.txt; exit 7"
        done = editor.cli("shell", "run", "--backend", backend, *flags, "--", *look, status=7)
        text, title, size = done.stdout.splitlines()
        assert int(size) == len(text) + 1
        return text, title

    (request,), (output,) = editor.events("http"), editor.events("stdout")
    adds = [e for e in editor.events("command") if e["arguments"][:2] == ["git", "add"]]
    assert state("--at", request["step"]) == ("before the request", "start")
    assert state("--at", output["step"]) == ("before the output", "start")
    assert state("--at", adds[1]["step"]) == ("after the first edit", "first edit")
    assert state() == ("after the second edit", "second edit")


def test_a_shell_has_a_terminal_and_no_way_out(editor, backend):
    command = BIN / "replay", "shell", "run", "--backend", backend, "--at", 1
    with Terminal(command, cwd=editor.root, env=editor.env, size=(30, 90)) as terminal:
        terminal.answer(r"\(replay\) ", "stty size; cat notes.txt; echo lost > notes.txt\n")
        terminal.expect(r"30 90\s+before the request")
        terminal.answer(r"\(replay\) ", "python -c 'import web; web.call(\"/plan\")'\n")
        terminal.expect("Connection refused")
        terminal.answer(r"\(replay\) ", "python -c 'print(6 * 7); input()'\n")
        terminal.answer("42", "\x03")
        terminal.answer(r"\(replay\) ", "exit 3\n")
        assert terminal.wait() == 3
        assert terminal.modes() == terminal.modes_at_start


def test_any_agent_can_be_stopped_and_mistakes_say_what_works(project):
    project.record("sh", "-c", "echo 1 > n; curl -s $URL/a; echo 2 > n")
    flags = "shell", "run", "--backend", "local", "--at"
    (request,) = project.events("http")
    done = project.cli(*flags, request["step"], "--", "cat", "n", "-", stdin="piped\n")
    assert done.stdout == "1\npiped\n"
    assert "give a command" in project.cli(*flags, 1, status=2).stderr
    assert "has no step 0. Try step 1" in project.cli(*flags, 0, "--", "ls", status=2).stderr
    assert "cannot start `nothing`" in project.cli(*flags, 1, "--", "nothing", status=2).stderr


def test_a_shell_says_when_its_files_are_not_those_of_the_recording(direct):
    direct.record_python('open("got.txt", "w").write(str(call("/refund/42", {})))')
    command = "shell", "run", "--backend", "local"
    said = direct.cli(*command, "--", "true").stderr
    assert "the files are as they were when" in said
    assert "diverged" not in said and "left the recording" not in said
    direct.edit("agent.py", "refund/42", "refund/43")
    said = direct.cli(*command, "--code", "current", "--", "true").stderr
    assert "/refund/43 differs from step 1, and gets that step's answer" in said
    assert "the replay diverged" in said and "as they were" not in said
