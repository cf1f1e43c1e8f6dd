"""Forms that MCP and SSE allow, and that the SDKs' own servers seldom send."""

import asyncio
import json
from unittest.mock import AsyncMock

import pytest

from replay_mocks import answers
from replay_mocks.codecs import sse
from replay_mocks.exchange import Body, Exchange, Request, Response
from replay_mocks.mcp.calls import calls_in
from replay_mocks.mcp.live_ids import LiveIds
from replay_mocks.mcp.stdio import Router
from replay_mocks.server.mcp_http import McpEndpoint
from replay_mocks.server.mcp_mock import McpMock
from tests.support.mocks import STATELESS_META, mcp_data, request

SESSION = (("mcp-session-id", "s"),)
LOG = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "working"}}


def line(message):
    return json.dumps(message).encode()


def reply(id, **result):
    return {"jsonrpc": "2.0", "id": id, "result": result}


def notice(name, **params):
    return {"jsonrpc": "2.0", "method": f"notifications/{name}", "params": params}


def of_subscription(id):
    return {"io.modelcontextprotocol/subscriptionId": id}


def event(message, id="", indent=None, end="\n"):
    lines = [f"data: {text}" for text in json.dumps(message, indent=indent).split("\n")]
    return end.join([f"id: {id}", *lines, "", ""]).encode()


def post(message):
    return Request(method="POST", url="http://m.test/", headers=SESSION, body=Body(line(message)))


def resume(last_id):
    return Request(
        method="GET", url="http://m.test/", headers=(*SESSION, ("Last-Event-ID", last_id))
    )


def exchange(asked, data, headers=(), **fields):
    """Answered a byte at a time."""
    chunks = ((1, 0),) * len(data)
    response = Response(status=200, headers=headers, body=Body(data), chunks=chunks)
    return Exchange(request=asked, response=response, **fields)


def replayed(recorded, live):
    answer = answers.prepare(recorded, recorded.response, post(live), {})
    return [json.loads(event.data) for event in sse.parse(b"".join(answer.wire))]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_message_may_span_the_data_lines_of_its_event(end):
    sent = [LOG, reply(1, text=" a  b ")]
    recorded = exchange(
        post(request(1, "tools/call")), b"".join(event(m, indent=2, end=end) for m in sent)
    )
    (call,) = calls_in([recorded])
    assert [*call.interim, call.reply] == sent
    assert replayed(recorded, request(7, "tools/call")) == [LOG, reply(7, text=" a  b ")]


def test_a_subscription_is_named_by_the_live_id():
    def stream(id):
        return [
            notice("subscriptions/acknowledged", notifications={}, _meta=of_subscription(id)),
            notice("tools/list_changed", _meta=of_subscription("another")),
            notice("cancelled", requestId=id),
            reply(id, _meta=of_subscription(id)),
        ]

    recorded = exchange(post(request(0, "subscriptions/listen")), b"".join(map(event, stream(0))))
    assert replayed(recorded, request("listen-2", "subscriptions/listen")) == stream("listen-2")


def test_a_server_that_cancels_its_own_request_keeps_that_id():
    cancelled = notice("cancelled", requestId=0)
    recorded = exchange(post(request(0, "tools/call")), event(cancelled))
    assert replayed(recorded, request(7, "tools/call")) == [cancelled]


def test_a_call_goes_on_in_the_streams_that_resume_it():
    first, second = calls_in(
        [
            exchange(post(request(1, "tools/call")), b"id: a1\ndata:\n\n"),
            exchange(post(request(2, "tools/call")), b"id: b1\ndata:\n\n"),
            exchange(resume("a1"), event(LOG, "a2")),
            exchange(resume("a2"), event(reply(1), "a3")),
        ]
    )
    assert (first.interim, first.reply, second.interim, second.reply) == ([LOG], reply(1), [], None)


def served(recording, live):
    """The bytes of each answer, once every live request has come."""
    ids = LiveIds(recording)
    for recorded, asked in zip(recording, live, strict=True):
        ids.pair(recorded, asked)
    for recorded, asked in zip(recording, live, strict=True):
        answer = answers.prepare(recorded, recorded.response, asked, {})
        assert "content-length" not in dict(answer.headers)
        yield b"".join(ids.echo(recorded, data) for data in answer.wire)


def test_a_resumed_stream_echoes_the_live_ids_of_its_own_session():
    def call(id, session=SESSION):
        asked = post(request(id, "tools/call", _meta={"progressToken": f"t{id}"}))
        return asked.model_copy(update={"headers": session})

    def stream(id):
        return [notice("progress", progressToken=f"t{id}"), request(1, "ping"), reply(id)]

    data, other = b"".join(map(event, stream(1))), (("mcp-session-id", "other"),)
    headers = ("content-type", "text/event-stream"), ("content-length", str(len(data)))
    recording = [
        exchange(call(1), b"id: a1\ndata:\n\n", step=1),
        exchange(call(1, other), b"", step=2),
        exchange(resume("a1"), data, headers, step=3),
    ]
    *_, resumed = served(recording, [call("seven"), call(8, other), resume("a1")])
    assert [json.loads(event.data) for event in sse.parse(resumed)] == stream("seven")


def test_on_stdio_news_names_the_live_subscription_during_any_call():
    def session(first, second, call):
        def news(id):
            return notice("tools/list_changed", _meta=of_subscription(id))

        return [
            (request(first, "subscriptions/listen"), [news(first)]),
            (request(second, "subscriptions/listen"), [news(second)]),
            (request(call, "tools/call"), [news(first), news(second), reply(call)]),
        ]

    def asking(message):
        return Request(method="STDIO", url="mcp://shop/", body=Body(line(message)))

    recording = [
        exchange(asking(asked), b"".join(line(m) + b"\n" for m in sent), step=n, address="shop:1")
        for n, (asked, sent) in enumerate(session(0, 1, 2), 1)
    ]
    live = session(1, 2, 0)  # each id is another's old one
    sent = served(recording, [asking(asked) for asked, _ in live])
    assert [list(map(json.loads, data.splitlines())) for data in sent] == [s for _, s in live]


def test_each_call_of_a_batch_gets_its_own_messages():
    asked = [
        notice("initialized"),
        *(request(n, "tools/call", _meta={"progressToken": n}) for n in (1, 2, 3)),
    ]
    progress = notice("progress", progressToken=2)
    unread = {"jsonrpc": "2.0", "id": None, "error": {"code": -32600, "message": "Bad"}}
    data = event([progress, LOG]) + event([reply(2), reply(1), unread])
    assert [(call.interim, call.reply) for call in calls_in([exchange(post(asked), data)])] == [
        ([], None), ([], reply(1)), ([progress], reply(2)), ([LOG], unread),
    ]  # fmt: skip


def test_an_endpoint_that_is_no_url_starts_no_session():
    stream = b"event: endpoint\ndata: http://[\n\n"
    assert calls_in([exchange(resume(""), stream, (("content-type", "text/event-stream"),))]) == []


def test_an_error_may_have_no_id():
    error = {"jsonrpc": "2.0", "error": {"code": -32600, "message": "No such session"}}
    (call,) = calls_in([exchange(post(request(1, "tools/call")), line(error))])
    assert (call.interim, call.reply) == ([], error)


def test_subscriptions_and_cancelled_calls_do_not_take_the_lines_of_others():
    router, listen = Router(), "subscriptions/listen"
    asked = [request(1, "tools/call"), request(2, listen), request(3, listen)]
    asked += [request(4, "tools/call"), notice("cancelled", requestId=4)]
    for call, message in enumerate(asked, 11):
        router.asked(call, line(message))
    sent = [LOG, reply(1), notice("tools/list_changed", _meta=of_subscription(2)), reply(4)]
    sent.append(notice("cancelled", requestId=2))
    assert [router.route(line(message))[0] for message in sent] == [11, 11, 12, 14, 12]


@pytest.mark.parametrize(("code", "status"), [(-32020, 400), (-32021, 400), (-32602, 200)])
def test_a_stateless_error_has_the_status_that_the_schema_demands(code, status):
    outcome = {"error": {"code": code, "message": "No"}}
    mock = McpMock(mcp_data({"method": "tools/list", "stateless": True, "outcome": outcome}))
    answer = AsyncMock(has_started=False)
    headers = ("mcp-protocol-version", "2026-07-28"), ("mcp-method", "tools/list")
    asked = post(request(1, "tools/list", _meta=STATELESS_META))
    asyncio.run(McpEndpoint(mock)(asked.model_copy(update={"headers": headers}), answer))
    sent_status, _, body = answer.whole.call_args.args
    assert (sent_status, json.loads(body)["error"]["code"]) == (status, code)
