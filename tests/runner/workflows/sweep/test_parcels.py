import subprocess
import sys

import pytest

from replay_runner.base.errors import MachineError
from replay_runner.trace.store import Store
from replay_runner.workflows.sweep.remote_tasks import unpack
from tests.support.stored import write_trace

KILLED = """
import os, pathlib, sys
from replay_runner.workflows.sweep.remote_tasks import unpack
from replay_runner.trace.store import Store

Store.adopt = lambda *_: os.kill(os.getpid(), 9)
unpack(Store(pathlib.Path(sys.argv[1])), "arrived", {"blobs.pack": b"recorded data"})
"""


def test_gc_removes_what_a_killed_sweep_was_unpacking(project):
    write_trace(Store(project.store))

    def copies():
        files = (path for path in project.store.rglob("*") if path.is_file())
        return [path for path in files if path.read_bytes() == b"recorded data"]

    subprocess.run([sys.executable, "-c", KILLED, project.store])
    assert len(copies()) == 1
    project.write("replay.toml", "[retention]\nreplay_days = 30")
    project.cli("gc")
    assert not copies()


@pytest.mark.parametrize(("trace_id", "name"), [("../up", "a"), ("a/b", "a"), ("a", "../../up")])
def test_a_worker_cannot_write_outside_its_trace(tmp_path, trace_id, name):
    with pytest.raises(MachineError, match="file name"):
        unpack(Store(tmp_path / "store"), trace_id, {name: b""})
    assert not list(tmp_path.iterdir())
