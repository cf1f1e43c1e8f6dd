import pytest

from replay_mocks.exchange import Exchange, Request
from replay_mocks.protocols import wire
from replay_mocks.protocols.grpc import ran_out_of_time


@pytest.mark.parametrize(
    ("deadline", "seconds", "status", "expected"),
    [
        ("999m", 1.002, "4", True),
        ("1S", 1.012, None, True),
        ("1S", 0.3, None, False),
        ("1S", 0.3, "4", False),
        ("1S", 0.99, "0", False),
        ("1S", 0.99, "14", False),
        ("", 60, None, False),
    ],
)
def test_either_side_may_notice_a_deadline_first(deadline, seconds, status, expected):
    request = Request(
        method="POST", url="grpc://shop:1/Shop/Slow", headers=(("grpc-timeout", deadline),)
    )
    answer = status and wire.answer_of([("trailers", [{"grpc-status": status}])])
    ending = "complete" if status else "cancelled"
    call = Exchange(request=request, response=answer, ending=ending, at=5, ended_at=5 + seconds)
    assert ran_out_of_time(call) is expected
