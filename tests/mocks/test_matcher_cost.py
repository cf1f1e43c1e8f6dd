"""What matching costs, in memory and in comparisons."""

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


def test_requests_whose_times_have_all_changed_take_linear_work():
    class Counting(Comparer):
        count = 0

        def compare(self, *arguments, **options):
            self.count += 1
            return super().compare(*arguments, **options)

    def stamped(step, time):
        request = Request(method="POST", url="http://shop.test/", body=Body(b"%.3f" % time))
        return Exchange(step=step, at=step, ended_at=step + 0.5, request=request)

    def comparisons(calls):
        comparer = Counting(Rules(), RunFacts(), RunFacts())
        matcher = Matcher([stamped(n, 1.79e9 + n) for n in range(1, calls)], comparer)
        for n in range(1, calls):
            assert matcher.match(stamped(n, 1.78e9 + n)).comparison.real
        return comparer.count

    assert comparisons(800) < 5 * comparisons(200)
