"""`replay show` on a coding agent's run."""

import json

import click
import pytest

from replay_mocks.exchange import Body
from replay_runner.trace.events import Exit, FileChange
from replay_runner.trace.store import Store
from replay_runner.views.diffs import unified
from replay_runner.views.documents import trace_document
from replay_runner.views.trace import one_step, overview
from tests.support.player import chat, numbered, tool_call, used, user
from tests.support.watched import command, write_watched

DIFF = "@@ -1,2 +1,2 @@\n def add(a, b):\n-    return a - b\n+    return a + b\n"


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def listed(trace, **options):
    """Each row without its time."""
    lines = click.unstyle(overview(trace_document(trace), **options)).splitlines()[3:]
    return [(line[:5] + line[15:]).rstrip() if line[:1] == " " else line for line in lines]


def test_each_command_diff_and_commit_stands_under_its_tool_call(store):
    assert "\n".join(listed(write_watched(store))) == """\
   1  llm      m → Bash({"command": "pytest -q"})
                 (1 command of the agent's own: bash)
   3  command    $ pytest -q → status 1 [ran pytest]
   5  llm      m → Edit({"path": "/project/calc.py"})
  12  file       changed calc.py
                   @@ -1,2 +1,2 @@
                    def add(a, b):
                   -    return a - b
                   +    return a + b
   6  llm      m → Bash({"command": "git commit -am Fix"}) Bash({"command": "mv invoice.txt ~/"})
                 Bash({"command": "git commit -am Fix"})
   7  command      $ git commit -am Fix → status 0
  16  git          committed "Fix" to refs/heads/main
                     bbbbbbbbbbbb Fix (calc.py)
                 Bash({"command": "mv invoice.txt ~/"})
   8  command      $ mv invoice.txt ~/ → status 0 [ran mv]
  13  file         created /home/ann/invoice.txt
                     @@ -0,0 +1 @@
                     +9
                     \\ No newline at end of file
  10  llm      m → Fixed.
  11  signal   SIGINT
  17  exit     status 0
               (2 changes to programs' own files: ~/.agent (2))

With --all, 5 more steps would be listed."""  # fmt: skip


def test_nothing_is_folded_on_request_or_in_json(store):
    trace = write_watched(store, seen=Body(b"statuses"), readings=Body(b"\xff\0"))
    assert [int(row.split()[0]) for row in listed(trace, folded=False)] == list(range(1, 18))
    events = json.loads(json.dumps(trace_document(trace)))["events"]
    assert events[3] | {"at": 0} == {
        "step": 4, "kind": "command", "at": 0, "arguments": ["pytest", "-q"], "status": 1,
        "path": "/usr/bin/pytest", "folder": "/project", "process": 0, "parent_step": 3,
        "replaced": False, "ended_at": 0, "changed": [], "owner": 0, "size": 0, "part_of": 3,
        "parallel": False, "led_by": {"step": 1, "tool_call": 0, "name": "Bash"}, "where": "",
    }  # fmt: skip
    for step in range(1, 18):
        assert json.loads(json.dumps(trace_document(trace, step)))["events"][0]["step"] == step


@pytest.mark.parametrize(
    ("step", "parts"),
    [
        (3, ["the call of Bash at step 1", "eval", "\n  1 failed\n", "step 4  pytest -q → status 1"]),
        (8, ["changed\n  /home/ann/invoice.txt"]),
        (12, ["the call of Edit at step 5", "  -    return a - b\n  +    return a + b"]),
        (16, ["author   Ann", "It adds.", "changed calc.py", "  -    return a - b\n  +    return a + b"]),
    ],
)  # fmt: skip
def test_one_step_has_its_output_diff_or_commit(store, step, parts):
    text = click.unstyle(one_step(trace_document(write_watched(store), step)))
    assert [part for part in parts if part not in text] == []


def test_a_commit_has_no_diff_against_a_file_that_was_already_edited(store):
    trace = write_watched(store)
    assert trace_document(trace, 16)["events"][0]["commits"][0]["paths"][0]["diff"] == DIFF
    edited = trace.run.repositories[0].model_copy(update={"modified": ("calc.py",)})
    trace = write_watched(store, "edited", repositories=(edited,))
    assert trace_document(trace, 16)["events"][0]["commits"][0]["paths"][0]["diff"] is None


def test_a_launcher_does_not_swallow_the_commands_of_the_agent_below_it(store):
    call = tool_call("run_tests")
    events = numbered(
        command("python", "agent.py"),
        chat([user("Test.")], calls=[call]),
        command("pytest", parent_step=1),
        chat([user("Test."), *used(call, "ok")], "Run this:\n```bash\nls -l\n```"),
        chat([user("A title?")], "Tests"),
        command("sh", "-c", "ls -l", parent_step=1),
        Exit(status=0),
    )
    document = trace_document(write_watched(store, events=events))
    commands = [event for event in document["events"] if event["kind"] == "command"]
    assert [(e["part_of"], e["led_by"] and e["led_by"]["step"]) for e in commands] == [
        (None, None), (None, 2), (None, 4),
    ]  # fmt: skip


def test_a_settings_file_that_a_tool_call_names_is_not_folded(store):
    events = numbered(
        chat([user("Set up.")], calls=[tool_call("Write", path="~/.bashrc")]),
        FileChange(path="/home/ann/.bashrc", change="created", after_step=1),
    )
    assert listed(write_watched(store, events=events))[1:] == [
        "   2  file    created /home/ann/.bashrc"
    ]


def test_recorded_text_cannot_forge_a_row(store):
    forged = "\x1b[2J\n   9  exit"
    events = numbered(
        command(forged, output=forged.encode()),
        FileChange(path=forged, change="created", body=Body(b"\x1b[2J\rx\n")),
    )
    trace = write_watched(store, events=events)
    texts = [overview(trace_document(trace)), one_step(trace_document(trace, 1))]
    assert not any("\x1b[2J" in text or "\r" in text for text in texts)
    assert "\n   9" not in texts[0]


def test_only_text_has_a_diff():
    assert unified(b"a\x0cb\n", b"a\x0cc\n") == "@@ -1 +1 @@\n-a\x0cb\n+a\x0cc\n"
    assert unified(b"\xff", b"a") is unified(None, b"a") is None
