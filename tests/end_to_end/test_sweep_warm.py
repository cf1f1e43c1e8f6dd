"""A warm replay must give the verdict that a cold one gives."""

import pytest

from replay_runner.trace.store import Store
from tests.support.project import apart
from tests.support.sweeps import copy_trace, multiply, sweep


def with_library(project, source, **more_modules):
    for name, text in {"__init__": source, **more_modules}.items():
        project.write(f"../libraries/library/{name}.py", text)
    project.env["PYTHONPATH"] = str(project.root.parent / "libraries")


def warm_sweep(project, status=0):
    return sweep(project, "--retries", 0, status=status)


def assert_all_forked(report, verdict="identical"):
    assert not report["notes"]
    assert {result["verdict"] for result in report["results"]} == {verdict}
    assert [result["forked"] for result in report["results"]].count(False) == 1  # the cold sample


LITTERS = """
import ctypes, glob, os, socket, subprocess, sys, library

def look(folder):
    return sorted((p, os.lstat(p).st_mode) for p in glob.glob(f"{folder}/**/*litter*", recursive=True))

print([look(folder) for folder in (".", "/tmp", "/var/tmp", "/dev/shm", os.environ["HOME"])])
print(open("kept.txt").read(), os.stat("kept.txt").st_mtime, os.stat("folder").st_mode, os.listdir("folder"))
print(library.state, os.environ.get("LITTER"), os.getcwd(), os.umask(0o777), sys.stdin.read())
print("sleep\\n" in [open(path).read() for path in glob.glob("/proc/[0-9]*/comm")])
print(open(f"/proc/{os.getppid()}/comm").read())
print(sorted(os.listdir("/proc/self/fd")), sys.argv, sys.path[0], __name__)
os.umask(0o022)
for folder in (".", "/tmp", "/var/tmp", "/dev/shm", os.environ["HOME"]):
    os.makedirs(f"{folder}/litter/deep")
    os.chmod(f"{folder}/litter", 0o500)
times = os.stat("kept.txt")
open("kept.txt", "w").write("dirty")
os.utime("kept.txt", ns=(times.st_atime_ns, times.st_mtime_ns))
os.rename("folder/file", "folder/moved")
os.chmod("folder", 0o700)
library.state.append("litter")
os.environ["LITTER"] = "1"
server = socket.create_server(("127.0.0.1", 7000))
subprocess.Popen(["sleep", "600"], pass_fds=[server.fileno()], start_new_session=True)
unflushed = open("unflushed.txt", "w")
unflushed.write("written as the interpreter exits")
"""


@pytest.mark.quick
def test_nothing_leaks_from_one_trace_to_the_next(project, backend):
    with_library(project, "state = []")
    project.write("kept.txt", "clean")
    project.write("folder/file", "")
    project.write("agent.py", LITTERS)
    project.record("python", "agent.py", stdin="typed", wrapper=apart(project.root.parent))
    (project.root / "folder").chmod(0o755)
    multiply(project, "run", 3)
    assert_all_forked(warm_sweep(project))


@pytest.mark.parametrize(
    "deed",
    [
        "print(ctypes.CDLL(None).shmget(7, 64, 0o3600) >= 0)",
        "print(os.stat('/var/tmp').st_mode & 0o010); os.chmod('/var/tmp', 0o700)",
        "os.path.exists('/.sandbox/run/template') and ctypes.CDLL(None).kill(2, 9)",
    ],
    ids=["shared memory", "a scratch folder's mode", "killing the template"],
)
def test_a_sandbox_that_cannot_be_reset_is_replaced(project, deed):
    project.write("agent.py", f"import ctypes, os\n{deed}")
    project.record("python", "agent.py", wrapper=apart(project.root.parent))
    multiply(project, "run", 2)
    report = warm_sweep(project)
    assert report["counts"] == {"reproduced": 3} and not report["notes"]


DRAWS = """
import datetime, os, random, secrets, sys, threading, time, uuid
import library

print(uuid.uuid4(), random.random(), secrets.token_hex(), datetime.date.today(), os.environ["ORDER"])
library.use()
thread = threading.Thread(target=lambda: print(uuid.uuid4(), os.urandom(5).hex()))
thread.start()
thread.join()
time.sleep(0.01)
print(uuid.uuid4(), sys.argv[1:], "library.late" in sys.modules)
raise SystemExit(int(sys.argv[1]))
"""


def test_each_fork_has_its_own_entropy_arguments_and_variables(project, backend):
    with_library(
        project,
        "import os, random\nos.urandom(16), random.random()\ndef use(): import library.late",
        late="import os\nos.urandom(16)",
    )
    project.write("agent.py", DRAWS)
    for number in range(4):
        project.env["ORDER"] = f"order {number}"
        project.record("python", "agent.py", number, id=f"t{number}", status=number)
    del project.env["ORDER"]
    assert_all_forked(
        warm_sweep(project), "equivalent"
    )  # each names the variable that it was given


def test_a_module_and_a_console_script_are_forked_too(project):
    with_library(project, "import os\nPID = os.getpid()")
    project.write("app/__init__.py", "from . import tools")
    project.write("app/tools.py", "import logging, library\nlog = logging.getLogger()")
    # In a sandbox, a process of its own has the id 2. A fork passes only if the library was loaded before it.
    check = "import app.tools, os, sys\nme = os.getpid()\n"
    check += "print(os.getppid() != 1 or me == 2 or app.tools.library.PID < me, sys.argv)"
    project.write("app/__main__.py", check)
    project.write("script", f"#!/usr/bin/env python3\n{check}").chmod(0o755)
    project.record("python", "-u", "-m", "app", "one", id="module")
    project.record("./script", "two", id="script")
    for name in ("module", "script"):
        multiply(project, name, 2)
    report = warm_sweep(project)
    assert not report["notes"] and sum(result["forked"] for result in report["results"]) == 4


def test_a_variable_that_a_library_reads_at_import_cannot_change_a_verdict(project):
    with_library(project, "import os\nREGION = os.environ.get('REGION')")
    project.write("agent.py", "import library\nprint(library.REGION)")
    for region in ("east", "west"):
        project.env["REGION"] = region
        project.record("python", "agent.py", id=region)
        multiply(project, region, 1)
    del project.env["REGION"]
    assert_all_forked(warm_sweep(project), "equivalent")

    # Warm, the library would miss this and every trace would pass.
    project.write(
        "agent.py",
        "import os\nos.environ['REGION'] = 'north'\nimport library\nprint(library.REGION)",
    )
    report = warm_sweep(project, status=1)
    assert report["counts"] == {"diverged": 4} and not report["notes"]


def test_a_library_that_reads_the_clock_at_import_goes_cold(project):
    with_library(project, "import time\nSTARTED = time.time()")
    project.write(
        "agent.py", "import time, library\nprint(0 <= time.time() - library.STARTED < 3600)"
    )
    project.record("python", "agent.py")
    store = Store(project.store)
    for days in (1, 2):
        start = store.open("run").run.clock_start + days * 86400
        copy_trace(store, store.open("run"), f"run-{days}", clock_start=start)
    report = warm_sweep(project)
    assert report["counts"] == {"reproduced": 3}
    assert "was replayed cold" in report["notes"][0]
    assert not any(result["warm"] for result in report["results"])


def test_a_pass_that_only_a_fork_gives_is_caught_by_the_sample(project):
    project.write("agent.py", "print(True)")
    project.record("python", "agent.py")
    multiply(project, "run", 2)
    project.write("agent.py", "import os\nprint(os.getpid() != 2)")
    assert warm_sweep(project, status=1)["counts"] == {"diverged": 3}


def test_a_trace_that_is_flaky_only_warm_is_cleared_by_three_cold_passes(project):
    """Forks share the library's counter, so only the second of them diverges."""
    with_library(project, "import mmap\nruns = mmap.mmap(-1, 1)")
    project.write("agent.py", "from library import runs\nruns[0] += 1\nprint(runs[0] == 2)")
    project.record("python", "agent.py")
    multiply(project, "run", 2)
    report = sweep(project)
    assert report["counts"] == {"reproduced": 3} and "replayed cold" in report["notes"][0]
    assert sorted(result["attempts"] for result in report["results"]) == [2, 2, 5]


@pytest.mark.parametrize(
    ("library", "obstacle"),
    [
        ("print('banner')", "prints"),
        (
            "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()",
            "thread",
        ),
        ("import web\nweb.call('/prices')", "connects"),
        ("open('made.txt', 'w').close()", "writes made.txt"),
        ("import random\nrandom.seed(1)", "seeds `random`"),
    ],
    ids=lambda value: value[:12],
)
def test_a_library_that_acts_at_import_is_not_forked(project, library, obstacle):
    with_library(project, library)
    project.add_agent("web.py")
    project.write("agent.py", "import library\nprint('done')")
    project.record("python", "agent.py")
    multiply(project, "run", 2)
    report = warm_sweep(project)
    (note,) = report["notes"]
    assert obstacle in note and not any(result["forked"] for result in report["results"])


def test_a_shell_agent_keeps_the_sandbox_and_starts_afresh(project):
    project.write("agent.sh", 'ls ~/litter; touch ~/litter; curl -s "$URL/ask"')
    project.record("sh", "agent.sh")
    multiply(project, "run", 3)
    report = warm_sweep(project)
    assert report["counts"] == {"reproduced": 4} and any(r["warm"] for r in report["results"])


@pytest.mark.parametrize(
    "setting",
    [
        "os.environ.setdefault('REGION', 'north')",
        "class Settings:\n    def __init__(self): os.environ['REGION'] = 'north'\nS = Settings()",
    ],
    ids=["a default that the library sets too", "in a constructor"],
)
def test_a_variable_set_before_an_import_reaches_the_library_in_every_fork(project, setting):
    with_library(project, "import os\nREGION = os.environ.setdefault('REGION', 'east')")
    project.write("agent.py", "import os\nimport library\nprint(library.REGION)")
    project.record("python", "agent.py")
    multiply(project, "run", 2)
    project.edit("agent.py", "import library", f"{setting}\nimport library")
    report = warm_sweep(project, status=1)
    assert report["counts"] == {"diverged": 3} and not report["notes"]  # not left to the sample


def test_a_variable_that_a_library_overwrites_is_overwritten_in_every_fork(project):
    with_library(project, "import os\nos.environ['MODE'] = 'a'")
    project.write("agent.py", "import os, library\nprint(os.environ['MODE'])")
    for mode in "ab":
        project.env["MODE"] = mode
        project.record("python", "agent.py", id=mode)
        multiply(project, mode, 1)
    assert_all_forked(warm_sweep(project))


def test_the_agents_own_modules_run_anew_whatever_its_folder_is_called(project):
    project.write("my-packages/agent.py", "import tools")
    project.write("my-packages/tools.py", "import uuid\nprint(uuid.uuid4())")
    project.record("python", "my-packages/agent.py")
    multiply(project, "run", 2)
    assert_all_forked(warm_sweep(project))
