import pytest

from replay_mocks.exchange import Body, Exchange, Request, Response
from replay_mocks.matching.order import Order

BANNER = Response(status=200, at=1, body=Body(b"a\nb\n"), chunks=((2, 1_000_000), (2, 2_000_000)))
LAUNCH = Exchange(
    step=1, request=Request(method="STDIO", url="mcp://shop/launch"), response=BANNER, ending="open"
)


@pytest.mark.parametrize("awaited", [[LAUNCH], []])
def test_a_reply_waits_for_the_stray_lines_before_it_and_no_others(awaited):
    order = Order(awaited)
    order.include(LAUNCH)
    order.passed(1, "asked", "answered")
    assert order.blocker(3, own_step=2) == (2, 1)
    order.passed(1, "chunk 0")
    assert (order.blocker(3, own_step=2), order.blocker(5, own_step=2)) == (None, (4, 1))
    order.passed(1)
    assert order.blocker(5, own_step=2) is None
