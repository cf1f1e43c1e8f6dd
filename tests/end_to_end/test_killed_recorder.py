"""A recorder that is killed as it starts leaves nothing that fails `verify` or `erase`."""

import sys

from replay_runner.trace.store import Store

# Kills the recorder with SIGKILL just before it makes the named file of its trace.
KILLED_BEFORE = """import os, runpy, sys
name = sys.argv[1]
def kill(event, arguments):
    if event == "open" and "/traces/" in str(arguments[0]) and str(arguments[0]).endswith(name):
        os.kill(os.getpid(), 9)
if name == "the first entry":
    from replay_runner.trace import writer
    writer.append_whole = lambda *_: os.kill(os.getpid(), 9)
sys.addaudithook(kill)
del sys.argv[:2]
runpy.run_path(sys.argv[0], run_name="__main__")"""
MOMENTS = ("blobs.pack", "events.jsonl", "seal.json", "header.json", "the first entry")


def test_verify_and_erase_pass_wherever_the_recorder_was_killed(project):
    project.write("customers.txt", "ann@example.com")
    for number, moment in enumerate(MOMENTS):
        wrapper = sys.executable, "-c", KILLED_BEFORE, moment
        project.record("true", id=f"t{number}", wrapper=wrapper, status=-9)
    assert len(list(project.store.glob("traces/*"))) == len(MOMENTS)
    assert list(project.store.glob("traces/t4/files/*"))
    assert "no traces" in project.cli("verify").stdout

    (project.root / "customers.txt").unlink()
    project.record("true", id="t3")
    project.cli("erase", "ann@example.com", "--reason", "asked")
    assert [path.name for path in project.store.glob("traces/*")] == ["t3"]
    assert all(path.stat().st_nlink > 1 for path in project.store.glob("files/*"))
    assert "t3: intact;" in project.cli("verify").stdout


def test_a_starting_recorder_is_spared_and_an_emptied_trace_still_fails(project):
    project.record("true")
    starting = Store(project.store).create("starting")
    project.cli("verify")
    project.cli("erase", "ann@example.com", "--reason", "asked")
    assert starting.folder.exists()

    (project.store / "traces/run/events.jsonl").write_bytes(b"")
    assert "run" in project.cli("verify", status=1).stdout
