import contextlib
import json
import os
import shlex
import signal
import subprocess
from collections import Counter

from tests.support.project import BIN
from tests.support.sweeps import multiply, statuses, sweep, wait_until

_LOOPBACK = "--host", "127.0.0.1", "--no-dashboard"


@contextlib.contextmanager
def started(project, *command):
    """The project and its store are hidden from it."""
    hidden = (
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--tmpfs",
        project.root,
        "--chdir",
        project.root.parent,
    )
    process = subprocess.Popen(
        [*hidden, BIN / "dask", *command], env=project.env, start_new_session=True,
        stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
    )  # fmt: skip
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_every_trace_is_reported_once_though_a_worker_dies(project, backend):
    project.write(".env", "SHOP_TOKEN=tok_9f8e7d6c5b4a39281706")
    project.record_python("chat('Hello'); print(open('.env').read())")
    note = project.write("../home/note.txt", "ten")
    project.write("other.py", "import os\nprint(open(os.path.expanduser('~/note.txt')).read())")
    project.record("python", "other.py", id="other")
    multiply(project, "run", 15)
    note.write_text("eleven")

    temporary = project.root.parent / "tmp"
    temporary.mkdir()
    project.env["TMPDIR"] = str(temporary)
    listing = project.root.parent / "scheduler.json"
    with contextlib.ExitStack() as stack:
        flags = "--port", "0", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", listing
        stack.enter_context(started(project, "scheduler", *_LOOPBACK, *flags))
        wait_until(lambda: listing.exists() and listing.read_text().endswith("}"))
        address = json.loads(listing.read_text())["address"]
        worker = "worker", address, *_LOOPBACK, "--nthreads", "1", "--no-nanny"
        doomed = stack.enter_context(started(project, *worker))
        with project.start(
            "sweep", "--json", "--backend", backend, "--scheduler", address
        ) as process:
            lines = [process.stderr.readline() for _ in range(4)]
            assert "[3/17]" in lines[-1]
            assert list(temporary.glob("replay-store-*"))
            os.killpg(doomed.pid, signal.SIGKILL)
            stack.enter_context(started(project, *worker))
            said, report = "".join(lines) + process.stderr.read(), json.loads(process.stdout.read())

    wait_until(lambda: not list(temporary.glob("replay-store-*")))
    assert Counter(statuses(report).values()) == {"reproduced": 16, "diverged": 1}
    assert len(report["results"]) == said.count("/17]") == 17
    assert sum(result["forked"] for result in report["results"]) == 15
    project.cli(*shlex.split(report["groups"][0]["accept"])[1:])


def test_a_scheduler_that_is_not_there_is_named(project):
    project.record("true")
    error = sweep(project, "--scheduler", "nonsense://127.0.0.1:1", status=3)["error"]
    assert "no Dask scheduler answers at nonsense://127.0.0.1:1" in error
