import asyncio

import pytest

from replay_mocks.server import data, override_file
from replay_mocks.server.data import HttpCall, MockError
from replay_mocks.server.mcp_mock import McpMock
from tests.support.mocks import assert_valid, mcp_data, request, tool_call

TOOLS = [
    {"name": "refund", "inputSchema": {"properties": {"order": {}, "note": {}}}},
    {"name": "look_up", "outputSchema": {"properties": {"total": {}}}},
]
SHOP = mcp_data(
    {"method": "tools/list", "outcome": {"result": {"tools": TOOLS}}},
    {"method": "prompts/get", "params": {"name": "sorry"}, "outcome": {"result": {}}},
    {"method": "resources/read", "params": {"uri": "shop://a"}, "outcome": {"result": {}}},
    tool_call("refund", {"order": 42}, "first"),
    tool_call("refund", {"order": 42}, "second"),
)
API = data.MockData(
    format=1,
    kind="http",
    server="shop.test",
    placeholder_prefix="SECRET_",
    http=(
        HttpCall(method="GET", url="http://shop.test/orders?a=1", status=200, chunks=(b"\xff",)),
    ),
)


@pytest.fixture
def load(tmp_path):
    def load(text, recorded=SHOP, encoding="utf-8"):
        (tmp_path / "rules.toml").write_bytes(text.encode(encoding))
        return override_file.load(tmp_path / "rules.toml", recorded)

    return load


def ask(mock, method, **params):
    return asyncio.run(mock.answer(request(1, method, **params), None))


def test_a_rule_that_is_used_up_leaves_the_recorded_answers(load, monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    rules = load("""
        [[mcp]]
        tool = "refund"
        arguments = { order = 7 }
        text = "seven"
        [[mcp]]
        tool = "refund"
        error = { message = "down" }
        times = 1
        [[mcp]]
        tool = "refund"
        delay = 2
    """)
    mock = McpMock(SHOP, rules.mcp)
    failed, *later = (
        ask(mock, "tools/call", name="refund", arguments=arguments)
        for arguments in ({"order": 42}, {"order": 42}, {"order": 7, "note": "x"})
    )
    assert failed["error"] == {"code": -32603, "message": "down"}
    assert [reply["result"]["content"][0]["text"] for reply in later] == ["first", "seven"]
    assert waits == [0, 2, 0]


@pytest.mark.parametrize(
    ("rule", "definition"),
    [
        ('tool = "refund"\ntext = "né"', "CallToolResult"),
        ('tool = "refund"\ntool_error = "né"', "CallToolResult"),
        ('tool = "look_up"\njson = { total = "né" }', "CallToolResult"),
        ('prompt = "sorry"\ntext = "né"', "GetPromptResult"),
        ('resource = "shop://a"\ntext = "né"', "ReadResourceResult"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_short_answers_become_whole_results(load, rule, definition, encoding):
    rules = load(f"[[mcp]]\n{rule}", encoding=encoding).mcp
    method, params = rules[0].target
    result = ask(McpMock(SHOP, rules), method, **params)["result"]
    assert "né" in repr(result)
    assert result.get("isError", False) == ("tool_error" in rule)
    assert_valid(result, "2025-06-18", definition)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[mpc]]; tool = "refund"', "unknown table 'mpc'. Did you mean 'mcp'?"),
        ('[mcp]; tool = "refund"', "start each rule with [[mcp]], in double brackets"),
        (
            '[[mcp]]; tool = "refund"; dealy = 1',
            "rule 1: unknown key 'dealy'. Did you mean 'delay'?",
        ),
        ('[[mcp]]; tool = "refnud"; delay = 1', "unknown tool 'refnud'. Did you mean 'refund'?"),
        ('[[mcp]]; tool = "refund"; delay = 1; arguments.ordr = 1', "Did you mean 'order'?"),
        ('[[mcp]]; method = "tool/list"; delay = 1', "Did you mean 'tools/list'?"),
        ('[[mcp]]; tool = "refund"; error.mesage = "a"', "Did you mean 'message'?"),
        ('[[mcp]]; tool = "refund"; error = "a"', "error: it must be a table"),
        ('[[mcp]]; tool = "refund"; delay = "1s"', "delay: it must be a number"),
        ('[[mcp]]; tool = "refund"; delay = -1', "delay: Input should be greater"),
        ('[[mcp]]; tool = "refund"', "it changes nothing"),
        ("[[mcp]]; delay = 1", "exactly one of tool, prompt, resource and method"),
        ('[[mcp]]; tool = "refund"; text = "a"; tool_error = "b"', "only one of"),
        ('[[mcp]]; tool = "refund"; result.total = 1', "needs a list named content"),
        ('[[mcp]]; tool = "refund"; json.day = 2026-01-02', "Put the value in quotes"),
        ('[[mcp]]; tool = "refund"; json.total = nan', "finite number"),
        ('[[mcp]]; tool = "look_up"; text = "a"', "has an output schema"),
        ("[[mcp]]; tool = refund", "not valid TOML: Invalid value (at line 2"),
        ('[[http]]; path = "/order"; status = 500', "Did you mean '/orders'?"),
        ('[[http]]; path = "/orders?a=1"; status = 500', "path takes no query"),
        ('[[http]]; path = "/orders"; method = "put"; status = 500', "unknown method 'PUT'"),
        ('[[http]]; pth = "/orders"; status = 500', "Did you mean 'path'?"),
        ('[[http]]; path = "/orders"; status = 500; headers.a = "b\\n"', "a header cannot hold"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(MockError, match=r"rules\.toml") as raised:
        load(text.replace("; ", "\n"), API if "http" in text else SHOP)
    assert message in str(raised.value)


def test_rules_of_the_other_kind_are_refused(load):
    with pytest.raises(MockError, match=r"takes \[\[mcp\]\] rules"):
        load('[[http]]\npath = "/orders"\nstatus = 500')


def test_the_data_file_keeps_bytes_and_refuses_a_newer_format(tmp_path):
    path = tmp_path / "mock.json"
    path.write_text(API.text())
    assert data.load(path) == API
    path.write_text(API.text().replace('"format": 1', '"format": 2'))
    with pytest.raises(MockError, match="has format 2, and this version reads up to 1"):
        data.load(path)
