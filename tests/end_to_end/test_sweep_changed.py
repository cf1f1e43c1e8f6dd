"""`replay sweep --changed` skips a trace only where a full sweep would pass it."""

import random
import shutil
import time

import pytest

from tests.support.sweeps import statuses, sweep

AGENT = """
    import glob, os, subprocess, sys
    import library

    def text(path):
        return open(path).read() if os.path.exists(path) else None

    print(library.VALUE, {
        "read": lambda: text("data/a.txt"),
        "list": lambda: sorted(glob.glob("inbox/*")),
        "miss": lambda: os.access("flags/stop", os.F_OK),
        "size": lambda: os.stat("data/b.txt").st_size,
        "child": lambda: subprocess.run(["cat", "data/c.txt"]).returncode,
        "setting": lambda: os.environ.get("SHOP_MODE"),
    }[sys.argv[1]]())
"""
NAMES = ("read", "list", "miss", "size", "child", "setting")
EDITS = {
    "data/a.txt": "read", "inbox/new.txt": "list", "flags/stop": "miss", "data/b.txt": "size",
    "data/c.txt": "child", "docs/guide.md": "", "docs/new.md": "", "data/unread.txt": "",
}  # fmt: skip


def skipped(report):
    return {name for name, status in statuses(report).items() if status == "skipped"}


@pytest.fixture
def recorded(project):
    project.write("agent.py", AGENT)
    for path in (
        "data/a.txt",
        "data/b.txt",
        "data/c.txt",
        "inbox/1",
        "flags/.keep",
        "docs/guide.md",
    ):
        project.write(path, "one\n")
    project.write("../libraries/library.py", "VALUE = 1")
    project.write("replay.toml", '[sandbox]\nmounts = ["../libraries"]')
    project.env |= {"PYTHONPATH": str(project.root.parent / "libraries"), "SHOP_MODE": "test"}
    for name in NAMES:
        project.record("python", "agent.py", name, id=name)
    time.sleep(0.1)  # a library that has only just been written may still be changing
    assert set(statuses(sweep(project)).values()) == {"reproduced"}
    return project


def test_only_the_traces_that_used_what_has_changed_are_replayed(backend, recorded):
    recorded.write("docs/guide.md", "two\n")
    report = sweep(recorded, "--changed", "--junit", "../out.xml")
    assert report["counts"] == {"skipped": 6} and not report["results"][0]["replay_id"]
    assert (recorded.root.parent / "out.xml").read_text().count("<skipped") == 6

    for path in ("data/a.txt", "flags/stop"):
        recorded.write(path, "three\n")
    assert skipped(sweep(recorded, "--changed", status=1)) == set(NAMES) - {"read", "miss"}
    assert sweep(recorded, "--changed", status=1)["counts"] == {"skipped": 4, "diverged": 2}


def test_a_library_a_variable_and_a_rule_are_inputs_too(recorded):
    recorded.env["SHOP_MODE"] = "live"
    assert statuses(sweep(recorded, "--changed", status=1))["setting"] == "diverged"
    recorded.env["SHOP_MODE"] = "test"
    sweep(recorded)
    recorded.edit("replay.toml", "[sandbox]", '[[match.ignore]]\nhost = "a.test"\n[sandbox]')
    assert not skipped(sweep(recorded, "--changed"))
    recorded.write("../libraries/library.py", "VALUE = 22")
    assert sweep(recorded, "--changed", "--retries", 0, status=1)["counts"] == {"diverged": 6}


def test_it_agrees_with_a_full_sweep_after_any_edits(recorded):
    chance, start = random.Random(20), recorded.root.parent / "start"
    shutil.copytree(recorded.root, start, ignore=shutil.ignore_patterns(".replay"))
    for turn in range(4):
        edited = chance.sample(sorted(EDITS), 3)
        for path in EDITS:
            if path in edited:
                recorded.write(path, "edited\n" * (turn + 1))
            elif (start / path).exists():
                shutil.copy2(start / path, recorded.root / path)
            else:
                (recorded.root / path).unlink(missing_ok=True)
        quick, full = (
            statuses(sweep(recorded, "--retries", 0, *flags, status=None))
            for flags in (["--changed"], [])
        )
        assert {n for n, status in full.items() if status == "diverged"} == {
            EDITS[p] for p in edited
        } - {""}
        assert {n: s.replace("skipped", "reproduced") for n, s in quick.items()} == full
        assert quick["setting"] == "skipped"


def test_a_file_behind_a_link_is_an_input(project):
    project.write("real/a.txt", "one")
    (project.root / "short").symlink_to("real")
    project.record("sh", "-c", "cat short/a.txt; test -e short/stop; echo $?")
    sweep(project)
    assert skipped(sweep(project, "--changed")) == {"run"}
    project.write("real/stop", "")
    sweep(project, "--changed", status=1)
    (project.root / "real/stop").unlink()
    sweep(project)
    project.write("real/a.txt", "two")
    sweep(project, "--changed", status=1)
