"""Unmodified agents on real client libraries, which call the providers by their real host names."""

import pytest

from tests.support import clients, corpus, providers

CLIENTS = [clients.OPENAI, clients.ANTHROPIC, clients.LANGGRAPH, clients.CURL, clients.LLM]
MODELS = {"openai": "gpt-4o-mini", "anthropic": "claude-haiku-4-5"}
URLS = {
    "openai": "https://api.openai.com/v1/chat/completions",
    "anthropic": "https://api.anthropic.com/v1/messages",
}


def of_kind(kind, trace):
    return [event for event in trace["events"] if event["kind"] == kind]


def output_of(trace):
    return "".join(event["text"] for event in of_kind("stdout", trace))


def tool_calls(event):
    return [(call["name"], call["arguments"]) for call in event["llm"]["tool_calls"]]


def tokens(event):
    return event["llm"]["usage"]["input_tokens"], event["llm"]["usage"]["output_tokens"]


def assert_whole_conversation(trace, client):
    assert trace["complete"]
    assert output_of(trace) == client.output
    refused, asking, answering = calls = of_kind("llm", trace)
    assert [call["status"] for call in calls] == [429, 200, 200]
    assert {(call["url"], call["llm"]["provider"], call["llm"]["model"]) for call in calls} == {
        (URLS[client.provider], client.provider, MODELS[client.provider])
    }
    assert (asking["call"], asking["attempt"]) == (refused["step"], 2)
    assert tool_calls(asking) == [(providers.TOOL, {"order_id": id}) for id in providers.ORDERS]
    assert (answering["llm"]["text"], tool_calls(answering)) == (providers.ANSWER, [])
    assert tokens(answering) == (providers.INPUT_TOKENS, providers.OUTPUT_TOKENS)
    assert [(event["url"], event["status"]) for event in of_kind("http", trace)] == [
        ("https://shop.example/orders/status", 200)
    ] * 2


def reproduce(project):
    report = project.replay()
    assert report["verdict"] in ("identical", "equivalent")
    assert (report["backend"], report["divergences"]) == (project.backend, [])
    return project.show(report["replay_id"])


@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
def test_an_agent_is_reproduced_and_a_changed_word_is_located(client, backend, project, server):
    providers.serve(server)
    client.install(project)
    assert project.record(*client.command).stdout == client.output
    assert len(server.requests) == 5
    server.stop()
    recorded = project.show()
    assert_whole_conversation(recorded, client)

    assert_whole_conversation(reproduce(project), client)

    client.change_one_word(project)
    divergences = project.diverges()
    if client in (clients.CURL, clients.LLM):  # the prompt is an argument of a command
        (first,) = divergences
        assert first["cause"] == "command changed" and clients.NEW_WORD in first["replayed"]
        return
    assert [(found["step"], found["path"], found["cause"]) for found in divergences] == [
        (of_kind("llm", recorded)[0]["step"], client.prompt_path, "system prompt changed")
    ]
    assert client.is_the_change(divergences[0])


@corpus.required
def test_real_provider_bytes_are_reproduced(backend, project, server):
    exchanges = corpus.exchanges("pydantic-ai__test_run_stream_sync_streams_real_model")
    streams = [exchange.response.body.read() for exchange in exchanges]
    unsent = iter(streams)
    server.routes["/v1/chat/completions"] = lambda request: request.stream(
        next(unsent).splitlines(keepends=True)
    )
    project.env |= clients.FAKE_KEYS
    project.add_agent("clients/capitals.py")
    answer = "The capital of the UK is London."
    printed = f"get_capital(UK) = London\n{answer}\n"
    assert project.record("python", "capitals.py").stdout == printed
    server.stop()

    for trace in (project.show(), reproduce(project)):
        asking, answering = calls = of_kind("llm", trace)
        assert output_of(trace) == printed
        assert (tool_calls(asking), tokens(asking)) == (
            [("get_capital", {"country": "UK"})],
            (53, 15),
        )
        assert (answering["llm"]["text"], tokens(answering)) == (answer, (78, 9))
        steps = [project.show(trace["id"], call["step"])["events"][0] for call in calls]
        assert [step["response"]["text"].encode() for step in steps] == streams
