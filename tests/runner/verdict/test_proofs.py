"""Times bind only where the runs' readings of their clocks explain them."""

import pytest

from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.observations import Observations
from replay_mocks.matching.provenance import RunFacts
from replay_mocks.matching.rules import Rules

START = 1_800_000_000


def run(*seconds):
    readings = [round((START + at) * 1000) for at in seconds]
    return RunFacts(START, exchanges=[(3, 4)], observations=Observations(readings=readings))


@pytest.mark.parametrize(("lifetime", "is_same"), [(3600, True), (3599, False)])
def test_an_expiry_follows_its_time_of_issue(lifetime, is_same):
    comparer = Comparer(Rules(), run(1.02, 2.4, 2.5), run(0.97, 2.3, 2.4))
    recorded = {"iat": str(START + 1), "exp": str(START + 1 + 3600)}
    replayed = {"iat": str(START), "exp": str(START + lifetime)}
    comparison = comparer.compare(recorded, replayed, comparer.moment(2.6, 2.5))
    assert [found.path for found in comparison.real] == ([] if is_same else [("exp",)])


@pytest.mark.parametrize(("shown", "is_same"), [("08:00:01", True), ("08:00:00", False)])
def test_a_reading_binds_when_each_run_started_slowly_at_another_point(shown, is_same):
    comparer = Comparer(Rules(), run(0.1, 2.2, 2.9, 3.1, 3.2), run(0.1, 1.1, 1.4, 3.1, 3.2))
    moment = comparer.moment(3.3, 3.3)
    comparison = comparer.compare("It is 08:00:02.", f"It is {shown}.", moment)
    assert bool(comparison.real) != is_same
