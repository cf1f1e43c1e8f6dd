"""The MCP mock's rules for HTTP, held beside those of the official SDK."""

import asyncio
import json

import pytest
from mcp.shared import inbound

from replay_mocks.exchange import Body, Request
from replay_mocks.mcp import headers as mcp_headers
from replay_mocks.server.mcp_http import McpEndpoint
from replay_mocks.server.mcp_mock import McpMock
from replay_mocks.server.web import Reply
from tests.support.mocks import STATELESS_META, mcp_data, request, tool_call

SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "x-mcp-header": "City"},
        "order": {"type": "integer", "x-mcp-header": "Order"},
        "note": {"type": "string", "x-mcp-header": "Note"},
    },
}
ARGUMENTS = {"city": "Köln", "order": 42}
TOOLS = {"refund": {"name": "refund", "inputSchema": SCHEMA}}
CALL = request(1, "tools/call", name="refund", arguments=ARGUMENTS, _meta=STATELESS_META)


def page(name, **more):
    return {"method": "tools/list", "outcome": {"result": {"tools": [{"name": name}], **more}}}


def endpoint(*calls):
    listing = {"method": "tools/list", "outcome": {"result": {"tools": list(TOOLS.values())}}}
    calls = calls or (listing, tool_call("refund", ARGUMENTS, "done"))
    mock = McpEndpoint(McpMock(mcp_data(*calls)))

    def send(message=None, headers=(), method="POST", path="/mcp"):
        events = []

        async def take(event):
            events.append(event)

        asked = Request(
            method=method, url=f"http://localhost{path}", headers=tuple(dict(headers).items()),
            body=Body(json.dumps(message).encode()),
        )  # fmt: skip
        asyncio.run(mock(asked, Reply(take)))
        session = dict(events[0]["headers"]).get(b"mcp-session-id", b"").decode()
        return events[0]["status"], json.loads(events[1]["body"] or "{}"), session

    return send


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, 200),
        ({"mcp-param-order": "42.0"}, 200),
        ({"mcp-name": "=?base64?cmVmdW5k?="}, 200),
        ({"mcp-protocol-version": None}, 400),
        ({"mcp-protocol-version": "2025-11-25"}, 400),
        ({"mcp-method": "tools/list"}, 400),
        ({"mcp-name": None}, 400),
        ({"mcp-name": "look_up"}, 400),
        ({"mcp-name": "=?base64?!?="}, 400),
        ({"mcp-param-city": None}, 400),
        ({"mcp-param-order": "43"}, 400),
        ({"mcp-param-note": "a"}, 400),
    ],
    ids=str,
)
def test_headers_must_agree_with_a_stateless_body(change, status):
    headers = mcp_headers.for_request(CALL, TOOLS) | change
    headers = {name: value for name, value in headers.items() if value is not None}
    got, reply, _ = endpoint()(CALL, headers)
    assert (got, reply["id"]) == (status, 1)
    assert reply.get("error", {}).get("code") == (-32020 if status == 400 else None)
    route = inbound.classify_inbound_request(CALL, headers=headers)
    refusal = inbound.validate_mcp_param_headers(SCHEMA, ARGUMENTS, headers)
    assert (isinstance(route, inbound.InboundModernRoute) and not refusal) == (status == 200)


def test_a_session_is_known_from_its_greeting_until_it_is_deleted():
    send, ping = endpoint(), request(1, "ping")
    assert send(ping, {"mcp-session-id": "mock-1"})[0] == 404
    session = {"mcp-session-id": send(request(0, "initialize"))[2]}
    assert send(ping, session)[0] == 200
    assert send(ping, session | {"mcp-protocol-version": "1999-01-01"})[0] == 400
    assert [send(None, session, "DELETE")[0] for _ in range(2)] == [200, 404]
    assert send(ping, session)[0] == 404


@pytest.mark.parametrize("name", ["oauth-protected-resource/mcp", "oauth-authorization-server"])
def test_there_is_no_oauth_metadata(name):
    assert endpoint()(method="GET", path=f"/.well-known/{name}")[0] == 404


def test_an_empty_cursor_names_a_page_for_every_client():
    def names(send, *cursors):
        asked = (request(1, "tools/list", **cursor) for cursor in cursors)
        return "".join(send(message)[1]["result"]["tools"][0]["name"] for message in asked)

    empty = {"cursor": ""}
    paged = endpoint(page("a", nextCursor=""), page("b") | {"params": empty})
    assert names(paged, {}, empty, {}, empty) == "abab"
    assert names(endpoint(page("a")), empty) == "a"
    assert names(endpoint(page("a") | {"params": empty}), {}) == "a"
