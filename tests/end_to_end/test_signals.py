"""A signal from outside reaches a recorded agent as it does bare, and its replay at that point."""

import contextlib
import os
import signal
import subprocess
import threading
import time

import pytest

from replay_runner.trace.store import Store
from replay_runner.trace.streams import Signal
from tests.support.leftovers import eventually
from tests.support.project import BIN

RECORD = BIN / "replay", "record", "--id", "run", "--"
PASSED = [
    signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2
]  # fmt: skip
COUNTS = f"""
    import signal
    wanted = {[int(number) for number in PASSED]}
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    print("ready", flush=True)
    for _ in wanted:
        print(signal.sigwait(wanted).name, flush=True)
    print("more:", signal.sigtimedwait(wanted, 0.5))
"""
STALLED = """if 1:
    import os, signal
    signal.signal(signal.SIGTERM, lambda *_: open("ended", "w") and os._exit(0))
    open("began", "w")
    while True:
        os.write(1, bytes(9999))
"""


@contextlib.contextmanager
def started(project, *command):
    """In a process group of its own."""
    with subprocess.Popen(
        command, cwd=project.root, env=project.env, text=True, process_group=0,
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
    ) as process:  # fmt: skip
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def as_bare(project, user, *command, wrapper=()):
    """Returns the status and the rest of the output, which are the same bare and recorded."""
    results = []
    for prefix in ((), RECORD):
        with started(project, *wrapper, *prefix, *command) as process:
            user(process)
            output = process.stdout.read()
            results.append((process.wait(), output))
    assert results[1] == results[0]
    return results[0]


def when_ready(send, number):
    def user(process):
        assert process.stdout.readline() == "ready\n"
        time.sleep(0.5)  # for it to start waiting
        send(process.pid, number)

    return user


def signals_of(project, id="run"):
    return [(s.number, s.to_group) for s in Store(project.store).open(id).of_type(Signal)]


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["alone", "group"])
def test_each_signal_arrives_once(project, backend, send):
    project.write("agent.py", COUNTS)

    def user(process):
        assert process.stdout.readline() == "ready\n"
        for number in PASSED:
            send(process.pid, number)
            assert process.stdout.readline() == f"{number.name}\n"

    assert as_bare(project, user, "python", "agent.py") == (0, "more: None\n")
    assert signals_of(project) == [(number, send is os.killpg) for number in PASSED]
    report = project.replay()
    assert report["verdict"] == "identical"
    assert signals_of(project, report["replay_id"]) == signals_of(project)


@pytest.mark.parametrize(("send", "status"), [(os.kill, 0), (os.killpg, 143)])
def test_only_a_signal_to_the_group_reaches_a_child(project, send, status):
    script = "trap : TERM; sh -c 'echo ready; exec sleep 3'; echo child $?"
    done = as_bare(project, when_ready(send, signal.SIGTERM), "sh", "-c", script)
    assert done == (0, f"child {status}\n")
    assert project.replay()["verdict"] == "identical"


def test_ctrl_c_during_a_call(project, backend, server):
    over = threading.Event()
    server.routes["/slow"] = lambda _: over.wait(60) and {}
    project.add_agent("web.py")
    project.write("agent.py", "from web import *\ncall('/first', {})\ncall('/slow', {})")

    def user(process):
        assert eventually(lambda: len(server.requests) == 2)
        server.requests.clear()
        time.sleep(0.2)
        os.killpg(process.pid, signal.SIGINT)

    try:
        assert as_bare(project, user, "python", "agent.py") == (-signal.SIGINT, "")
    finally:
        over.set()
    assert Store(project.store).open("run").complete
    report = project.replay()
    assert report["verdict"] == "identical" and "130" in report["outcome"]


def test_a_loop_is_interrupted_in_the_same_round(project):
    source = "import time\nfor n in range(1000):\n  print(n, flush=True)\n  time.sleep(0.5)"
    project.write("agent.py", source)

    def user(process):
        while process.stdout.readline() != "3\n":
            pass
        time.sleep(0.1)
        os.killpg(process.pid, signal.SIGINT)

    as_bare(project, user, "python", "agent.py")
    assert project.stdout_of(project.replay()["replay_id"]) == "0\n1\n2\n3\n"


def test_a_handler_may_take_its_time(project):
    script = "trap 'sleep 12; echo saved; exit 5' TERM; echo ready; while :; do sleep 1; done"
    with started(project, *RECORD, "sh", "-c", script) as runner:
        when_ready(os.kill, signal.SIGTERM)(runner)
        assert runner.stdout.read() == "saved\n" and runner.wait() == 5
    assert project.replay()["verdict"] != "diverged"


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT])
def test_an_ignored_signal_stays_ignored(project, number):
    wrapper = "sh", "-c", f'trap "" {number:d}; exec "$@"', "sh"
    # Signals 1 to 28. Whether the C library's own two are ignored depends on how pytest was started.
    script = "echo ready; sleep 2; grep SigIgn /proc/self/status | cut -c1-8,18-"
    status, output = as_bare(
        project, when_ready(os.killpg, number), "sh", "-c", script, wrapper=wrapper
    )
    assert status == 0 and int(output.split()[1], 16) >> (number - 1) & 1
    assert project.replay()["verdict"] == "identical"


def test_a_signal_reaches_an_agent_whose_reader_has_stalled(project):
    wrapper = "sh", "-c", 'exec "$@" 2>&1', "sh"
    with started(project, *wrapper, *RECORD, "python", "-c", STALLED) as runner:
        assert eventually((project.root / "began").exists)
        time.sleep(1)
        runner.terminate()
        assert eventually((project.root / "ended").exists, 20)
        runner.stdout.read()


def test_the_agents_own_signal_to_its_group_is_no_step(project):
    script = "trap 'echo caught' TERM; kill 0; sleep 0.5; echo done"
    assert as_bare(project, lambda _: None, "sh", "-c", script) == (0, "caught\ndone\n")
    assert not signals_of(project) and project.replay()["verdict"] == "identical"


def test_ctrl_c_interrupts_a_replay(project):
    project.write("agent.sh", "true")
    project.record("sh", "agent.sh")
    project.write("agent.sh", "while :; do :; done")
    flags = "run", "--backend", "local", "--code", "current"
    with project.start(*flags, program="replay-run") as runner:
        assert "replaying" in runner.stderr.readline()
        time.sleep(1)
        runner.send_signal(signal.SIGINT)
        assert "interrupted" in runner.communicate()[1] and runner.returncode == 130
