import dataclasses

import pytest

from bench.mutation import report
from bench.mutation.observing import run_bare
from bench.mutation.oracle import Oracle, Unsteady
from bench.mutation.subjects import SUBJECTS, Subject
from bench.mutation.trial import Result
from bench.mutation.world import World

AGENT = """\
import os, sys, uuid
from datetime import datetime, timedelta
from pathlib import Path
from client import shop
key, now = str(uuid.uuid4()), datetime.now()
shop("GET", "/stock/nut"); shop("GET", "/stock/bolt")
shop("POST", "/pay", {"cents": 1250, "key": key, "batch": "7d0c5b1e-52f4-4c39-9a57-0b6f3e8d21aa"})
shop("PUT", "/lease", {"key": key, "from": str(now), "until": str(now + timedelta(seconds=1))})
Path.home().joinpath("note").touch(0o600)
print("working", file=sys.stderr)
raise KeyError("gone")
"""
SUBJECT = Subject("agent", {"agent.py": AGENT}, SUBJECTS["refunds"].files)


@pytest.fixture
def bare(tmp_path, server):
    def run(old="", new=""):
        assert old in AGENT
        world = World(SUBJECT, tmp_path / "world", server, None)
        world.write({"agent.py": AGENT.replace(old, new)})
        return run_bare(SUBJECT, world, server, 60)

    return run


def delayed(run, *seconds):
    """The run, with its requests arriving at these times."""
    times = zip(run.requests, seconds, strict=True)
    return dataclasses.replace(run, requests=[dataclasses.replace(r, arrived=t) for r, t in times])


def judge(unedited, *edited):
    found = Oracle(SUBJECT, [delayed(unedited, 0, 0, 0, 0)]).judge(
        [delayed(run, 0, 0, 0, 0) for run in edited]
    )
    return found.world, found.kind


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("1250", "1251", "requests"),
        ("seconds=1", "seconds=3", "requests"),
        ('{"key": key', '{"key": str(uuid.uuid4())', "requests"),
        ('"7d0c5b1e-52f4-4c39-9a57-0b6f3e8d21aa"', "str(uuid.uuid4())", "requests"),
        ("0o600", "0o640", "files in home"),
        ('"gone"', '"lost"', "errors"),
        ('shop("PUT"', 'Path.home().joinpath("note").touch(0o600); shop("PUT"',
         "order of files and requests"),
    ],
)  # fmt: skip
def test_the_oracle_sees_a_change(bare, old, new, kind):
    assert judge(bare(), bare(old, new)) == ("differed", kind)


def test_a_new_uuid_a_new_time_moved_lines_and_chatter_are_no_change(bare):
    first, second = bare(), bare('print("working"', '\n\nprint("busy"')
    assert first.requests[2].text != second.requests[2].text
    assert judge(first, second) == ("same", "")


def test_the_oracle_says_when_it_cannot_decide(bare):
    unedited = bare()
    swapped = bare('nut"); shop("GET", "/stock/bolt', 'bolt"); shop("GET", "/stock/nut')
    assert judge(unedited, swapped) == ("undecided", "only reads changed places")
    assert judge(unedited, unedited, swapped) == ("undecided", "only some of its runs differed")
    with pytest.raises(Unsteady, match="requests"):
        Oracle(SUBJECT, [unedited, swapped])


def test_a_wait_differs_only_well_beyond_jitter(bare):
    run = bare()
    oracle = Oracle(SUBJECT, [delayed(run, 0, 0, 0, 1)])
    worlds = [oracle.judge([delayed(run, 0, 0, 0, last)]).world for last in (1.1, 1.5, 2, 0)]
    assert worlds == ["same", "undecided", "differed", "differed"]


@pytest.mark.parametrize(
    ("name", "world", "verdict", "is_met"),
    [
        ("a:number:1", "differed", "diverged", True),
        ("a:number:1", "undecided", "identical", True),
        ("a:number:1", "differed", "equivalent", False),
        ("a:number:1", "same", "diverged", False),
        ("a:number:1", "same", "error", False),
        ("a:unedited", "same", "diverged", False),
    ],
)
def test_a_wrong_verdict_misses_a_target(name, world, verdict, is_met):
    right = [Result(f"a:rename:{n}", "", "same", "", "", "identical", "") for n in range(99)]
    result = Result(name, "", world, "", "", verdict, "")
    assert report.summarise([*right, result], list_all=False) == is_met
