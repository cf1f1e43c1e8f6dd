"""The guard on hosted tools, with the shapes of Anthropic's and OpenAI's SDKs."""

import pytest

from replay_runner.engine.live.hosted import hosted_tools

REFUND = {"name": "refund", "input_schema": {}}
SEARCH = {"type": "web_search_20260318", "name": "web_search"}


def addition(**tool):
    return {"type": "tool_addition", "tool": tool}


def said(*blocks):
    return {
        "messages": [{"role": "user", "content": "Hi"}, {"role": "system", "content": list(blocks)}]
    }


def shell(place):
    return {"type": "shell", "environment": {"type": place}}


@pytest.mark.parametrize(
    ("body", "name"),
    [
        (said(addition(type="tool_definition", definition=SEARCH)), SEARCH["type"]),
        (said(addition(type="mcp_toolset_reference", server_name="shop")), "mcp_toolset_reference"),
        (said(addition(type="not_known_today")), "not_known_today"),
        (
            said(
                {
                    "type": "compaction",
                    "tool_changes": [addition(type="tool_definition", definition=SEARCH)],
                }
            ),
            SEARCH["type"],
        ),
        ({"thread": {"type": "continue", "previous_message_id": "msg_1"}}, "thread"),
        ({"additionalModelRequestFields": {"mcp_servers": [{}]}}, "mcp_servers"),
        (
            {"tools": [{"type": "namespace", "tools": [{"type": "function"}, {"type": "mcp"}]}]},
            "mcp",
        ),
        ({"tools": [shell("container_auto")]}, "shell.container_auto"),
        ({"tools": [{"type": "shell"}]}, "shell"),
    ],
)
def test_each_is_found_and_can_be_allowed_by_its_name(body, name):
    assert [found.name for found in hosted_tools(body, "m")] == [name]
    assert hosted_tools(body, "m", [name]) == []


@pytest.mark.parametrize(
    "body",
    [
        said(addition(type="tool_definition", definition=REFUND)),
        said(addition(type="tool_reference", name="refund"), {"type": "tool_removal", "tool": {}}),
        said({"type": "tool_use", "name": "plan", "input": {"tools": [SEARCH]}}),
        {"tools": [{"type": "namespace", "tools": [{"type": "function"}, {"type": "custom"}]}]},
        {"tools": [shell("local"), {"type": "tool_search", "execution": "client"}]},
        {"tools": [{"type": "browser_toolset_20260801"}, {"type": "wait_20261101"}]},
    ],
)
def test_what_the_agent_runs_itself_is_let_through(body):
    assert hosted_tools(body, "m") == []


def test_allowing_one_allows_no_other():
    body = {
        "tools": [
            {"googleSearch": {}, "urlContext": {}},
            {"type": "shell"},
            shell("container_auto"),
        ]
    }
    assert list(map(str, hosted_tools(body, "sonar", ["googleSearch", "shell"]))) == [
        "the tool `urlContext`", "the tool `shell.container_auto`", "the model `sonar`",
    ]  # fmt: skip
