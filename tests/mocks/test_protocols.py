"""What each protocol must do. A protocol with no sample here fails."""

import json
from typing import NamedTuple
from urllib.parse import unquote

import pytest

from replay_mocks import hooks
from replay_mocks.exchange import Body, Exchange, Request, Response
from replay_mocks.protocols import PROTOCOLS, protocol_of


class Sample(NamedTuple):
    call: Exchange
    with_other_arguments: Exchange
    other_call: Exchange
    failed: Exchange
    named: str


def exchange(method, url, asked, answer, status=200):
    request = Request(method=method, url=url, body=Body(json.dumps(asked).encode()))
    body = Body(json.dumps(answer).encode() + b"\n")
    return Exchange(request=request, response=Response(status=status, body=body))


def rpc(method, url, name, amount, status=200, **outcome):
    head, params = {"jsonrpc": "2.0", "id": 1}, {"name": name, "arguments": {"amount": amount}}
    asked = head | {"method": "tools/call", "params": params}
    return exchange(method, url, asked, head | (outcome or {"result": {}}), status)


def hook(name, amount, **outcome):
    asked = {"name": name, "arguments": {"amount": amount}}
    return exchange("POST", f"{hooks.PREFIX}tool", asked, outcome or {"result": 1})


def wire_sample(url, other_path, fields, other_fields, named):
    def call(url, fields, status=200):
        return exchange("CALL", url, fields, ["reply", "250"], status)

    other_url = f"{url.rpartition('/')[0]}/{other_path}"
    calls = (
        call(url, fields),
        call(url, other_fields),
        call(other_url, fields),
        call(url, fields, 400),
    )
    return Sample(*calls, named)


HTTP, STDIO = ("POST", "https://shop.test/rpc"), ("STDIO", "mcp://shop/tools/call/refund")
SAMPLES = {
    "Http": Sample(
        rpc(*HTTP, "refund", 1),
        rpc(*HTTP, "refund", 2),
        rpc(*HTTP, "pay", 1),
        rpc(*HTTP, "refund", 1, 500),
        "shop.test/rpc",
    ),
    "McpStdio": Sample(
        rpc(*STDIO, "refund", 1),
        rpc(*STDIO, "refund", 2),
        rpc(*STDIO, "pay", 1),
        rpc(*STDIO, "refund", 1, error={"code": 1, "message": "no"}),
        "refund",
    ),
    "Postgres": wire_sample(
        "postgres://db:5432/shop/DELETE/refunds",
        "orders",
        {"sql": "delete from refunds"},
        {"sql": "delete from refunds where id = 1"},
        "refunds",
    ),
    "Redis": wire_sample(
        "redis://db:6379/INCR",
        "DEL",
        {"command": "INCR", "arguments": ["paid"]},
        {"command": "INCR", "arguments": ["a"]},
        "paid",
    ),
    "Smtp": wire_sample("smtp://mail:25/SEND", "VRFY", {"to": ["ann@a"]}, {"to": ["bob@a"]}, "ann"),
    "Grpc": wire_sample(
        "grpc://shop/Shop/Refund", "Pay", {"message": {}}, {"message": ""}, "Refund"
    ),
    "HookEvents": Sample(
        hook("refund", 1),
        hook("refund", 2),
        hook("pay", 1),
        hook("refund", 1, error={"type": "KeyError"}),
        "refund",
    ),
}

pytestmark = pytest.mark.parametrize("protocol", PROTOCOLS, ids=lambda p: type(p).__name__)


@pytest.fixture
def sample(protocol):
    return SAMPLES[type(protocol).__name__]


def test_its_exchanges_are_taken_for_its_own(protocol, sample):
    assert all(protocol_of(each) is protocol for each in sample[:4])


def test_the_subject_names_the_call(protocol, sample):
    assert sample.named in protocol.subject(sample.call)


def test_other_arguments_call_the_same_and_another_function_does_not(protocol, sample):
    assert protocol.called(sample.call) == protocol.called(sample.with_other_arguments)
    assert protocol.called(sample.call) != protocol.called(sample.other_call)


def test_a_failure_is_told_from_a_success(protocol, sample):
    assert protocol.has_failed(sample.failed, sample.failed.response)
    assert not protocol.has_failed(sample.call, sample.call.response)


def test_a_miss_is_a_failure_that_carries_its_message(protocol, sample):
    miss = protocol.miss(sample.call.request, "not in the recording")
    assert "not in the recording" in unquote(miss.body.read().decode())
    assert protocol.has_failed(sample.call.model_copy(update={"response": miss}), miss)


@pytest.mark.parametrize("junk", [b"", b"\xff\x00", b"[]", b"{}", b"null", b"[[1]]"])
def test_erased_or_broken_bodies_can_still_be_shown(protocol, sample, junk):
    request = sample.call.request.model_copy(update={"body": Body(junk)})
    broken = Exchange(request=request, response=Response(status=200, body=Body(junk)))
    protocol.called(broken), protocol.operation(broken), protocol.cause_of_change(broken)
    assert protocol.subject(broken)
    assert json.loads(json.dumps(protocol.describe(broken))) == protocol.describe(broken)
