"""Where a key may go when the trace came from elsewhere. Nothing is sent."""

import json

import pytest

from replay_mocks.exchange import Body, Request
from replay_runner.base.config import RedactSettings
from replay_runner.base.errors import InputError
from replay_runner.engine.live.keys import Keys, Refused, allowed_hosts
from replay_runner.engine.live.policy import LiveCallPolicy
from replay_runner.trace.redaction.redactor import Redactor

VARIABLES = {
    "OPENAI_API_KEY": "sk-openai-0123456789abcdefghij",
    "ANTHROPIC_API_KEY": "sk-ant-0123456789abcdefghijklm",
    "DATABASE_PASSWORD": "Zq7Lm2Xw9Rt4Vb8Nc1Kd",
}
OPENAI, OTHER = "https://api.openai.com", "https://other.test"


def outgoing(site, allowed, header="", query=""):
    redactor = Redactor(bytes(32), RedactSettings(), {})
    redactor.learn_variables(VARIABLES.items())
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    request = Request(
        method="POST", url=f"{site}/v1/chat/completions" + (query and f"?key=REPLAY_SECRET_{query}"),
        headers=(("x-api-key", header and f"REPLAY_SECRET_{header}"),),
        body=Body(json.dumps(body).encode()),
    )  # fmt: skip
    policy = LiveCallPolicy(
        [request], Keys(redactor.vault), allow_hosted=False, allowed=allowed_hosts(allowed)
    )
    return policy.with_keys(policy.check(request))


@pytest.mark.parametrize(
    ("site", "allowed"),
    [
        (OPENAI, "api.openai.com"),
        (OTHER, "Other.test=OPENAI_API_KEY"),
        ("http://localhost:4000", "localhost=OPENAI_API_KEY"),
    ],
)
def test_a_key_goes_to_its_own_host(site, allowed):
    sent = outgoing(site, [allowed], header="OPENAI_API_KEY", query="OPENAI_API_KEY")
    key = VARIABLES["OPENAI_API_KEY"]
    assert sent.headers == (("x-api-key", key),) and sent.url.endswith(f"?key={key}")


@pytest.mark.parametrize("place", ["header", "query"])
@pytest.mark.parametrize(
    ("site", "allowed", "variable"),
    [
        (OPENAI, ["api.openai.com"], "ANTHROPIC_API_KEY"),
        (OPENAI, ["api.openai.com"], "DATABASE_PASSWORD"),
        (OTHER, ["other.test"], "OPENAI_API_KEY"),
        (OTHER, ["other.test=ANTHROPIC_API_KEY", "api.openai.com"], "OPENAI_API_KEY"),
        ("https://api.openai.com.other.test", ["api.openai.com.other.test"], "OPENAI_API_KEY"),
    ],
)
def test_and_to_no_other(site, allowed, variable, place):
    with pytest.raises(Refused, match=f"would send the secret {variable}"):
        outgoing(site, allowed, **{place: variable})


def test_nor_in_the_clear():
    with pytest.raises(Refused, match="unencrypted"):
        outgoing("http://api.openai.com", ["api.openai.com"], header="OPENAI_API_KEY")


@pytest.mark.parametrize(
    "entry", ["https://other.test", "other.test=", "other.test=sk-a-key", "", "other.test:8080"]
)
def test_what_is_no_host_and_variable_is_refused_and_not_quoted(entry):
    with pytest.raises(InputError, match="takes a host's name") as caught:
        allowed_hosts([entry])
    assert "sk-a-key" not in str(caught.value)
