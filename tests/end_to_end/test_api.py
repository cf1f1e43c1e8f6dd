"""The Python API, against the command line that it mirrors."""

import asyncio
import json
import os
import pkgutil
import subprocess
import sys
from unittest import mock

import pytest

import replay_runner
from replay_runner import ReplayError, diff, open_trace, record, run


@pytest.fixture
def here(project, monkeypatch):
    monkeypatch.chdir(project.root)
    with mock.patch.dict(os.environ, project.env, clear=True):
        yield project


@pytest.mark.quick
def test_record_run_and_diff(here, server):
    here.add_agent("web.py")
    here.write("agent.py", 'from web import *\nchat("hi")\nprint(os.read(0, 9))\nexit(4)')
    trace = record(["python", here.root / "agent.py"], id="first", tags=["a"], backend="local")
    assert (trace.id, trace.complete, trace.exit_status, trace.stdout) == (
        "first",
        True,
        4,
        "b''\n",
    )
    assert open_trace("last").to_dict() == here.show("first")
    assert trace.to_dict(step=1) == here.show("first", step=1)
    with pytest.raises(ReplayError, match="has no step 99"):
        trace.to_dict(step=99)

    async def in_a_notebook():
        return run(trace, backend="local")

    same = asyncio.run(in_a_notebook())
    assert same and same.verdict == "identical" and same.divergences == ()

    here.edit("agent.py", '"hi"', '"bye"')
    report = run("fir", code="current", backend="local")
    assert not report and not report.reproduced and len(server.requests) == 1
    (first,) = report.divergences
    assert (first.step, first.kind, first.recorded, first.replayed) == (1, "changed", "hi", "bye")
    pair = "diff", "first", report.replay_id
    assert diff(trace, report.replay_id).to_dict() == report.to_dict()
    assert report.to_dict() == json.loads(here.cli(*pair, "--json", status=1).stdout)
    assert f"{report}\n" == here.cli(*pair, status=1).stdout


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: record("python agent.py"), "list of strings"),
        (lambda: record(iter(["true"])), "list of strings"),
        (lambda: record(["true"], tags="nightly"), "list of strings"),
        (lambda: record(["true"], meta={"n": 1}), "takes strings"),
        (lambda: record(["true"], backend="podman"), "auto, docker, local"),
        (lambda: record(), "no command"),
        (lambda: run("x", code="curent"), "recorded, current"),
        (lambda: run(7), "a Trace or a trace's id"),
        (lambda: open_trace("x"), "no traces"),
    ],
)
def test_bad_input_says_what_is_wanted(here, call, message):
    with pytest.raises(ReplayError, match=message):
        call()


def test_importing_the_package_loads_nothing():
    script = "import sys, replay_runner; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in loaded if name.startswith(("replay_", "pydantic"))] == [
        "replay_runner"
    ]


def test_no_module_hides_a_public_name():
    modules = {module.name for module in pkgutil.iter_modules(replay_runner.__path__)}
    assert not modules & set(replay_runner.__all__)
    for name in replay_runner.__all__:
        assert getattr(replay_runner, name).__name__ == name
