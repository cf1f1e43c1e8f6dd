"""Writes that the final content of the agent's ordinary files does not show."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from replay_runner.trace.store import Store
from tests.support.edits import causes_after, passes_after


@pytest.fixture
def shared_memory(project):
    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="replay-test-") as folder:
        project.env["SHARED"] = folder
        yield Path(folder)


def with_descriptors(redirections):
    return "sh", "-c", f'exec "$@" {redirections}', "sh"


@pytest.mark.quick
def test_files_in_shared_memory_are_given_back_and_compared(project, backend, shared_memory):
    (shared_memory / "total").write_text("5\n")
    project.record_python("""
        import multiprocessing
        from multiprocessing.shared_memory import SharedMemory
        with multiprocessing.Lock(), open(os.environ["SHARED"] + "/total", "a") as total:
            total.write("10")
        block = SharedMemory(create=True, size=8)
        block.close(), block.unlink()
    """)
    changed = f"files.{shared_memory}/total"
    assert causes_after(project, '"10"', '"9999"') == [("file changed", changed)]
    new = causes_after(project, "block = ", "open('/dev/shm/replay-test-new', 'w')\nblock = ")
    assert new == [("file created", "files./dev/shm/replay-test-new")]
    assert passes_after(project, "block", "memory")["divergences"] == []
    assert (shared_memory / "total").read_text() == "5\n10"
    assert not os.path.exists("/dev/shm/replay-test-new")


@pytest.mark.quick
def test_the_time_that_is_set_on_a_file_counts(project):
    project.write("old.txt", "old"), project.write("ready", "")
    project.record_python("""
        import pathlib, shutil, time
        open("new.tmp", "w").close()
        os.utime("new.tmp", (0, 1_000_000))
        os.rename("new.tmp", "new.txt")
        os.utime("old.txt", (0, 2_000_000))
        pathlib.Path("ready").touch()
        pathlib.Path("lease").touch()
        os.utime("lease", (0, time.time() + 3600))
        shutil.copy2("web.py", "copy.txt"), shutil.copy2("ready", "copy of ready")
    """)
    for old, new, name in (
        ("1_000_000", "1_000_001", '["new.txt"]'),
        ("2_000_000", "3_000_000", '["old.txt"]'),
        ('os.utime("old.txt", (0, 2_000_000))', "", '["old.txt"]'),
        ("3600", "7200", ".lease"),
        ('copy2("web.py"', 'copy("web.py"', '["copy.txt"]'),
    ):
        assert causes_after(project, old, new) == [("file's time changed", f"files{name}.modified")]
    untouched = causes_after(project, 'pathlib.Path("ready").touch()', "")
    assert ("file's time changed", "files.ready.modified") in untouched
    os.utime(project.root / "web.py", (5, 5))  # as in another clone
    passes_after(project, 'pathlib.Path("lease").touch()', 'open("lease", "w").close()')


@pytest.mark.quick
def test_what_is_written_to_an_inherited_descriptor_counts(project, backend, tmp_path):
    project.env["STATUS"] = str(status := tmp_path / "status")
    project.record_python(
        """
        import subprocess
        os.write(3, b"paid 10\\n")
        os.writev(os.dup(4), [b"sent ", b"20\\n"])
        subprocess.run("cat >&4", shell=True, pass_fds=[4], input=b"kept 30\\n")
        with open("/dev/fd/3", "a") as again:
            again.write("left 40\\n")
        os.write(5, b"to nobody"), open(os.devnull, "w").write("nor this")
        """,
        wrapper=with_descriptors('3>> "$STATUS" 4>&3 5> /dev/null'),
    )
    for number in "10", "20", "30", "40":
        assert causes_after(project, number, "9999") == [("file changed", "files./dev/fd/3")]
    assert passes_after(project, "nobody", "no one")["verdict"] == "identical"
    assert status.read_text() == "paid 10\nsent 20\nkept 30\nleft 40\n"


def test_an_inherited_file_that_is_also_opened_by_name_is_no_false_alarm(project, tmp_path):
    project.env["STATUS"] = str(tmp_path / "status")
    project.record_python(
        "open(os.environ['STATUS'], 'a').write('by name')  # once",
        wrapper=with_descriptors('9>> "$STATUS"'),
    )
    assert passes_after(project, "once", "only")["verdict"] == "identical"
    new = causes_after(project, "  #", "; os.write(9, b'new')  #")
    assert new == [("file created", "files./dev/fd/9")]


@pytest.mark.quick
def test_the_agents_own_writes_to_a_toolchains_cache_count(project):
    project.write(
        "pip.py", "import os\nopen(os.environ['HOME'] + '/.cache/pip/index', 'w').write('30')"
    )
    project.write("prices.py", "TEA = 3")
    project.record_python("""
        import prices, subprocess, sys
        os.makedirs(cache := os.path.expanduser("~/.cache/pip"))
        open(cache + "/price", "w").write("10")
        open("__pycache__/price", "w").write("20")
        subprocess.run([sys.executable, "-m", "pip"], check=True)
    """)
    [(cause, path)] = causes_after(project, '"10"', '"9999"')
    assert cause == "file changed" and path.endswith('/.cache/pip/price"]')
    assert causes_after(project, '"20"', '"99"') == [("file changed", "files.__pycache__/price")]
    project.edit("pip.py", "30", "31")
    project.edit("prices.py", "TEA", "COFFEE")
    assert project.replay("--code", "current")["verdict"] == "identical"


@pytest.mark.quick
def test_a_file_that_is_made_and_removed_counts_unless_its_name_is_made_up(project):
    project.record_python("""
        import sqlite3, tempfile
        def locked(name):
            os.close(os.open(name, os.O_CREAT | os.O_EXCL))
            os.remove(name)
        locked("refunds.lock"), locked("order-7.lock"), locked(f"worker-{os.getpid()}.lock")
        os.mkdir("busy"), os.rmdir("busy")
        with tempfile.TemporaryDirectory() as folder:
            locked(folder + "/draft")
        with sqlite3.connect("shop.db") as database:
            database.execute("CREATE TABLE journal (a)")
        open("out.txt", "w").write("done")
    """)
    gone = "file not made and removed"
    assert causes_after(project, 'locked("refunds.lock"), ', "") == [
        (gone, 'files["refunds.lock"]')
    ]
    assert causes_after(project, 'os.mkdir("busy"), os.rmdir("busy")', "") == [(gone, "files.busy")]
    assert causes_after(project, "order-7", "order-8") == [
        (gone, 'files["order-7.lock"]'),
        ("file made and removed", 'files["order-8.lock"]'),
    ]
    passes_after(project, "with tempfile", "tempfile.NamedTemporaryFile().close()\nwith tempfile")
    atomic = 'open("out.new", "w").write("done"), os.rename("out.new", "out.txt")'
    passes_after(project, 'open("out.txt", "w").write("done")', atomic)


def test_every_way_of_writing_to_an_inherited_file_counts(project, tmp_path):
    project.env["STATUS"] = str(status := tmp_path / "status")
    project.write("a.txt", "sent 30\n"), project.write("b.txt", "sent 31\n")
    project.write("c.txt", "kept 60\n"), project.write("d.txt", "kept 61\n")
    project.record_python(
        """
        import subprocess
        os.write(os.dup2(3, 77), b"paid 10\\n")
        os.sendfile(3, os.open("a.txt", os.O_RDONLY), None, 999)
        subprocess.run(["cat"], stdin=open("c.txt"), stdout=3, check=True)
        os.pwrite(3, b"left 20\\n", 24)
        os.pwritev(77, [b"owed ", b"50\\n"], 32)
        """,
        wrapper=with_descriptors('3> "$STATUS"'),
    )
    edits = (
        ("10", "9"),
        ("a.txt", "b.txt"),
        ("c.txt", "d.txt"),
        ("20", "9"),
        ("24", "0"),
        ("50", "9"),
    )
    for old, new in edits:
        assert set(causes_after(project, old, new)) == {("file changed", "files./dev/fd/3")}
    assert passes_after(project, "77", "88")["verdict"] == "identical"
    assert status.read_text() == "paid 10\nsent 30\nkept 60\nleft 20\nowed 50\n"


def test_every_way_of_sending_on_an_inherited_socket_counts(project):
    project.write("big.txt", "".join(f"line {number}\n" for number in range(100_000)))
    project.write(
        "parent.py",
        "import os, socket, subprocess, sys\n"
        "theirs, ours = socket.socketpair()\n"
        "child = subprocess.Popen(sys.argv[1:], pass_fds=[theirs.fileno()])\n"
        "theirs.close()\n"
        "open(os.environ['GOT'], 'wb').write(ours.makefile('rb').read())\n"
        "sys.exit(child.wait())",
    )
    project.env["GOT"] = str(got := project.root.parent / "got")
    project.record_python(
        """
        import socket
        parent = socket.socket(fileno=3)
        parent.sendmsg([b"paid ", b"10\\n"])
        parent.sendmsg([b"owed 20\\n"], [], socket.MSG_NOSIGNAL)
        parent.send(b"left 30\\n")
        parent.settimeout(60)
        parent.sendfile(open("big.txt", "rb"), 7)
        """,
        wrapper=(sys.executable, "parent.py"),
    )
    for number in "10", "20", "30", "7":
        assert set(causes_after(project, number, "14")) == {("file changed", "files./dev/fd/3")}
    assert passes_after(project, "parent", "caller")["verdict"] == "identical"
    assert got.read_text().startswith("paid 10\nowed 20\nleft 30\nline 1\n")


def test_the_content_of_a_removed_file_counts_where_others_could_find_it(project):
    project.record_python("""
        import replay_hooks, tempfile, time, uuid
        @replay_hooks.tool
        def upload(path):
            return "sent"
        for amount in (10, 20):
            with open("order.json", "w") as order:
                json.dump({"amount": amount, "id": str(uuid.uuid4()), "at": time.time()}, order)
            os.remove("order.json")
        open("agent.pid", "w").write(f"{os.getpid()}\\n"), os.remove("agent.pid")
        with tempfile.NamedTemporaryFile("w") as report:
            print("total 30", file=report, flush=True)
            upload(report.name)
        with tempfile.TemporaryDirectory() as folder:
            open(folder + "/sum.txt", "w").write("sum 40")
            upload(folder + "/sum.txt")
        with tempfile.NamedTemporaryFile("w") as scratch:
            print("draft 50", file=scratch, flush=True)
    """)
    for number in "10", "20", "30", "40":
        assert [c for c, _ in causes_after(project, number, "9999")] == ["removed file changed"]
    project.edit(
        "agent.py", "import replay_hooks", "__import__('uuid').uuid4()\nimport replay_hooks"
    )
    passes_after(project, "draft 50", "draft 51")


def test_a_removed_files_secret_is_not_stored(project):
    project.record_python("""
        open("login.ini", "w").write("password = " + "qT7vZ2xK9mWp4"[::-1] + "\\n")
        os.remove("login.ini")
    """)
    facts = Store(project.store).open("run").facts("removed content")
    assert [b"password = REPLAY_SECRET_" in fact.body.read() for fact in facts] == [True]
    assert passes_after(project, '"w"', '"x"')["verdict"] == "identical"


def test_a_saved_baseline_keeps_the_evidence_of_removed_files_and_of_workers(project):
    steps = "worker.start(), worker.join()", "call('/orders', method='DELETE')"
    project.record_python(f"""
        import threading
        open("order.txt", "w").write("pay\\n10\\n"), os.remove("order.txt")
        worker = threading.Thread(target=open, args=["backup.csv", "w"])
        {", ".join(steps)}
    """)
    project.cli("save", "run")
    shutil.rmtree(project.store / "traces")
    assert causes_after(project, "10", "99") == [("removed file changed", 'files["order.txt"]')]
    swapped = causes_after(project, ", ".join(steps), ", ".join(steps[::-1]))
    assert swapped == [("a write began too early", "order")]


def test_seeks_and_cuts_of_an_inherited_file_count(project, tmp_path):
    project.env["STATUS"] = str(status := tmp_path / "status")
    project.record_python(
        """
        os.write(3, b"paid nothing yet")
        os.lseek(3, 5, os.SEEK_SET), os.write(3, b"ten")
        os.lseek(3, -2, os.SEEK_END), os.write(3, b"!")
        os.ftruncate(3, 8)
        """,
        wrapper=with_descriptors('3> "$STATUS"'),
    )
    for old, new in ("3, 5", "3, 0"), ("-2", "-9"), ("3, 8", "3, 0"):
        assert set(causes_after(project, old, new)) == {("file changed", "files./dev/fd/3")}
    buffered = 'open(3, "ab", 0, closefd=False).write(b"paid'
    assert passes_after(project, 'os.write(3, b"paid', buffered)["verdict"] == "identical"
    assert status.read_text() == "paid ten"


@pytest.mark.parametrize(
    "writing",
    [
        "import mmap; os.ftruncate(3, 7); mmap.mmap(3, 7)[:] = b'paid 10'",
        "out, into = os.pipe(); os.write(into, b'paid 10'); os.splice(out, 3, 7)",
    ],
    ids=["mmap", "splice"],
)
def test_a_write_that_cannot_be_seen_passes_only_with_unchanged_code(project, tmp_path, writing):
    project.env["STATUS"] = str(status := tmp_path / "status")
    project.record_python(writing, wrapper=with_descriptors('3<> "$STATUS"'))
    assert project.replay()["verdict"] == "equivalent"
    assert causes_after(project, "10", "99") == [("write that cannot be compared", "unseen")]
    assert status.read_text() == "paid 10"


def test_a_removed_file_counts_also_if_it_is_binary_or_large(project):
    project.record_python("""
        import zipfile
        open("order.bin", "wb").write(b"\\0\\xff pay 10"), os.remove("order.bin")
        open("orders.csv", "w").write("a,b\\n" * 999_999 + "pay,20"), os.remove("orders.csv")
        with zipfile.ZipFile("order.zip", "w") as archive:
            archive.writestr("order", "pay 30")
        os.remove("order.zip")
    """)
    for number in "10", "20", "30":
        assert [c for c, _ in causes_after(project, number, "77")] == ["removed file changed"]
    passes_after(project, "archive", "bundle")


def test_a_content_counts_if_a_file_held_it_during_a_request_or_a_command(project):
    project.write("old.txt", "old")
    project.record_python("""
        import subprocess, time, uuid
        def save(state):
            with open("state.json", "w") as file:
                json.dump({"state": state, "id": str(uuid.uuid4()), "at": time.time()}, file)
        def replace(text):
            open("next.txt", "w").write(text), os.replace("next.txt", "plan.txt")
        save("draft"), save("pay 10"), replace("pay 20"), open("old.txt", "w").write("pay 30")
        open("row.txt", "w").write("pay 40")
        call("/orders")
        save("pay 50"), replace("done"), os.remove("old.txt"), open("row.txt", "r+").write("all done")
        subprocess.run(["true"])
        save("done")
    """)
    for number in "10", "20", "30", "40", "50":
        cause = (
            "overwritten file changed"
            if number == "50"
            else "file held something else during a request"
        )
        assert [c for c, _ in causes_after(project, number, "77")] == [cause]
    assert [c for c, _ in causes_after(project, 'save("pay 50"), ', "")] == [
        "overwritten file changed"
    ]
    passes_after(project, "draft", "sketch")


def test_a_file_that_a_timer_overwrites_is_no_false_alarm(project):
    project.record_python("""
        import threading, time
        def beat():
            while not ended.wait(0.01):
                open("alive.txt", "w").write(f"alive at {time.strftime('%Y-%m-%dT%H:%M:%S')}")
        ended, heart = threading.Event(), threading.Thread(target=beat)
        heart.start()
        for _ in range(5):
            call("/orders"), time.sleep(0.3)
        ended.set(), heart.join(), open("alive.txt", "w").write("ended")
    """)
    passes_after(project, "heart", "pulse")


def test_a_large_file_that_is_edited_in_place_is_not_read_each_time(project):
    project.record_python("""
        for number in range(3):
            with open("large.bin", "r+b" if number else "wb") as large:
                large.write(bytes([number]) * (2 << 20))
            call("/orders")
    """)
    assert Store(project.store).open("run").facts("overwritten content") == []


def test_shelves_pickles_and_modes_count_during_a_request_and_a_locks_holder_does_not(project):
    project.record_python("""
        import pickle, shelve, time
        with shelve.open("jobs") as jobs:
            jobs["refund"] = "pay 10"
        with open("job.pkl", "wb") as file:
            pickle.dump({"pay": 20, "at": time.time()}, file)
        os.chmod("job.pkl", 0o600)
        open("job.lock", "w").write(os.readlink("/proc/self/ns/pid"))
        call("/orders")
        os.remove("job.pkl"), os.remove("job.lock")
        with shelve.open("jobs") as jobs:
            jobs["refund"] = "done"
    """)
    for old, new, cause in (
        ("pay 10", "pay 99", "file held something else during a request"),
        ("20", "99", "removed file changed"),
        ("0o600", "0o666", "file had another mode for a while"),
    ):
        assert [found for found, _ in causes_after(project, old, new)] == [cause]
    passes_after(project, "as file:", "as file:  # the job")


def test_a_log_that_is_written_anew_may_be_longer_in_one_run(project):
    project.record_python("""
        for digits in 2, 3:
            open("test.log", "w").write(f"1 passed in {19 / 70:.{digits}f}s\\n")
            __import__("time").sleep(0.3), call("/built", method="DELETE")
        open("token.txt", "w").write("{}"), open("state.json", "w").write("{}")
    """)
    passes_after(project, "2, 3", "3, 3")


@pytest.mark.parametrize(
    "start", ["main()", "import threading; threading.Thread(target=main).start()"]
)
def test_a_file_must_hold_the_same_during_each_request_of_its_writer(project, start):
    project.record_python(f"""
        def save(state):
            open("state.txt", "w").write(state)
        def main():
            for _ in range(2):
                save("idle"), save("paying"), call("/pay", method="DELETE"), save("paid")
                open("pay.lock", "w").close(), call("/book", method="DELETE"), os.remove("pay.lock")
            save("done")
        {start}
    """)
    cause = "file held something else during a request"
    for first, second, path in (
        ('save("paying")', 'call("/pay", method="DELETE")', 'files["state.txt"]'),
        ('call("/pay", method="DELETE")', 'save("paid")', 'files["state.txt"]'),
        ('open("pay.lock", "w").close()', 'call("/book", method="DELETE")', 'files["pay.lock"]'),
        ('call("/book", method="DELETE")', 'os.remove("pay.lock")', 'files["pay.lock"]'),
    ):
        swapped = causes_after(project, f"{first}, {second}", f"{second}, {first}")
        assert (cause, path) in swapped
    passes_after(project, 'save("idle"), ', "")


@pytest.mark.parametrize("indent", [None, 1])
def test_a_change_at_the_end_of_one_version_of_a_long_history_is_found(project, indent):
    project.record_python(f"""
        import time
        history = []
        for number in range(6):
            history.append({{"at": time.time(), "text": "word, " * 500, "state": "done"}})
            last = {{"state": "paying" if number == 4 else "asking"}}
            open("history.json", "w").write(json.dumps([*history, last], indent={indent}))
            call("/orders")
    """)
    assert causes_after(project, "paying", "failing") == [
        ("file held something else during a request", 'files["history.json"][5].state')
    ]
    passes_after(project, "number", "turn")
