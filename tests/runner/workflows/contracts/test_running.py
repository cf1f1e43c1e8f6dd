"""Checks of a server that already runs, and that uses the freedoms of streamable HTTP."""

import asyncio
import json

import pytest

from replay_runner.workflows.contracts.format import Contract
from replay_runner.workflows.contracts.report import Tally
from replay_runner.workflows.contracts.running import RunningServer
from replay_runner.workflows.contracts.trial import Trial

RESULT = {"content": []}


def reply(id, result):
    return json.dumps({"jsonrpc": "2.0", "id": id, "result": result})


@pytest.fixture
def check(server):
    def check(on_call, on_resume=None, version="2025-11-25", pages=None, **call):
        def answer(handler):
            if handler.command == "GET":
                last_id = handler.headers["Last-Event-ID"]
                return on_resume(handler, last_id) if last_id else handler.reply(b"", 405)
            asked = json.loads(handler.seen.body)
            if asked["method"] == "tools/call":
                return on_call(handler, asked["id"])
            if "id" not in asked:
                return handler.reply(b"", 202)
            if pages and asked["method"] == "tools/list":
                outcome = pages[asked["params"].get("cursor")]
                return {"jsonrpc": "2.0", "id": asked["id"], **outcome}
            tools = [{"name": "work", "inputSchema": {"type": "object"}}]
            return handler.reply(
                reply(asked["id"], {"protocolVersion": version, "tools": tools}).encode()
            )

        server.default = answer
        session = {
            "trace": "a", "protocol_version": "2025-11-25", "workspace": "/w", "started": 1, "ended": 2,
            "calls": [{"number": 1, "tool": "work", "result_shape": {}} | call],
        }  # fmt: skip
        tools = {"work": {"calls": 1, "traces": 1}}
        contract = Contract(format=1, server="s", traces=["a"], tools=tools, sessions=[session])
        tally = Tally(contract)
        trial = Trial(contract, 0, RunningServer(server.url), tally, 20)
        asyncio.run(trial.run({place for place, _ in contract.calls()}))
        return tally.report("", str)

    return check


def stream(handler, text):
    handler.reply(text.encode(), 200, {"Content-Type": "text/event-stream"})


def plain(handler, id):
    handler.reply(reply(id, RESULT).encode())


def reasons(report):
    return [finding.message.partition(" breaks")[0] for finding in report.findings]


def test_a_stream_that_the_server_closes_is_resumed(check):
    def on_resume(handler, last_id):
        done = f"data: {reply(int(last_id[1:]), RESULT)}\r\r"
        stream(handler, f"id: b{last_id[1:]}\n\n" if last_id[0] == "a" else done)

    report = check(
        lambda handler, id: stream(handler, f"id: a{id}\nretry: 1\ndata:\n\n"), on_resume
    )
    assert (report.verdict, report.tools[0].checked_calls) == ("passed", 1)


def test_a_stream_that_cannot_be_resumed_is_breaking(check):
    report = check(
        lambda handler, _: stream(handler, "id: a\nretry: 1\ndata:\n\n"),
        lambda handler, _: handler.reply(b"", 404),
    )
    assert reasons(report) == ["an answer with no MCP reply"]


def test_a_reply_with_another_id_is_no_reply(check):
    assert reasons(check(lambda handler, id: plain(handler, id + 1))) == [
        "an answer with no MCP reply"
    ]


@pytest.mark.parametrize(
    ("version", "verdict"), [("2025-06-18", "compatible"), ("1.0", "breaking"), (None, "breaking")]
)
def test_only_a_known_revision_is_compatible(check, version, verdict):
    assert check(plain, version=version).verdict == verdict


def test_a_task_must_still_be_one(check):
    assert reasons(check(plain, as_task=True)) == ["a plain result in place of a task"]


def test_a_call_with_no_recorded_result_is_not_counted_as_checked(check):
    report = check(plain, as_task=True, result_shape=None)
    assert report.tools[0].status == "not called"
    assert report.not_checked == ("calls of `work` whose result the agent never got",)


def page(name, **more):
    return {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}}], **more}}


@pytest.mark.parametrize(
    "pages",
    [
        {None: page("other", nextCursor=""), "": page("work")},
        {None: page("work", nextCursor=""), "": page("work", nextCursor="")},
        {
            None: page("other", nextCursor="2"),
            "2": page("work", nextCursor=""),
            "": page("other", nextCursor="2"),
        },
        {None: page("work", nextCursor=""), "": {"error": {"code": -32602, "message": "no"}}},
    ],
    ids=["a page", "the end", "the end of two pages", "the end, and refused"],
)
def test_an_empty_cursor_is_followed_until_it_gives_nothing_new(check, pages):
    report = check(plain, pages=pages)
    assert (report.verdict, report.tools[0].checked_calls) == ("passed", 1)
