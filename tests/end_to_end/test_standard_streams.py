"""Standard streams that are no terminal: a recording uses them as the agent does bare."""

import random
import socket
import subprocess

import pytest

from replay_runner.trace.store import Store
from tests.support.leftovers import eventually


def as_bare(project, script, **options):
    """`$R` stands before the agent. Returns what the script printed, bare and recorded."""
    outputs = [
        subprocess.run(
            ["bash", "-c", script], cwd=project.root, env=project.env | {"R": prefix}, timeout=100,
            capture_output=True, text=True, check=True, **{"stdin": subprocess.DEVNULL, **options},
        ).stdout
        for prefix in ("", "replay record --")
    ]  # fmt: skip
    assert outputs[1] == outputs[0]
    return outputs[0]


def stored_input(project):
    store = Store(project.store)
    traces = sorted(map(store.open, store.ids()), key=lambda trace: trace.run.created)
    return [trace.stream_bytes("stdin") for trace in traces]


@pytest.mark.parametrize("feed", ["cat orders | {}", "{} < orders"], ids=["pipe", "file"])
def test_a_loop_keeps_the_input_that_the_agent_does_not_read(project, feed):
    project.write("orders", "1\n2\n3\n")
    loop = "while read o; do $R echo order $o; done"
    assert as_bare(project, feed.format(loop)) == "order 1\norder 2\norder 3\n"
    assert stored_input(project) == [b""] * 3


@pytest.mark.parametrize("feed", ["cat orders | {}", "{} < orders"], ids=["pipe", "file"])
def test_only_what_was_read_is_taken_and_stored(project, feed):
    project.write("orders", "mine\nprivate\n")
    group = "{ $R sh -c 'read a; echo agent $a'; cat; }"
    assert as_bare(project, feed.format(group)) == "agent mine\nprivate\n"
    assert stored_input(project) == [b"mine\n"]
    assert project.replay(id="last")["verdict"] == "identical"


def test_a_socket_keeps_what_was_not_read(project):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(b"mine\nprivate\n")
        with project.start("record", "sh", "-c", "read a; echo $a", stdin=theirs) as runner:
            assert runner.communicate()[0] == "mine\n"
        assert theirs.recv(100) == b"private\n"
    assert stored_input(project) == [b"mine\n"]


@pytest.mark.parametrize(
    "script",
    ["cat data | $R md5sum", "$R md5sum < data", "$R md5sum /dev/stdin < data"],
    ids=["pipe", "file", "by name"],
)
def test_a_large_input_arrives_whole(project, script):
    data = random.Random(0).randbytes(1_000_000)
    (project.root / "data").write_bytes(data)
    as_bare(project, script)
    assert stored_input(project) == [data]
    assert project.replay(id="last")["verdict"] == "identical"


def test_dev_null_stays_dev_null(project, backend):
    assert as_bare(project, "$R readlink /proc/self/fd/0") == "/dev/null\n"
    assert project.replay(id="last")["verdict"] == "identical"


def test_an_agent_whose_reader_has_gone(project):
    agent = "echo one; sleep 1; echo two; touch not-stopped"
    script = f"$R sh -c '{agent}' | head -1; echo ${{PIPESTATUS[0]}}; ls not-stopped; true"
    assert as_bare(project, script) == "one\n141\n"
    assert project.replay(id="last")["verdict"] == "identical"


def test_a_reader_of_both_streams_that_leaves_does_not_change_the_status(project):
    script = "$R sh -c 'echo one; sleep 1; exit 6' 2>&1 | grep -m1 one; echo ${PIPESTATUS[0]}"
    assert as_bare(project, script) == "one\n6\n"


def test_a_slow_reader_gets_everything(project):
    assert as_bare(project, "$R seq 200000 | { sleep 3; tail -1; }") == "200000\n"


def test_two_streams_into_one_file_keep_their_order(project):
    agent = "import os; [os.write(1 + n % 2, b'%d\\n' % n) for n in range(2000)]"
    script = f'$R python -c "{agent}" > ../log 2>&1; grep -v ^replay: ../log'
    assert as_bare(project, script).split() == list(map(str, range(2000)))
    assert Store(project.store).open("last").stream_bytes("stderr").startswith(b"1\n3\n")


def test_a_full_disk_under_the_output_does_not_kill_the_agent(project):
    with open("/dev/full", "w") as full:
        done = project.record("sh", "-c", "echo a; sleep 0.2; echo b; touch ended", stdout=full)
    assert "No space left" in done.stderr and (project.root / "ended").exists()
    assert project.stdout_of("run") == "a\nb\n"


def test_a_child_that_outlives_the_agent_keeps_its_output(project):
    agent = "(until [ -e ../go ]; do sleep 0.1; done; echo late) & echo early"
    script = f"rm -f ../go; {{ $R sh -c '{agent}'; touch ../go; }} | cat"
    assert as_bare(project, script) == "early\nlate\n"


def test_a_silent_child_does_not_hold_the_callers_pipes(project):
    agent = "(until [ -e ../go ]; do sleep 0.1; done; touch ../gone) >/dev/null 2>&1 & echo started"
    try:
        assert project.record("sh", "-c", agent).stdout == "started\n"
    finally:
        (project.root.parent / "go").touch()
    assert eventually((project.root.parent / "gone").exists)
