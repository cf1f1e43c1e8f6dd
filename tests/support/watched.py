"""A watched recording of a coding agent, written with no sandbox."""

from replay_mocks.exchange import Body
from replay_runner.trace.events import Command, Exit, FileChange, Inputs
from replay_runner.trace.git import Commit, PathChange, RefChange, Repository
from replay_runner.trace.snapshot import Item
from replay_runner.trace.streams import Signal
from tests.support.player import chat, numbered, tool_call, used, user
from tests.support.stored import run_entry

BEFORE, AFTER = b"def add(a, b):\n    return a - b\n", b"def add(a, b):\n    return a + b\n"
OLD_HEAD, NEW_HEAD = "a" * 40, "b" * 40
REPOSITORY = Repository(
    git_folder="/project/.git", common_folder="/project/.git", work_tree="/project",
    refs={"HEAD": "ref: refs/heads/main", "refs/heads/main": OLD_HEAD},
)  # fmt: skip


def command(*arguments, status=0, output=b"", **fields):
    path = f"/usr/bin/{arguments[0]}"
    return Command(
        arguments=arguments, path=path, folder="/project", status=status, output=Body(output),
        **fields,
    )  # fmt: skip


def in_shell(script, **fields):
    return command("bash", "-c", f"source /home/ann/.agent/setup.sh && eval '{script}'", **fields)


def coding_events():
    test = tool_call("Bash", "1", command="pytest -q")
    edit = tool_call("Edit", "2", path="/project/calc.py")
    commit = tool_call("Bash", "3", command="git commit -am Fix")
    move = tool_call("Bash", "4", command="mv invoice.txt ~/")
    history = [[user("Fix add.")]]
    for calls in ([test], [edit], [commit, move]):
        history.append(history[-1] + [part for call in calls for part in used(call, "done")])
    change = PathChange(path="calc.py", change="changed", content=Body(AFTER))
    made = Commit(
        id=NEW_HEAD, tree="c" * 40, parents=(OLD_HEAD,), author="Ann", message="Fix\n\nIt adds.\n",
        paths=(change,),
    )  # fmt: skip
    return numbered(
        chat(history[0], calls=[test]),
        command("bash", "-c", "declare -f > /home/ann/.agent/setup.sh"),
        in_shell("pytest -q", status=1, output=b"1 failed\n"),
        command("pytest", "-q", status=1, parent_step=3),
        chat(history[1], calls=[edit]),
        chat(history[2], calls=[commit, move]),
        in_shell("git commit -am Fix"),
        in_shell("mv invoice.txt ~/"),
        command("mv", "invoice.txt", "/home/ann", parent_step=8, changed=("/home/ann/invoice.txt",)),
        chat(history[3], "Fixed."),
        Signal(number=2),
        FileChange(path="calc.py", change="changed", body=Body(AFTER), after_step=5),
        FileChange(path="/home/ann/invoice.txt", change="created", body=Body(b"9"), after_step=9),
        FileChange(path="/home/ann/.agent/setup.sh", change="created", after_step=2),
        FileChange(path="/home/ann/.agent/log", change="created", after_step=10),
        RefChange(git_folder="/project/.git", ref="refs/heads/main", before=OLD_HEAD,
                  after=NEW_HEAD, commits=(made,), after_step=7),
        Exit(status=0),
    )  # fmt: skip


def write_watched(store, trace_id="run", events=None, tracked=(), opened=(), **inputs):
    """`tracked` and `opened` are more files, as pairs of a path and its content."""
    writer = store.create(trace_id)
    first = [(Item(path=p, type="file"), data) for p, data in (("calc.py", BEFORE), *tracked)]
    later = [(Item(path=path, type="file", on_use=True), data) for path, data in opened]
    manifest = Body(writer.objects.save(first))
    writer.append(run_entry(snapshot=manifest, watched=True, environment={"HOME": "/home/ann"}))
    for event in coding_events() if events is None else events:
        writer.append(event)
    whole = Body(writer.objects.save([*first, *later]))
    writer.append(Inputs(snapshot=whole, **{"repositories": (REPOSITORY,)} | inputs))
    writer.close()
    return store.open(trace_id)
