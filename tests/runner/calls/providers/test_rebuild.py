"""A rebuilt answer is read by the provider's own SDK, and by our decoders."""

import json

import anthropic
import boto3
import cohere
import ollama
import openai
import pytest
from google import genai

from replay_mocks.exchange import Body, Exchange, Request
from replay_runner.calls.providers import rebuild
from replay_runner.calls.providers.decode import APIS, decode, recognise
from replay_runner.calls.providers.fields import describe_field
from replay_runner.calls.providers.shape import ModelCall, ToolCall, Usage

TEXT = "Zwölf\u2028orders\n\ndata: shipped"
CALLS = [("lookup", {"order": 1042}), ("list_all", {})]
ANSWER = ModelCall(
    provider="openai",
    api="chat",
    text=TEXT,
    reasoning="Let me see.",
    tool_calls=tuple(ToolCall(id=f"c{n}", name=c[0], arguments=c[1]) for n, c in enumerate(CALLS)),
    usage=Usage(input_tokens=12, output_tokens=5),
)
ASK = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
CONTENTS = {"contents": [{"parts": [{"text": "Hi"}]}]}
CONVERSE = {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
ROUTES = [
    ("/v1/chat/completions", ASK),
    ("/v1/chat/completions", ASK | {"stream": True, "stream_options": {"include_usage": True}}),
    ("/v1/responses", {"model": "m", "input": "Hi"}),
    ("/v1/responses", {"model": "m", "input": "Hi", "stream": True}),
    ("/v1/messages", ASK),
    ("/v1/messages", ASK | {"stream": True}),
    ("/model/m/invoke-with-response-stream", ASK | {"anthropic_version": "1"}),
    ("/v1/models/m:streamRawPredict", ASK | {"anthropic_version": "1"}),
    ("/v1/models/m:generateContent", CONTENTS),
    ("/v1/models/m:streamGenerateContent", CONTENTS),
    ("/v1/models/m:streamGenerateContent?alt=sse", CONTENTS),
    ("/model/m/converse", CONVERSE),
    ("/model/m/converse-stream", CONVERSE),
    ("/v1beta/interactions", {"model": "m", "input": "Hi"}),
    ("/v1beta/interactions", {"model": "m", "input": "Hi", "stream": True}),
    ("/v2/chat", ASK),
    ("/v2/chat", ASK | {"stream": True}),
    ("/api/chat", ASK | {"stream": False}),
    ("/api/chat", ASK),
]
# Their answers have no place for reasoning, ids or tool calls.
PLAIN_ROUTES = [
    ("/v1/chat", {"model": "command-r", "message": "Hi", "stream": True}),
    ("/api/generate", {"model": "m", "prompt": "Hi"}),
]


@pytest.mark.parametrize(("path", "body"), ROUTES)
def test_it_decodes_to_what_it_was_made_from(path, body):
    for cut_off in (False, True):
        call = rebuilt(path, body, cut_off=cut_off)
        assert (call.text, call.reasoning, call.error) == (TEXT, ANSWER.reasoning, "")
        assert [(c.name, c.arguments) for c in call.tool_calls] == CALLS
        assert (call.usage.input_tokens, call.usage.output_tokens, call.cut_off) == (12, 5, cut_off)


def request_to(path, body):
    return Request(method="POST", url=f"https://m.test{path}", body=Body(json.dumps(body).encode()))


def test_every_api_has_a_route_here_with_a_stream():
    asked = [recognise(request_to(*route)) for route in ROUTES + PLAIN_ROUTES]
    assert {found.api for found in asked if found.streamed} == set(APIS)


@pytest.mark.parametrize(("path", "body"), ROUTES + PLAIN_ROUTES)
def test_a_system_prompt_takes_the_place_of_the_last_and_the_history_is_found(path, body):
    api = recognise(request_to(path, body)).api
    changed = api.with_prompt(api.with_prompt(body, "Be long."), "Be brief.")
    call = decode(Exchange(request=request_to(path, changed)))
    assert [(m.role, m.text) for m in call.messages] == [("system", "Be brief."), ("user", "Hi")]
    assert call.messages[1].path.startswith(api.history_key)
    assert describe_field(call.messages[0].path, changed) == "system prompt"
    assert describe_field(call.messages[1].path, changed) == "user input"


def rebuilt(path, body, **changes):
    request = request_to(path, body)
    response = rebuild.response(ANSWER.model_copy(update=changes), request)
    return decode(Exchange(request=request, response=response))


@pytest.mark.parametrize(("path", "body"), ROUTES)
def test_ids_are_kept_and_arguments_fit_the_format(path, body):
    calls = [ToolCall(id=f"c{n}", name="run", arguments=a) for n, a in enumerate(("ls -l", [1]))]
    call = rebuilt(path, body, tool_calls=tuple(calls))
    expected = (
        ["ls -l", [1]]
        if call.provider in ("openai", "cohere")
        else [{"input": "ls -l"}, {"input": [1]}]
    )
    assert [(c.id, c.arguments) for c in call.tool_calls] == [
        ("c0", expected[0]),
        ("c1", expected[1]),
    ]


def test_gemini_gets_no_id_that_it_did_not_give():
    call = rebuilt("/v1/models/m:generateContent", CONTENTS, tool_calls=(ToolCall(name="run"),))
    assert call.tool_calls == (ToolCall(name="run", arguments={}),)


@pytest.mark.parametrize(("path", "body"), ROUTES + PLAIN_ROUTES)
def test_a_refusal_stays_one_where_the_format_has_them(path, body):
    call = rebuilt(path, body, refused=True, tool_calls=(), text="No \ud800")
    assert (call.text, call.refused) == ("No \ufffd", call.provider in ("openai", "anthropic"))


@pytest.fixture
def url(server, request):
    said = ANSWER.model_copy(update=getattr(request, "param", {}))

    def answer(handler):
        request = Request(
            method="POST", url=server.url + handler.path, body=Body(handler.seen.body)
        )
        response = rebuild.response(said, request)
        handler.reply(response.body.read(), 200, {"Content-Type": response.headers[0][1]})

    server.default = answer
    return server.url


def test_openai_reads_it(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="k", _strict_response_validation=True)
    with client.chat.completions.stream(**ASK) as stream:
        completions = [client.chat.completions.create(**ASK), stream.get_final_completion()]
    for message in (completion.choices[0].message for completion in completions):
        calls = [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]
        assert (message.content, calls) == (TEXT, CALLS)
    with client.responses.stream(model="m", input="Hi") as stream:
        responses = [client.responses.create(model="m", input="Hi"), stream.get_final_response()]
    for response in responses:
        calls = [(item.name, json.loads(item.arguments)) for item in response.output[2:]]
        assert (response.output_text, calls) == (TEXT, CALLS)


@pytest.mark.parametrize("url", [{"refused": True, "tool_calls": ()}], indirect=True)
def test_openai_reads_a_refusal(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="k", _strict_response_validation=True)
    with client.chat.completions.stream(**ASK) as stream:
        assert stream.get_final_completion().choices[0].message.refusal == TEXT
    with client.responses.stream(model="m", input="Hi") as stream:
        assert [e.delta for e in stream if e.type == "response.refusal.delta"] == [TEXT]
        assert stream.get_final_response().output[1].content[0].refusal == TEXT


def test_anthropic_reads_it(url):
    client = anthropic.Anthropic(base_url=url, api_key="k", _strict_response_validation=True)
    with client.messages.stream(**ASK, max_tokens=9) as stream:
        messages = [client.messages.create(**ASK, max_tokens=9), stream.get_final_message()]
    for message in messages:
        _, text, *calls = message.content
        assert (text.text, [(c.name, c.input) for c in calls]) == (TEXT, CALLS)
        assert message.stop_reason == "tool_use"


def test_boto3_reads_it(url):
    client = boto3.client(
        "bedrock-runtime",
        "us-east-1",
        endpoint_url=url,
        aws_access_key_id="a",
        aws_secret_access_key="b",
    )
    blocks = client.converse(modelId="m", **CONVERSE)["output"]["message"]["content"]
    assert [(b["toolUse"]["name"], b["toolUse"]["input"]) for b in blocks[2:]] == CALLS
    events = client.converse_stream(modelId="m", **CONVERSE)["stream"]
    deltas = [
        event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event
    ]
    assert (deltas[1]["text"], deltas[2]["toolUse"]["input"]) == (TEXT, '{"order": 1042}')


def test_ollama_reads_it(url):
    client = ollama.Client(url)
    for chunks in ([client.chat(**ASK)], list(client.chat(**ASK, stream=True))):
        message = chunks[0].message
        calls = [(call.function.name, call.function.arguments) for call in message.tool_calls]
        assert (message.content, calls, chunks[-1].done, chunks[-1].eval_count) == (
            TEXT,
            CALLS,
            True,
            5,
        )
    assert client.generate("m", "Hi").response == TEXT
    assert "".join(chunk.response for chunk in client.generate("m", "Hi", stream=True)) == TEXT


def test_cohere_reads_it(url):
    client = cohere.ClientV2("k", base_url=url)
    message = client.chat(**ASK).message
    calls = [
        (call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls
    ]
    assert (message.content[0].text, message.tool_plan, calls) == (TEXT, ANSWER.reasoning, CALLS)
    deltas = {
        e.type: e.delta for e in reversed(list(client.chat_stream(**ASK))) if hasattr(e, "delta")
    }
    assert deltas["content-delta"].message.content.text == TEXT
    assert deltas["tool-call-delta"].message.tool_calls.function.arguments == '{"order": 1042}'
    assert deltas["message-end"].finish_reason == "TOOL_CALL"
    older, ask = cohere.Client("k", base_url=url), {"model": "command-r", "message": "Hi"}
    for answer in (older.chat(**ask), list(older.chat_stream(**ask))[-1].response):
        assert (answer.text, [(c.name, c.parameters) for c in answer.tool_calls]) == (TEXT, CALLS)


def test_googles_sdk_reads_an_interaction(url):
    client = genai.Client(api_key="k", vertexai=False, http_options={"base_url": url})
    _, output, *calls = client.interactions.create(model="m", input="Hi").steps
    assert (output.content[0].text, [(c.name, c.arguments) for c in calls]) == (TEXT, CALLS)
    events = list(client.interactions.create(model="m", input="Hi", stream=True))
    deltas = [event.delta for event in events if event.event_type == "step.delta"]
    assert (deltas[1].text, deltas[2].arguments) == (TEXT, '{"order": 1042}')
    assert events[-1].interaction.status == "requires_action"
