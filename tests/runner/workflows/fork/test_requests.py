import json

import pytest

from replay_mocks.exchange import Body, Exchange, Request
from replay_runner.calls.providers.decode import decode
from replay_runner.engine.live.hosted import hosted_tools
from replay_runner.workflows.fork.edits import value_of
from replay_runner.workflows.fork.rewriting import Rewriting

USER = {"role": "user", "content": "Hi"}
CALLS = {
    "/v1/chat/completions": {
        "model": "old",
        "messages": [{"role": "developer", "content": "Old."}, USER],
    },
    "/v1/responses": {"model": "old", "input": [{"role": "system", "content": "Old."}, USER]},
    "/v1/messages": {"model": "old", "max_tokens": 9, "system": "Old.", "messages": [USER]},
    "/v1beta/models/old:generateContent?alt=sse": {
        "system_instruction": {"parts": [{"text": "Old."}]},
        "contents": [{"role": "user", "parts": [{"text": "Hi"}]}],
    },
    "/model/us.old%3A0/converse": {
        "system": [{"text": "Old."}],
        "messages": [{"role": "user", "content": [{"text": "Hi"}]}],
    },
}


def rewritten(path, **changes):
    request = Request(
        method="POST", url=f"https://api.test{path}", body=Body(json.dumps(CALLS[path]).encode())
    )
    return Rewriting(**changes).of(request)


@pytest.mark.parametrize("path", CALLS)
def test_the_prompt_and_the_model_change_in_each_api(path):
    call = decode(Exchange(request=rewritten(path, prompt="New.", model="new:1")))
    assert (call.model, [message.text for message in call.messages]) == ("new:1", ["New.", "Hi"])


def test_parameters_are_set_by_path_and_removed_by_null():
    request = rewritten("/v1/messages", parameters={"thinking.budget": 5, "max_tokens": None})
    body = json.loads(request.body.read())
    assert body["thinking"] == {"budget": 5} and "max_tokens" not in body


@pytest.mark.parametrize(
    "body",
    [
        {"tools": [{"type": "mcp"}]},
        {"tools": [{"type": "function"}, {"type": "a_kind_not_known_today"}]},
        {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]},
        {"tools": [{"functionDeclarations": [], "googleSearch": {}}]},
        {"tools": {"codeExecution": {}}},
        {"tools": ["web_search"]},
        {"toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]}},
        {"mcp_servers": [{"url": "https://shop.test"}]},
        {"web_search_options": {}},
        {"input": [{"type": "additional_tools", "role": "developer", "tools": [{"type": "mcp"}]}]},
        {"input": [{"type": "user_input", "added_tools": [{"type": "google_search"}]}]},
        {"models": ["plain", "other:online"]},
        {"prompt": {"id": "pmpt_1"}},
    ],
    ids=json.dumps,
)
def test_what_a_provider_would_run_is_found(body):
    assert hosted_tools(body, "m")


def test_tools_that_the_agent_runs_are_not():
    tools = [
        {"type": "function", "function": {"name": "refund"}},
        {"name": "refund", "input_schema": {}},
        {"type": "bash_20250124", "name": "bash"},
        {"functionDeclarations": [{"name": "refund"}]},
        {"name": "refund", "description": "Pays back.", "parameter_definitions": {}},
    ]
    assert not hosted_tools({"prompt": "Say hello"}, "m")
    assert not hosted_tools({"tools": tools, "toolConfig": {"tools": [{"toolSpec": {}}]}}, "m")


@pytest.mark.parametrize("text", ["NaN", '{"total": NaN}', "[1, -Infinity]", "plain"])
def test_a_value_that_is_not_json_stays_text(text):
    assert value_of(text) == text
