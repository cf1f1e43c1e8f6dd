import weakref

from replay_mocks.exchange import Body, Exchange, Request
from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.matcher import Matcher
from replay_mocks.matching.provenance import RunFacts
from replay_mocks.matching.rules import Rules


def test_a_matched_request_is_not_kept():
    def request():
        return Request(method="POST", url="http://shop.test/chat", body=Body(b"history"))

    recorded = Exchange(step=1, request=request())
    matcher = Matcher([recorded], Comparer(Rules(), RunFacts(), RunFacts()))
    asked = request()
    kept = weakref.ref(asked)
    assert matcher.match(Exchange(request=asked)).recorded is recorded
    del asked
    assert kept() is None
