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
