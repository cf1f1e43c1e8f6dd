import pytest

from replay_mocks.matching.rules import Rule
from replay_runner.verdict.advice import Advice
from tests.support.exchanges import MadeTrace, http


def test_a_rule_is_suggested_only_for_a_place_that_is_only_read():
    recorded = MadeTrace(http(url="https://shop.test/known?a"))
    replayed = MadeTrace(
        http(url="https://shop.test/prices[1]"), http(url="https://shop.test/known?b"),
        http(url="https://shop.test/refunds"), http({"amount": 10}, "https://shop.test/refunds"),
    )  # fmt: skip
    advice = Advice(recorded, replayed)
    safe, *unsafe = map(advice.for_request, replayed.events[:-1])
    assert "host = 'shop.test' and port = 443 and path = '/prices[[]1]'" in safe
    assert unsafe == ["", "", ""]


@pytest.mark.parametrize(
    ("rule", "covered", "other"),
    [
        (Rule(host="db", port=5432), "db:5432", "db:6379"),
        (Rule(host="::2", port=25), "[::2]:25", "[::2]:26"),
        (Rule(host="db"), "db", "web"),
        (Rule(host="unix"), "unix:/run/a", "web:80"),
        (Rule(host="unix", path="/run/a"), "unix:/run/a", "unix:/run/b"),
    ],
)
def test_a_rule_covers_only_its_address(rule, covered, other):
    assert (rule.covers_address(covered), rule.covers_address(other)) == (True, False)


def test_a_port_may_be_the_usual_one_of_its_scheme():
    urls = "https://a/x", "http://a:443/x", "http://a/x", "https://a:8443/x", ""
    assert list(map(Rule(port=443).covers_url, urls)) == [True, True, False, False, False]
