"""What an agent's commands read from clocks and from entropy comes back in a replay."""

import os
import platform
import shutil
import subprocess
import sys
import time

import pytest

from replay_runner.trace.store import Store
from tests.support.project import AGENTS

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
needs_go = pytest.mark.skipif(not shutil.which("go"), reason="Go is not installed")
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="static clocks need x86-64")
RUNS_A_SCRIPT = """
    import subprocess
    subprocess.run(["bash", "job.sh"], check=True)
"""


def record_script(project, script, **options):
    project.write("job.sh", f"set -e\n{script}")
    return project.record_python(RUNS_A_SCRIPT, **options).stdout


def assert_repeats_in_a_replay_only(project, script, count):
    first, second = (record_script(project, script, id=id).split() for id in ("run", "again"))
    assert len(first) == count
    assert len({*first, *second}) == 2 * count, (first, second)
    assert replayed_output(project).split() == first


def replayed_output(project, *flags):
    replay = Store(project.store).open(project.replay(*flags, status=None)["replay_id"])
    return replay.stream_bytes("stdout").decode()


def build_chance(project, *flags):
    subprocess.run(["cc", AGENTS / "chance.c", *flags, "-o", project.root / "chance"], check=True)


def test_a_tests_duration_and_a_commits_hash_come_back(project, backend):
    project.write("test_it.py", "def test_it():\n    assert sum(range(10**6))\n")
    # The other tests' workers compile the plugins again, and that too changes the readings.
    project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    # A first run compiles installed modules, and so reads the clock more often than its replay.
    project.cli("-q", "-p", "no:cacheprovider", program="pytest")
    printed = record_script(project, """
        pytest -q -p no:cacheprovider
        python -c 'import time; t = time.perf_counter(); sum(range(999)); print(time.perf_counter() - t)'
        cd "$(mktemp -d)"; trap 'rm -rf "$PWD"' EXIT
        git init -q; sleep 1
        git -c user.name=A -c user.email=a@a.test commit --allow-empty -m Start
    """)  # fmt: skip
    assert "1 passed in" in printed
    assert "(root-commit)" in printed
    assert replayed_output(project) == printed


def test_a_first_run_that_compiles_its_installed_modules_reproduces(project, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    [site] = (tmp_path / "env").glob("lib/*/site-packages")
    for number in range(50):
        (site / f"part{number}.py").write_text("")
    project.write("check.py", """
        import time
        for number in range(50): __import__(f"part{number}")
        start = time.perf_counter()
        sum(range(10**6))
        print(f"1 passed in {time.perf_counter() - start:.6f}s")
    """)  # fmt: skip
    project.record_python(f"""
        import subprocess
        chat(subprocess.check_output(["{tmp_path}/env/bin/python", "check.py"], text=True))
    """)
    assert len(list(site.glob("__pycache__/*"))) == 50
    assert project.replay()["verdict"] in ("identical", "equivalent")


def test_processes_of_one_name_get_their_own_readings_in_any_order(project):
    project.write("delays", "0 0.05 0.1 0.15")
    printed = record_script(project, """
        n=0; for delay in $(<delays); do
            (sleep $delay; echo $n $(date +%s%N) $(od -An -N8 -tx8 /dev/urandom)) & n=$((n + 1))
        done | sort
    """)  # fmt: skip
    assert len(set(printed.split())) == 12
    project.write("delays", "0.15 0.1 0.05 0")
    assert replayed_output(project, "--code", "current") == printed


MEASURES = """
    import subprocess, sys, threading, time
    WAIT = float(open("wait").read())
    start = time.time(), time.monotonic()
    {}
    print(time.time() - start[0], time.monotonic() - start[1])
"""


@pytest.mark.parametrize(
    "wait",
    ["time.sleep(WAIT)", "threading.Event().wait(WAIT)", "subprocess.run(['sleep', str(WAIT)])"],
)
def test_a_changed_wait_is_not_given_the_old_duration(project, wait):
    project.write("measures.py", MEASURES.format(wait))
    project.write("wait", "1.5")
    printed = record_script(project, "python measures.py")
    assert replayed_output(project) == printed
    for seconds, least, most in ((2.5, 2.5, 60), (0.01, 0.01, 1.4)):
        project.write("wait", str(seconds))
        durations = replayed_output(project, "--code", "current").split()
        assert [least <= float(duration) < most for duration in durations] == [True, True]


def test_a_changed_wait_between_two_commands_shows(project):
    script = "a=$(date +%s); sleep 0.1; b=$(date +%s); echo $((b - a))"
    assert int(record_script(project, script)) < 20
    project.edit("job.sh", "sleep 0.1", "sleep 60")
    # The first reading is the recorded one, which a slow recording took later than this run would.
    assert int(replayed_output(project, "--code", "current")) >= 40


def test_a_replay_that_is_quicker_than_its_recording_gets_the_readings(project, server):
    server.routes["/slow"] = lambda _: time.sleep(0.3) or {}
    project.write("work.py", """
        import time
        while time.process_time() < float(open("work").read()): pass
    """)  # fmt: skip
    project.write("work", "2")
    printed = project.record_python("""
        import subprocess
        subprocess.run(["sh", "-c", "python work.py; date +%s%N"])
        call("/slow")
        subprocess.run(["date", "+%s%N"])
    """).stdout
    assert len(printed.split()) == 2
    project.write("work", "0")
    assert replayed_output(project, "--code", "current") == printed


def test_a_pid_and_the_order_of_parallel_output_are_tolerated_and_listed(project):
    project.write("job.sh", """
        read a b < delays
        python says.py one <<< $a & python says.py two <<< $b &
        wait
        echo pid $$
    """)  # fmt: skip
    project.write("says.py", """
        import sys, time
        time.sleep(float(input())); print(sys.argv[1], flush=True); time.sleep(1)
    """)  # fmt: skip
    project.write("delays", "0 2\n")
    project.record_python("""
        import subprocess
        chat(subprocess.check_output(["bash", "job.sh"], text=True))
    """)
    project.write("delays", "2 0\n")
    reasons = {item["reason"] for item in project.replay("--code", "current")["tolerated"]}
    assert reasons == {
        "the id of the same process",
        "the order of the lines of a command that ran in parallel",
    }
    project.edit("job.sh", "pid $$", "pid $(($$ + 100))")
    assert project.diverges()[0]["path"] == "messages[1].content"


def test_clocks_run_forward_through_threads_and_past_the_end_of_the_log(project):
    project.write("reads.py", """
        import threading, time
        lock, last, backwards = threading.Lock(), {}, []
        def read():
            for _ in range(40_000):
                for clock in time.time_ns, time.monotonic_ns:
                    with lock:
                        now = clock()
                        backwards.extend([now] if now < last.get(clock, 0) else [])
                        last[clock] = now
        threads = [threading.Thread(target=read) for _ in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        start = time.monotonic()
        time.sleep(0.2)
        print(backwards, time.monotonic() - start >= 0.2)
    """)  # fmt: skip
    assert record_script(project, "python reads.py") == "[] True\n"
    assert replayed_output(project) == "[] True\n"


def test_a_shells_chance_repeats(project, backend):
    build_chance(project)
    script = """
        for _ in 1 2; do
            echo $RANDOM$RANDOM$RANDOM $(echo $RANDOM$RANDOM$RANDOM) $SRANDOM $(mktemp -u)
            od -An -N8 -tx8 /dev/random; tr -dc a-z < /dev/urandom | head -c 12; echo
            ./chance mkstemp; ./chance arc4random; ./chance device
        done
    """
    assert_repeats_in_a_replay_only(project, script, 18)


@needs_node
def test_a_temporary_name_repeats_whichever_thread_makes_it(project):
    project.write("names.mjs", """
        import { mkdtemp, stat } from "node:fs/promises";
        for (let round = 0; round < 6; round++) {
            await Promise.all(Array.from({ length: round * 5 }, () => stat(".")));
            const made = await Promise.all([mkdtemp("one-"), mkdtemp("two-")]);
            console.log(made.map((name) => name.slice(4)).join(" "));
        }
    """)  # fmt: skip
    assert_repeats_in_a_replay_only(project, "node names.mjs; rmdir one-* two-*", 12)


def test_the_random_device_gives_whole_reads_and_never_ends(project):
    script = """
        dd if=/dev/urandom bs=3M count=2 status=none | wc -c
        head -c 1000000 /dev/urandom | gzip | wc -c
        echo more > /dev/urandom
        head -c 5 /dev/stdin < /dev/urandom | wc -c
    """
    read, packed, reopened = map(int, record_script(project, script).split())
    assert (read, reopened) == (6 << 20, 5)
    assert packed > 1000000


@on_x86
def test_a_static_program_gets_the_recorded_date_and_entropy(project, backend):
    build_chance(project, "-static")
    script = "for _ in 1 2; do for what in clock getrandom device; do ./chance $what; done; done"
    assert_repeats_in_a_replay_only(project, script, 6)


@on_x86
def test_a_static_agent_lives_at_the_recorded_date(project):
    build_chance(project, "-static")
    recorded = float(project.record("./chance", "clock").stdout.split("/")[0])
    time.sleep(2)
    before = time.time()
    replayed = float(replayed_output(project).split("/")[0])
    assert recorded - 1 < replayed < before - 1


@needs_node
def test_nodes_chance_repeats(project):
    draws = "Math.random(), crypto.randomBytes(8).toString('hex'), crypto.randomUUID(), Date.now()"
    assert_repeats_in_a_replay_only(
        project, f'for _ in 1 2; do node -e "console.log({draws})"; done', 8
    )


@on_x86
@needs_go
@pytest.mark.parametrize("uses_libc", ["0", "1"])
def test_gos_clock_and_chance_repeat(project, tmp_path, uses_libc):
    project.write("main.go", """
        package main
        import (secure "crypto/rand"; "fmt"; "math/rand"; _ "os/user"; "time")
        var drawn = rand.Int63()
        func main() { fmt.Println(time.Now().UnixNano(), secure.Text(), drawn) }
    """)  # fmt: skip
    variables = {"CGO_ENABLED": uses_libc, "CC": "cc", "GOCACHE": str(tmp_path / "cache")}
    subprocess.run(
        ["go", "build", "main.go"], cwd=project.root, env=os.environ | variables, check=True
    )
    assert_repeats_in_a_replay_only(project, "./main; ./main", 6)


def test_without_pinned_entropy_nothing_repeats_but_the_clock(project):
    project.write("replay.toml", "[sandbox]\npin_entropy = false\n")
    script = "date +%s%N; od -An -N8 -tx8 /dev/urandom; echo $RANDOM$RANDOM$RANDOM"
    recorded, replayed = record_script(project, script).split(), replayed_output(project).split()
    assert [old == new for old, new in zip(recorded, replayed, strict=True)] == [True, False, False]


def test_a_signal_fails_only_the_calls_that_would_have_blocked(project):
    source = """
        import ctypes, errno, signal
        libc, buffer = ctypes.CDLL(None, use_errno=True), ctypes.create_string_buffer(256)
        def fails(result):
            return result < 0 and ctypes.get_errno() == errno.EINTR
        os.mkfifo("fifo")
        reader, _ = os.pipe()
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        failures = 0
        for _ in range(3000):
            file = libc.open(b"agent.py", 0)
            failures += fails(file) + fails(libc.access(b"agent.py", 0)) + fails(libc.write(1, b"", 0))
            failures += fails(libc.stat(b"agent.py", buffer))
            libc.close(file)
        blocked = fails(libc.read(reader, buffer, 1)), fails(libc.open(b"fifo", 0))
        signal.setitimer(signal.ITIMER_REAL, 0)
        os.unlink("fifo")
        print(failures, *blocked)
    """
    assert project.record_python(source).stdout == "0 True True\n"
    assert project.replay()["verdict"] == "identical"


def test_what_time_and_curl_measure_is_tolerated(project, server):
    server.routes["/slow"] = lambda _: time.sleep(0.2) or {"amount": 25}
    project.write("job.sh", "time python -c 'sum(range(3 * 10**6))'; curl $URL/slow")
    project.record_python("""
        import subprocess
        chat(subprocess.check_output(["bash", "job.sh"], stderr=subprocess.STDOUT).decode())
    """)
    reasons = {item["reason"] for item in project.replay()["tolerated"]}
    assert "the speeds and times in curl's progress meter" in reasons


def test_a_duration_with_no_label_is_tolerated_only_while_nothing_has_changed(project):
    project.write("job.py", """
        import time
        while time.process_time() < 0.05: pass
        print(f"ok  shop  {time.process_time():.7f}s")
    """)  # fmt: skip
    project.record_python("""
        import subprocess
        chat(subprocess.check_output(["python", "job.py"], text=True))
    """)
    assert ["a length of time" in item["reason"] for item in project.replay()["tolerated"]] == [
        True
    ]
    project.edit("job.py", "process_time():", "process_time() / 2:")
    assert project.diverges()[0]["path"] == "messages[1].content"


def test_an_installed_agents_random_token_binds_only_while_nothing_has_changed(project):
    project.write("replay.toml", "[sandbox]\npin_entropy = false\n")
    project.record("od", "-An", "-N8", "-tx8", "/dev/urandom")
    assert ["a random token" in item["reason"] for item in project.replay()["tolerated"]] == [True]
    project.write("notes.txt", "new")
    assert [found["cause"] for found in project.diverges()] == ["output changed"]


def test_a_changed_sort_is_not_taken_for_parallel_output(project):
    project.write("job.py", """
        import threading
        thread = threading.Thread(target=print, args=["working"])
        thread.start(), thread.join()
        for number in sorted(["9", "10", "100"], key=int): print("rank", number)
    """)  # fmt: skip
    project.record_python("""
        import subprocess
        chat(subprocess.check_output(["python", "job.py"], text=True))
    """)
    assert project.events("command")[0]["parallel"]
    project.edit("job.py", "key=int", "key=str")
    assert project.diverges()[0]["path"] == "messages[1].content"


def test_a_changed_number_of_whole_seconds_is_not_taken_for_a_measurement(project):
    project.write("job.sh", 'sleep 4; echo "Delivery took $((2 + 1)) seconds"')
    project.record_python("""
        import subprocess
        chat(subprocess.check_output(["bash", "job.sh"], text=True))
    """)
    project.edit("job.sh", "2 + 1", "2 * 1")
    assert project.diverges()[0]["path"] == "messages[1].content"


def test_changed_code_that_is_slower_sees_that_it_is(project):
    project.write("speed.py", """
        import time
        start = time.perf_counter()
        while time.process_time() < 0.1: pass
        print(time.perf_counter() - start)
    """)  # fmt: skip
    recorded = float(record_script(project, "python speed.py"))
    project.edit("speed.py", "0.1", str(2 * recorded + 0.7))
    assert float(replayed_output(project, "--code", "current")) > 2 * recorded
