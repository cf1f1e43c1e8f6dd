import json

import pytest

from replay_mocks.exchange import Body, Origin, Request
from replay_runner.trace.events import Fact
from replay_runner.verdict.concurrency import Concurrency
from tests.support.exchanges import MadeTrace, http


def are_independent(trace, *facts):
    trace.facts = lambda name: [fact for fact in facts if fact.name == name]
    first, second = trace.events[:2]
    return Concurrency(trace, [first, second]).are_independent(first, second)


@pytest.mark.parametrize(
    ("began", "secured", "position", "expected"),
    [
        (0.99, 1.115, 0, True),
        (1.11, 1.115, 0, False),  # begun once the answer had come
        (0.5, 0.99, 0, False),  # ready before the first request
        (0.99, 1.01, 0, False),  # opened ahead, and used later
        (0.99, 1.115, 1, False),
    ],
)
def test_a_request_whose_handshake_ran_beside_another_did_not_wait_for_it(
    began, secured, position, expected
):
    trace = MadeTrace(
        http({}, at=1, took=0.1, origin=Origin(connection=1)),
        http({}, at=1.12, origin=Origin(connection=2, position=position)),
    )
    assert (
        are_independent(trace, Fact(name="handshake", value=f"2 {began}", at=secured)) is expected
    )


@pytest.mark.parametrize(("command", "expected"), [("UNSUBSCRIBE", True), ("GET", False)])
def test_no_client_waits_for_the_end_of_a_subscription(command, expected):
    trace = MadeTrace(http(at=1), http({}, at=2))
    body = Body(json.dumps({"command": command, "arguments": ["a"]}).encode())
    request = Request(method="REDIS", url=f"redis://h:6379/{command}", body=body)
    trace.events[0] = trace.events[0].model_copy(update={"request": request})
    assert are_independent(trace) is expected
