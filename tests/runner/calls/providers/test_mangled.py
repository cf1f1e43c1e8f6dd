"""Whatever the bytes, decoding gives a call that can be stored, exactly where one is recognised."""

import copy
import json
from functools import cache

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from replay_runner.calls.providers import rebuild
from replay_runner.calls.providers.audit import prompt_fields, tool_fields
from replay_runner.calls.providers.decode import decode, is_model_call
from replay_runner.calls.providers.fields import describe_field
from replay_runner.calls.providers.shape import ModelCall, ToolCall
from replay_runner.calls.providers.streams import unframe
from tests.support import corpus
from tests.support.modelcalls import REQUESTS, body, exchange, sse, with_answer

LABELS = {
    "system prompt",
    "user input",
    "tool schema",
    "model or parameters",
    "tool arguments",
    "tool result",
    "assistant message",
}
JUNK = [None, True, -1, 2**70, 1.5, "", "x", "\ud800", "{", [], [None], [[]], [{}], {}, {"a": []}]
EXAMPLES = settings(max_examples=600, deadline=None, database=None)


def said(api):
    calls = (ToolCall(id="c", name="f", arguments={"n": 1}),)
    return ModelCall(provider="", api=api, text="Hi", reasoning="So", tool_calls=calls)


@cache
def samples():
    real = [e for name in corpus.CASSETTES for e in corpus.exchanges(name)]
    small = [exchange(path, request, {"error": "no"}) for path, request in REQUESTS.values()]
    for api, (path, request) in REQUESTS.items():
        streamed = exchange(path, request | {"stream": True})
        response = rebuild.response(said(api), streamed.request)
        small.append(streamed.model_copy(update={"response": response}))
    return [sample for sample in small + real if is_model_call(sample.request)]


def places(value, path=""):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            inner = f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}"
            yield value, key, inner.removeprefix(".")
            yield from places(value[key], inner)


def mangle_values(value, random):
    spots = list(places(value))
    for holder, key, _ in random.sample(spots, min(len(spots), random.choice((1, 3, 20)))):
        holder[key] = copy.deepcopy(random.choice(JUNK))
    return value


def check(mangled):
    call = decode(mangled)
    assert (call is not None) == is_model_call(mangled.request)
    if call:
        assert json.loads(call.model_dump_json())["api"] == call.api
        assert prompt_fields(call)["model"] == call.model
        assert len(tool_fields([(mangled, call)] * 2)) == 2 * len(call.tool_calls)


def with_request(original, data):
    request = original.request.model_copy(update={"body": body(data)})
    return original.model_copy(update={"request": request})


@seed(1)
@EXAMPLES
@given(st.randoms(use_true_random=True))
def test_values_of_the_wrong_type(random):
    sample = random.choice(samples())
    request = mangle_values(json.loads(sample.request.body.read()), random)
    check(with_request(sample, request))
    assert {describe_field(path, request) for *_, path in places(request)} <= LABELS

    answer = unframe(sample.response.body.read())
    mangled = mangle_values(answer.document or answer.events, random)
    check(with_answer(sample, mangled if answer.document else sse(*map(json.dumps, mangled))))


@seed(2)
@EXAMPLES
@given(st.randoms(use_true_random=True), st.binary(max_size=20))
def test_damaged_bytes(random, noise):
    def damage(data):
        start = random.randrange(len(data))
        return data[:start] + noise + data[start + random.choice((0, 1, 50, len(data))) :]

    sample = random.choice(samples())
    check(with_request(sample, damage(sample.request.body.read())))
    check(with_answer(sample, damage(sample.response.body.read())))
