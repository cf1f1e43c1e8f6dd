"""Which cold replays a sweep asks for before it believes a warm one."""

import pytest

from replay_runner.verdict.report import Divergence
from replay_runner.workflows.sweep.report import Result
from replay_runner.workflows.sweep.tally import Tally


def result(name, status, *, warm):
    failed = status != "reproduced"
    first = Divergence(step=1, kind="extra", cause="request not in the recording")
    return Result(
        verdict="diverged" if failed else "identical", status=status, trace_id=name,
        program="agent", warm=warm, divergences=(first,) * failed,
    )  # fmt: skip


@pytest.fixture
def tally():
    """`a` was flaky warm, and the sample of the passes has been confirmed."""
    tally = Tally(dict.fromkeys("abc", "agent"), warm=True)
    for name, status in (("a", "flaky"), ("b", "reproduced"), ("c", "reproduced")):
        tally.add(result(name, status, warm=True))
    tally.add(result("b", "reproduced", warm=False))
    return tally


def owed(tally):
    return [(task.trace_id, task.warm, task.passes) for task in tally.owed()]


def test_a_flaky_result_stands_once_it_is_flaky_cold(tally):
    assert owed(tally) == [("a", False, 3)]
    tally.add(result("a", "flaky", warm=False))
    assert (owed(tally), tally.contradicted) == ([], {})


@pytest.mark.parametrize("cold", ["reproduced", "diverged"])
def test_otherwise_no_warm_result_of_its_program_stands(tally, cold):
    tally.add(result("a", cold, warm=False))
    assert (owed(tally), tally.contradicted) == ([("c", False, 1)], {"agent": "a"})
    assert tally.results["a"].status == cold
