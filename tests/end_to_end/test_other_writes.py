"""Writes that the final content of the agent's ordinary files does not show."""

import os
import tempfile
from pathlib import Path

import pytest

from tests.support.edits import causes_after, passes_after


@pytest.fixture
def shared_memory(project):
    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="replay-test-") as folder:
        project.env["SHARED"] = folder
        yield Path(folder)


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
