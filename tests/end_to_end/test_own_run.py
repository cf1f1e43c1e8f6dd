"""A recording is the user's own run: it does to the world what the bare command does."""

import fcntl
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import coding, machine
from tests.support.leftovers import eventually
from tests.support.project import lowered, on_a_small_disk
from tests.support.world import World

REFUND = 'curl -s -d order=7 "$URL/refunds"'


@pytest.fixture
def scratch(project):
    """A folder of the test's own in the real /tmp. The agent knows it as $SCRATCH."""
    with tempfile.TemporaryDirectory(dir="/tmp", prefix="replay-test-") as folder:
        project.env["SCRATCH"] = folder
        yield Path(folder)


@pytest.fixture
def home(project):
    return Path(project.env["HOME"])


@pytest.fixture
def world(project, server, tmp_path, home, scratch):
    (exports := tmp_path / "exports").mkdir()
    project.write("../home/.config/replay-runner/key", "0" * 64)  # a first recording would make it
    return World(project, server, [project.root, home, exports, scratch], tmp_path / "spare")


def paths(server):
    return [seen.path for seen in server.requests]


@pytest.mark.quick
def test_writes_outside_the_project_land_and_a_replay_makes_them_privately(
    project, backend, world, home, scratch, tmp_path
):
    project.write("invoice.txt", "the only copy")
    project.write("node_modules/left-pad/index.js", "old\n")
    project.write("../home/stale.txt", "stale")
    project.write("../home/journal.txt", "monday\n")
    project.write("agent.sh", """
        set -e
        mv invoice.txt ~/
        echo state > "$SCRATCH/state"
        echo rows > ../exports/report.csv
        echo patched >> node_modules/left-pad/index.js
        echo tuesday >> ~/journal.txt
        rm ~/stale.txt
        cat ~/invoice.txt ~/journal.txt
    """)  # fmt: skip
    coding.commit_all(project, ignored=["node_modules"])

    recorded = world.record_as_bare("sh", "agent.sh")

    assert recorded.stdout == "the only copymonday\ntuesday\n"
    assert (home / "invoice.txt").read_text() == "the only copy"
    assert {event["path"]: event["change"] for event in project.events("file")} == {
        "invoice.txt": "deleted",
        "node_modules/left-pad/index.js": "changed",
        f"{home}/invoice.txt": "created",
        f"{home}/journal.txt": "changed",
        f"{home}/stale.txt": "deleted",
        f"{scratch}/state": "created",
        f"{tmp_path}/exports/report.csv": "created",
    }
    (home / "invoice.txt").unlink()
    (scratch / "state").unlink()
    (home / "journal.txt").write_text("written since")
    world.assert_reproduced(recorded)


def test_a_marker_in_home_prevents_the_refund(project, backend, world, server, home):
    script = f"if [ -e ~/.dry-run ]; then echo held back; else {REFUND}; fi"
    assert world.run_bare("sh", "-c", script).returncode == 0 and paths(server) == ["/refunds"]
    server.requests.clear()
    (home / ".dry-run").touch()

    recorded = world.record_as_bare("sh", "-c", script)

    assert (recorded.stdout, server.requests) == ("held back\n", [])
    (home / ".dry-run").unlink()
    world.assert_reproduced(recorded)


@pytest.mark.parametrize("lock", ["flock", "lockf"])
def test_another_processes_lock_prevents_the_refund(project, backend, world, server, lock):
    project.write("agent.py", f"""
        import fcntl, os, sys, urllib.request
        try:
            fcntl.{lock}(lock := open(sys.argv[1], "a"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("held back")
        else:
            urllib.request.urlopen(os.environ["URL"] + "/refunds", b"order=7")
    """)  # fmt: skip
    # It lies outside the world, as closing any copy of it would release the lock.
    with tempfile.NamedTemporaryFile(dir="/tmp", prefix="replay-test-") as held:
        command = "python", "agent.py", held.name
        assert world.run_bare(*command).returncode == 0 and paths(server) == ["/refunds"]
        server.requests.clear()
        getattr(fcntl, lock)(held, fcntl.LOCK_EX)
        recorded = world.record_as_bare(*command)
    assert (recorded.stdout, server.requests) == ("held back\n", [])
    world.assert_reproduced(recorded)


TRANSFER = """
    set -e
    curl -s -d 1 "$URL/debit"
    curl -s "$URL/statement/[1-40]" > /dev/null
    curl -s -d 1 "$URL/credit"
    echo settled > ~/ledger
"""


def assert_finished_with_a_gap(project, server, done, home):
    assert (paths(server)[0], paths(server)[-1], len(paths(server))) == ("/debit", "/credit", 42)
    assert done.stdout == '{"path": "/debit"}{"path": "/credit"}'
    assert (home / "ledger").read_text() == "settled\n"
    assert project.cli("run", "run", "--backend", project.backend, status=None).returncode != 0


@pytest.fixture
def transfer(project, server):
    statement = random.Random(1)
    for number in range(1, 41):
        server.routes[f"/statement/{number}"] = lambda r: r.reply(statement.randbytes(20_000))
    project.write("agent.sh", TRANSFER)
    return "sh", "agent.sh"


def test_the_run_goes_on_when_the_stores_disk_fills(project, backend, server, transfer, home):
    done = project.record(*transfer, wrapper=on_a_small_disk(project.store, 400), status=None)
    assert_finished_with_a_gap(project, server, done, home)
    assert "No space left" in done.stderr and not project.show()["complete"]


def test_the_run_starts_although_the_project_does_not_fit_in_the_store(
    project, server, transfer, home
):
    (project.root / "data").write_bytes(random.Random(2).randbytes(900_000))
    done = project.record(*transfer, wrapper=on_a_small_disk(project.store, 400), status=None)
    assert_finished_with_a_gap(project, server, done, home)
    assert "No space left" in done.stderr


def test_the_run_goes_on_past_a_limit_of_ours(project, server, transfer, home):
    done = project.record(*transfer, wrapper=lowered("STEPS", 20), status=None)
    assert_finished_with_a_gap(project, server, done, home)
    assert "20 steps" in done.stderr and not project.show()["complete"]


def test_1100_threads(project, backend, world):
    project.write("agent.py", """
        import threading, time
        threading.stack_size(1 << 16)
        release = threading.Event()
        for _ in range(1100):
            threading.Thread(target=release.wait).start()
        time.sleep(0.6)  # long enough to be counted
        print(threading.active_count())
        release.set()
    """)  # fmt: skip
    recorded = world.record_as_bare("python", "agent.py")
    assert recorded.stdout == "1101\n"
    world.assert_reproduced(recorded)


def test_a_detached_child_goes_on_after_the_recording(project, backend, world, server, tmp_path):
    project.write("agent.py", f"""
        import os, subprocess, time
        if os.fork():
            raise SystemExit(print("started"))
        os.setsid()
        for descriptor in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        for _ in range(600):
            if os.path.exists("{tmp_path}/go"):
                subprocess.run('{REFUND} > ~/receipt', shell=True)
                break
            time.sleep(0.05)
    """)  # fmt: skip

    def let_it_finish():
        assert not server.requests
        (tmp_path / "go").touch()
        assert eventually(lambda: not machine.processes_with(str(tmp_path)))
        (tmp_path / "go").unlink()

    recorded = world.record_as_bare("python", "agent.py", afterwards=let_it_finish)

    assert (tmp_path / "home/receipt").read_text() == '{"path": "/refunds"}'
    assert "python" in recorded.stderr and "running" in recorded.stderr
    assert any("after the agent's exit" in gap for gap in world.replay()["not_compared"])


def test_awk_starts_through_its_alternatives_link(project, backend, world):
    if not os.path.islink(shutil.which("awk")):
        pytest.skip("awk is no link on this machine")
    recorded = world.record_as_bare("awk", "BEGIN { print 6 * 7 }")
    assert recorded.stdout == "42\n"
    world.assert_reproduced(recorded)


def test_a_program_starts_through_a_chain_of_links(project, backend, world, tmp_path):
    for folder in ("bin", "alternatives", "jvm"):
        (tmp_path / folder).mkdir()
    shutil.copy(shutil.which("echo"), tmp_path / "jvm/echo")
    (tmp_path / "alternatives/echo").symlink_to("../jvm/echo")
    (tmp_path / "bin/echo").symlink_to(tmp_path / "alternatives/echo")
    project.env["PATH"] = f"{tmp_path}/bin:{project.env['PATH']}"
    recorded = world.record_as_bare("echo", "started")
    assert recorded.stdout == "started\n"
    world.assert_reproduced(recorded)


def test_the_host_name_the_shell_and_the_user_are_the_real_ones(project, backend, world):
    project.env["SHELL"] = shutil.which("bash")
    script = 'uname -n; "$SHELL" -c \'echo "${BASH_VERSINFO:+bash}"\'; id -u; id -un; umask'
    recorded = world.record_as_bare("sh", "-c", script)
    assert recorded.stdout.split()[:3] == [os.uname().nodename, "bash", str(os.getuid())]
    world.assert_reproduced(recorded)


@pytest.mark.parametrize(
    "command",
    [
        ["sh", "-c", "env | sort"],
        ["cat", "/proc/self/limits", "/proc/self/cgroup"],
        ["ls", "/proc/self/fd"],
        # Signals 1 to 28: the C library's own two depend on how pytest was started.
        [
            "sed",
            "-nE",
            "s/^(SigIgn:).{10}/\\1/; /^(Sig(Ign|Blk)|Cap|Groups|Umask|Cpus_all)/p",
            "/proc/self/status",
        ],
        ["readlink", *(f"/proc/self/ns/{name}" for name in ("mnt", "net", "pid", "user", "uts"))],
    ],
    ids=["variables", "limits", "descriptors", "signals and rights", "namespaces"],
)
def test_the_process_starts_as_it_would_bare(project, world, command):
    # A recording sets these two, unless the user has.
    project.env |= {"PYTHONHASHSEED": "7", "PYTHONUNBUFFERED": ""}
    settings = "trap '' USR1; umask 027; ulimit -Sn 200; exec \"$@\""
    assert world.record_as_bare(*command, wrapper=("sh", "-c", settings, "sh")).stdout


def test_an_inherited_descriptor_reaches_its_file(project, backend, world, scratch):
    opening = "sh", "-c", 'exec "$@" 3>> "$SCRATCH/status"', "sh"
    recorded = world.record_as_bare("sh", "-c", "echo done >&3 && echo told", wrapper=opening)
    assert (recorded.stdout, (scratch / "status").read_text()) == ("told\n", "done\n")
    world.assert_reproduced(recorded)


def test_a_run_that_sent_no_request_is_told_so(project):
    assert "sent no request" in project.record("true").stderr
    assert "sent no request" not in project.record("sh", "-c", REFUND, id="refund").stderr


def test_a_child_on_pipes_has_its_writes_outside_the_project_recorded(project, home):
    project.record_python("""
        import subprocess
        subprocess.run("echo 1 > ~/note", shell=True, input=b"", stdout=subprocess.PIPE)
    """)
    assert [event["path"] for event in project.events("file")] == [str(home / "note")]
    assert project.replay()["verdict"] == "identical"


def test_a_program_starts_itself_again_on_pipes(project, backend, world):
    """Claude Code's search tools start ripgrep in this way."""
    project.write("agent.py", """
        import subprocess, sys
        again = [sys.executable, "-c", "print(input())"]
        print(subprocess.check_output(again, executable="/proc/self/exe", input=b"hit").decode(), end="")
    """)  # fmt: skip
    recorded = world.record_as_bare("python", "agent.py")
    assert recorded.stdout == "hit\n"
    world.assert_reproduced(recorded)


def test_a_program_built_with_the_address_sanitizer_runs(project, world):
    project.write("main.c", '#include <stdio.h>\nint main(void) { puts("ran"); }')
    if world.run_bare("sh", "-c", "cc -fsanitize=address main.c && ./a.out").returncode:
        pytest.skip("the address sanitizer does not work here")
    world.assert_reproduced(world.record_as_bare("./a.out"))


def test_a_replay_has_the_recordings_variables_and_no_others(project, backend):
    project.env = {k: v for k, v in project.env.items() if not k.upper().endswith("_PROXY")}
    project.record("env")
    assert "SSL_CERT_FILE=" in project.stdout_of("run")
    assert project.replay()["verdict"] == "identical"


def test_git_clean_succeeds_and_spares_the_store(project, backend):
    project.record("sh", "-c", "git init -q && git clean -qfdx && ls -A")
    assert project.replay()["verdict"] == "identical"


def test_a_folder_with_an_installation_in_it_is_moved_and_removed(project, backend, scratch):
    """pytest clears the folders of its earlier runs in this way."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", scratch / "old/env"], check=True)
    (scratch / "old/node_modules/left-pad").mkdir(parents=True)
    project.record("sh", "-c", 'cd "$SCRATCH" && mv old garbage && rm -r garbage')
    assert project.replay()["verdict"] == "identical"


SLOW_TO_ANSWER = """import runpy, sys, time
from replay_runner.sandbox.sandbox import Sandbox
send = Sandbox.send
Sandbox.send = lambda self, verb, *words, **more: (
    time.sleep(0.5 * (verb == "quiet")), send(self, verb, *words, **more)
)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")"""


def test_a_run_that_ends_before_the_runner_has_caught_up_is_kept(project, scratch):
    program = shutil.copy(shutil.which("sleep"), scratch)
    project.record(program, "0.1", wrapper=(sys.executable, "-c", SLOW_TO_ANSWER))
    assert project.show()["complete"]
