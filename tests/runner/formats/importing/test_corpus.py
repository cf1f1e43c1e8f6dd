"""Every trace file of the corpus imports, with the content that its own tool would read."""

import json

import pytest
from mitmproxy.io import FlowReader

from replay_mocks.matching.fields import body_fields
from replay_runner.calls.providers.decode import decode
from replay_runner.trace.events import Http
from tests.support import corpus
from tests.support.importing import imported

ROOT = corpus.FOLDER.parent
pytestmark = corpus.required


def files(folder):
    return pytest.mark.parametrize("path", sorted((ROOT / folder).glob("*")), ids=lambda p: p.name)


def said(exchange):
    call = decode(exchange)
    return call and (call.text, call.tool_calls, call.error, len(call.messages))


@files("vcr")
def test_a_cassette(tmp_path, path):
    result = imported(tmp_path, path)
    found, expected = result.trace.of_type(Http), corpus.exchanges(path.name)
    assert (result.format, result.trace.complete, len(found)) == ("vcr", True, len(expected))
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.response.status, said(ours)) == (theirs.response.status, said(theirs))
        assert [m.sender for m in ours.messages] == [m.sender for m in theirs.messages]
        if not ours.messages:
            assert ours.request.url == theirs.request.url
            assert body_fields(ours.request.body.read()) == body_fields(theirs.request.body.read())
        assert not any("REDACTED" in value for _, value in ours.request.headers)
    is_viewed_only = not found or bool(found[0].messages)
    assert result.document()["replayable"] != is_viewed_only


@files("har")
def test_a_har(tmp_path, path):
    entries = json.loads(path.read_bytes())["log"]["entries"]
    found = imported(tmp_path, path).trace.of_type(Http)
    assert sorted((e.request.url, e.response.status) for e in found) == sorted(
        (entry["request"]["url"], entry["response"]["status"]) for entry in entries
    )
    first = found[0].response.body.read()
    if "polly" in path.name:
        assert json.loads(first)["id"] == 1
    else:
        assert first.startswith(b"<") if found[0].response.status == 200 else first == b""


@files("mitmproxy")
def test_flows(tmp_path, path):
    with path.open("rb") as file:
        flows = list(FlowReader(file).stream())
    result = imported(tmp_path, path)
    assert sorted(
        (e.request.url, e.response.body.size if e.response else -1, e.error)
        for e in result.trace.of_type(Http)
    ) == sorted(
        (
            f.request.url,
            len(f.response.content) if f.response else -1,
            f.error.msg if f.error else "",
        )
        for f in flows
    )
    assert result.document()["replayable"] == ("incomplete" not in path.name)


@pytest.mark.parametrize(
    ("name", "roles", "tools", "answer", "replayable"),
    [
        ("otlp/agent-prism*", ["user"], 0, "Meta Platforms Inc.'s revenue in Q4", True),
        ("otlp/agentevals*", ["system", "user", "assistant", "tool"], 10, "There are two Helm", True),
        ("langfuse/*langgraph*", ["user", "user", "assistant", "tool"], 1, "The search for", True),
        ("langfuse/*openai-agents*", ["system", "user", "assistant", "tool"], 1, "The weather", True),
        ("langfuse/*claude*", ["user"], 0, "Great! Here's the current weather", False),
    ],
)  # fmt: skip
def test_spans(tmp_path, name, roles, tools, answer, replayable):
    (path,) = ROOT.glob(name)
    result = imported(tmp_path, path)
    last = list(filter(None, map(decode, result.trace.of_type(Http))))[-1]
    assert ([message.role for message in last.messages], len(last.tools)) == (roles, tools)
    assert last.text.startswith(answer) and last.usage.output_tokens
    assert result.document()["replayable"] == replayable


@pytest.mark.parametrize(
    ("name", "answers", "last_role", "replayable"),
    [
        ("misread/*vertex-ai*", ["**Langfuse**"], "user", True),
        ("misread/*vercel*", ["getWeather"], "user", True),
        ("misread/*agno*", ["duckduckgo_search", "To find out"], "tool", False),
        ("misread/*langgraph-js*", ["get_weather", "It's always sunny"], "tool", True),
        ("misread/*pydantic-ai*", ["Langfuse is"], "user", True),
        ("misread/*llamaindex*", ["Langfuse is"], "user", True),
        ("langsmith/*", ["Howdy!"], "user", True),
        ("atif/*", ["str_replace_editor", "finish"], "tool", True),
    ],
)
def test_the_frameworks_own_shapes(tmp_path, name, answers, last_role, replayable):
    (path,) = ROOT.glob(name)
    result = imported(tmp_path, path)
    calls = list(filter(None, map(decode, result.trace.of_type(Http))))
    for call, start in zip(calls, answers, strict=True):
        assert (call.tool_calls[0].name if call.tool_calls else call.text).startswith(start)
        assert "contents" not in call.parameters and "the span" not in call.messages[0].text
    assert (calls[-1].messages[-1].role, result.document()["replayable"]) == (last_role, replayable)
