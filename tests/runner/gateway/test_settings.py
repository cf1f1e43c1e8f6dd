from dataclasses import replace

import pytest

from replay_runner.base.errors import InputError
from replay_runner.gateway.settings import Keep, Settings, parse_agent, parse_upstreams

GOOD = Settings("127.0.0.1", 0, parse_upstreams(["a=http://a.test"]), None, 0, Keep(), 1, "x", "")


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: parse_upstreams(["https://a.test"]), "NAME=URL"),
        (lambda: parse_upstreams(["a=a.test"]), "begins with http://"),
        (lambda: parse_upstreams(["a=http://a.test:port"]), "begins with http://"),
        (lambda: parse_upstreams(["a=https://me:hunter2@a.test"]), "no user, password"),
        (lambda: parse_upstreams(["metrics=http://a.test"]), "metrics is taken"),
        (lambda: parse_upstreams(["a=http://a.test", "a=http://b.test"]), "a is taken"),
        (lambda: parse_agent("http://127.0.0.1:8000/chat"), "with no path"),
        (lambda: Keep.parse(["0.1"]), "such as 5%"),
        (lambda: Keep.parse(["101%"]), "such as 5%"),
        (lambda: replace(GOOD, upstreams={}), "--upstream openai="),
        (lambda: replace(GOOD, host=""), "needs a token"),
        (lambda: replace(GOOD, token="hunter2"), "16 or more"),
        (lambda: replace(GOOD, run_header="a: b"), "a header's name"),
    ],
)
def test_bad_settings_name_their_remedy(build, words):
    with pytest.raises(InputError, match=words) as raised:
        build()
    assert "hunter2" not in str(raised.value)


def test_an_upstream_is_spelled_as_a_sandbox_sees_it():
    found = parse_upstreams(["a=https://API.test:443/v1/", "b=http://localhost:11434"])
    assert [(u.url, u.address) for u in found.values()] == [
        ("https://api.test/v1", "api.test:443"),
        ("http://localhost:11434", "127.0.0.1:11434"),
    ]


@pytest.mark.parametrize(("words", "kept"), [([], 500), (["all"], 500), (["failures"], 0)])
def test_the_ends_of_sampling(words, kept):
    assert sum(Keep.parse(words).samples(str(number)) for number in range(500)) == kept
