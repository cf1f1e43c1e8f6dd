"""Fake secrets, and the search for them in a store and in every export."""

import json
import shutil
import zipfile

import pytest

from replay_runner.cli.formats import FORMATS
from replay_runner.trace import seed_and_salt
from replay_runner.trace.store import Store
from replay_runner.views import documents
from replay_runner.views import trace as view
from tests.support.stored import leaks, stored_bytes


def fake(name):
    """No known shape, and no half in common with another."""
    return "".join(f"{letter}{ord(letter) % 7}" for letter in (name * 12)[:12])


def assert_nowhere(project, secrets, *reports):
    places = {f"report {n}": json.dumps(report).encode() for n, report in enumerate(reports)}
    places["list"] = project.cli("list", "--json").stdout.encode()
    store = Store(project.store)
    for trace in map(store.open, store.ids()):
        trace.verify()
        whole = documents.trace_document(trace)
        places[f"show {trace.id}"] = (json.dumps(whole) + view.overview(whole)).encode()
        for event in trace.events:
            one = documents.trace_document(trace, event.step)
            shown = json.dumps(one) + view.one_step(one)
            places[f"show {trace.id} {event.step}"] = shown.encode()
    assert (project.store / "index.sqlite").exists()
    assert not (found := leaks(places | stored_bytes(project.store), secrets)), found


def unpacked(folder):
    """Returns the bytes of each file in the folder, and of all that its bundles hold."""
    for path in list(filter(zipfile.is_zipfile, folder.iterdir())):
        with zipfile.ZipFile(path) as bundle:
            bundle.extractall(folder / f"{path.name}.unpacked")
    return stored_bytes(folder)


def exports(project, folder, may_fail=("playwright", "mooncake", "atif"), flags=()):
    """Exports the trace `run` in every format, and saves it. Some formats fit only some runs."""
    folder.mkdir()
    for name in (row.name for row in FORMATS):
        status = None if name in may_fail else 0
        project.cli(
            "export",
            "run",
            "--format",
            name,
            "-o",
            folder / f"test_{name}.py",
            *flags,
            status=status,
        )
    elsewhere = folder.with_name(f"{folder.name}-saved")
    shutil.copytree(project.store, elsewhere / ".replay")
    project.cli("save", "run", cwd=elsewhere)
    for path in (elsewhere / "replays").iterdir():
        shutil.copy(path, folder)
    return unpacked(folder)


def seed_and_salt_of(project, id="run"):
    """Opens them with the project's key. A trace from outside has no seed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", f"{project.env['HOME']}/.config")
        trace = Store(project.store).open(id)
        return seed_and_salt.seed_of(trace).value, seed_and_salt.salt_of(trace).value
