"""Two calls on one pooled connection are independent only while several callers are served."""

import pytest

from replay_mocks.exchange import Origin
from replay_runner.trace.events import Http
from replay_runner.verdict import concurrency
from tests.support.exchanges import MadeTrace, http


@pytest.mark.parametrize(("other_ends", "expected"), [(9, True), (2.5, False)])
def test_a_connection_may_pass_from_one_caller_to_another(monkeypatch, other_ends, expected):
    monkeypatch.setattr(concurrency, "wire_protocol_of", lambda e: e.address == "pool:1")
    trace = MadeTrace(
        http(at=1, took=8, inbound=True),
        http(at=1, took=other_ends - 1, inbound=True),
        http(at=1.9, took=0.5, origin=Origin(connection=1)),
        *(http(at=at, address="pool:1", origin=Origin(connection=2)) for at in (2, 3)),
    )
    calls = trace.of_type(Http)[2:]
    assert concurrency.Concurrency(trace, calls).are_independent(*calls[1:]) == expected
