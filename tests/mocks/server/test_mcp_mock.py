"""The MCP mock, with no transport."""

import asyncio
import json

import pytest

from replay_mocks.server.mcp_mock import McpMock
from replay_mocks.server.mcp_session import Session
from tests.support.mocks import STATELESS_META, assert_valid, mcp_data, request, tool_call

QUESTION = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
YES, NO = {"action": "accept", "content": {}}, {"action": "decline"}


def talk(mock, message, answer=None):
    """All that the mock sends for one message, with its reply last."""
    session, sent = Session(mock), []

    async def send(document):
        sent.append(document)
        if "id" in document:
            reply = {"jsonrpc": "2.0", "id": document["id"], "result": answer}
            await session.take(json.dumps(reply).encode(), send)

    data = message if isinstance(message, bytes) else json.dumps(message).encode()
    reply = asyncio.run(session.take(data, send))
    return [*sent, reply]


def call(mock, name, arguments=None, answer=None, **more):
    message = request(0, "tools/call", name=name, arguments=arguments or {}, **more)
    reply = talk(mock, message, answer)[-1]
    return reply.get("error") or reply["result"]["content"][0]["text"]


def asking(answer, text):
    question = {"method": "elicitation/create", "params": QUESTION, "is_request": True}
    return tool_call("close", {}, text, interim=[question | {"answer": {"result": answer}}])


def test_equal_calls_get_their_answers_in_order_and_then_the_last():
    calls = [tool_call("poll", {"job": job}, text) for job, text in ((1, "a"), (2, "x"), (1, "b"))]
    mock = McpMock(mcp_data(*calls))
    assert [call(mock, "poll", {"job": job}) for job in (2, 1, 2, 1.0, 1)] == list("xaxbb")


@pytest.mark.parametrize("arguments", [{"job": True}, {"job": "1"}, {}, {"job": 1, "all": None}])
def test_other_arguments_are_no_match(arguments):
    mock = McpMock(mcp_data(tool_call("pull", arguments, "x"), tool_call("poll", {"job": 1}, "a")))
    error = call(mock, "poll", arguments)
    assert error["code"] == -32602
    assert 'The nearest is tools/call "poll" with {"job": 1} (params.arguments' in error["message"]


def test_arguments_too_deep_to_compare_by_field_still_have_a_nearest_call():
    mock = McpMock(mcp_data(tool_call("pull", {}, "x"), tool_call("poll", {"job": 1}, "a")))
    error = call(mock, "poll", {"job": json.loads("[" * 300 + "]" * 300)})
    assert error["data"]["nearest"]["params"]["name"] == "poll"


def test_trace_context_does_not_count_but_other_metadata_does():
    mock = McpMock(mcp_data(tool_call("poll", {}, "a")))
    assert call(mock, "poll", _meta={"traceparent": "00-ab-cd-01", "progressToken": 4}) == "a"
    assert "tenant" in call(mock, "poll", _meta={"tenant": "b"})["message"]


def test_any_secret_stands_for_a_redacted_one_and_nothing_else_does():
    calls = [tool_call("open", {"dsn": f"db://ann:SECRET_{n}@main"}, n) for n in "ab"]
    mock = McpMock(mcp_data(*calls))
    assert call(mock, "open", {"dsn": "db://ann:SECRET_b@main"}) == "b"
    assert call(mock, "open", {"dsn": "db://ann:hunter2@main"}) == "a"
    assert call(mock, "open", {"dsn": "db://bob:hunter2@main"})["code"] == -32602


def test_progress_carries_the_live_token_and_needs_one():
    progress = {"method": "notifications/progress", "params": {"progressToken": 3, "progress": 1}}
    mock = McpMock(mcp_data(tool_call("slow", {}, "a", interim=[progress])))
    note, reply = talk(mock, request("0", "tools/call", name="slow", _meta={"progressToken": "t"}))
    assert (note["params"], reply["id"]) == ({"progressToken": "t", "progress": 1}, "0")
    assert [message["id"] for message in talk(mock, request(7, "tools/call", name="slow"))] == [7]


def test_the_result_follows_the_clients_answer():
    mock = McpMock(mcp_data(asking(YES, "closed"), asking(NO, "kept")))
    assert [call(mock, "close", answer=a) for a in (NO, YES, NO)] == ["kept", "closed", "kept"]


def test_a_refusal_never_gets_the_result_of_an_approval():
    error = call(McpMock(mcp_data(asking(YES, "closed"))), "close", answer=NO)
    assert 'result.action: recorded "accept", got "decline"' in error["message"]


def test_a_stateless_client_is_not_let_past_a_question():
    error = call(McpMock(mcp_data(asking(YES, "closed"))), "close", _meta=STATELESS_META)
    assert "elicitation/create, which a stateless client cannot take" in error["message"]


def test_a_stateless_recordings_question_reaches_both_kinds_of_client():
    question = {"method": "elicitation/create", "params": QUESTION}
    needs = {"resultType": "input_required", "inputRequests": {"q": question}, "requestState": "s"}
    retry = {"inputResponses": {"q": YES}, "requestState": "s"}
    first, second = (tool_call("close", {}, "closed", stateless=True) for _ in range(2))
    second["params"] |= retry
    mock = McpMock(mcp_data(first | {"outcome": {"result": needs}}, second))
    assert call(mock, "close", answer=YES) == "closed"
    assert call(mock, "close", answer=NO)["code"] == -32602
    (reply,) = talk(mock, request(1, "tools/call", name="close", _meta=STATELESS_META))
    assert reply["result"] == needs
    assert call(mock, "close", _meta=STATELESS_META, **retry) == "closed"


@pytest.mark.parametrize("ending", ["cancel", "close"])
def test_a_waiting_call_holds_up_no_other_and_ends_without_a_reply(ending):
    session = Session(McpMock(mcp_data(asking(YES, "closed"))))

    async def scene():
        sent = asyncio.Queue()

        def take(message):
            return session.take(json.dumps(message).encode(), sent.put)

        waiting = asyncio.create_task(take(request(0, "tools/call", name="close")))
        assert (await sent.get())["id"] == 0
        await take({"jsonrpc": "2.0", "id": "0", "result": YES})
        assert (await take(request("0", "ping")))["result"] == {}
        assert not waiting.done()
        if ending == "close":
            session.close()
        else:
            cancel = {"method": "notifications/cancelled", "params": {"requestId": 0}}
            await take({"jsonrpc": "2.0", **cancel})
        assert await waiting is None

    asyncio.run(scene())


def test_a_batch_gets_a_batch():
    notification = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    (replies,) = talk(McpMock(mcp_data()), [request(1, "ping"), notification, request("1", "ping")])
    assert [reply["id"] for reply in replies] == [1, "1"]
    assert_valid(replies, "2025-03-26", "JSONRPCBatchResponse")


@pytest.mark.parametrize(
    ("message", "code"),
    [
        (b"{", -32700),
        (b"\xff", -32700),
        (b"[]", -32600),
        ({"id": 1, "method": "ping"}, -32600),
        (request(None, "ping"), -32600),
        (request(1, "ping") | {"params": [1]}, -32600),
        (request(1, "tools/call", name=["x"], arguments=3, _meta=4), -32602),
        (request(1, "prompts/list"), -32601),
        (request(1, "server/discover", _meta=STATELESS_META), -32601),
        (request(1, "ping", _meta={"io.modelcontextprotocol/protocolVersion": "2099"}), -32022),
    ],
)
def test_bad_input_gets_a_proper_error(message, code):
    (reply,) = talk(McpMock(mcp_data(tool_call("poll", {}, "a"))), message)
    assert reply["error"]["code"] == code
    for revision in ("2025-11-25", "2026-07-28"):
        assert_valid(reply, revision, "JSONRPCErrorResponse")


def test_what_a_short_recording_lacks_is_worked_out_from_its_calls():
    mock = McpMock(mcp_data(tool_call("poll", {}, "a", stateless=True)))
    (greeting,) = talk(mock, request(1, "initialize", protocolVersion="2025-03-26"))
    (discovery,) = talk(mock, request(2, "server/discover", _meta=STATELESS_META))
    (listing,) = talk(mock, request(3, "tools/list", _meta=STATELESS_META))
    assert greeting["result"]["protocolVersion"] == "2025-03-26"
    assert discovery["result"]["capabilities"] == {"tools": {}}
    assert [tool["name"] for tool in listing["result"]["tools"]] == ["poll"]
    assert_valid(greeting["result"], "2025-03-26", "InitializeResult")
    assert_valid(discovery, "2026-07-28", "DiscoverResultResponse")
    assert_valid(listing, "2026-07-28", "ListToolsResultResponse")
