"""Chromium makes uuids with a generator of its own, whose draws no log shows."""

from dataclasses import replace

import pytest

from replay_mocks.exchange import Origin
from replay_mocks.matching.observations import Observations
from replay_mocks.matching.proofs import Proofs
from replay_mocks.matching.provenance import Provenance
from replay_mocks.matching.timestamps import Moment
from replay_runner.verdict.facts import facts_of
from tests.support.exchanges import START, MadeTrace, http

KEYS = "e1c0cd12-4033-4a16-9ec0-70856306c6f1", "55036345-d982-4984-b93c-2dcae9c85ee5"


@pytest.mark.parametrize(("program", "binds"), [("chromium", True), ("python", False)])
def test_a_uuid_that_was_not_seen_to_be_drawn_binds_only_in_a_browsers_request(program, binds):
    traces = (MadeTrace(http({"key": key}, origin=Origin(program=program))) for key in KEYS)
    facts = (replace(facts_of(trace), observations=Observations(draws=set())) for trace in traces)
    moment = Moment(START, START)
    objection = Proofs(Provenance(*facts)).objection("uuid", *KEYS, moment, [moment])
    assert (not objection) == binds
