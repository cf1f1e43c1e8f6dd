"""The ways in which a call can go wrong."""

import re
from typing import Literal, get_args

from replay_mocks import answers
from replay_mocks.codecs import jsonrpc
from replay_mocks.exchange import Body, Exchange, header
from replay_mocks.protocols import is_http, protocol_of, wire, wire_protocol_of
from replay_runner.calls.call import Call
from replay_runner.workflows.fork import edits

type Fault = Literal["429", "500", "timeout", "cut", "malformed", "error"]

FAULTS: tuple[Fault, ...] = get_args(Fault.__value__)
WORDS: dict[Fault, str] = {
    "429": "a 429",
    "500": "a 500",
    "timeout": "a timeout",
    "cut": "a cut stream",
    "malformed": "malformed JSON",
    "error": "a tool error",
}
MESSAGE = "injected by Replay Runner"
_STREAMED = re.compile(r"event-stream|ndjson|stream\+json")
_DOCUMENT = re.compile(rb"\{.*\}|\[.*\]")


def _broken_json(exchange: Exchange) -> bytes | None:
    """The body with its document, or that of its first event, cut off in the middle."""
    response = exchange.response
    if not response:
        return None
    data, kind = response.body.read(), header(response.headers, "content-type")
    if protocol_of(exchange).has_whole_messages or _STREAMED.search(kind):
        found = _DOCUMENT.search(data)
        return data[: (found.start() + found.end()) // 2] + data[found.end() :] if found else None
    is_json = data.lstrip()[:1] in (b"{", b"[")
    return data.strip()[: max(len(data.strip()) // 2, 1)] if is_json else None


def applies(fault: Fault, exchange: Exchange, call: Call) -> bool:
    if call.kind in ("other", "approval") or exchange.ending == "open":
        return False
    if call.kind == "service":
        return exchange.ending == "complete" and fault in ("timeout", "cut", "error")
    if fault == "error" or call.kind == "tool":
        return fault == "error" and call.kind in ("mcp", "tool")
    if fault == "malformed":
        return _broken_json(exchange) is not None
    if fault == "cut" and not (exchange.response and exchange.response.body.size > 1):
        return False
    return fault == "timeout" or is_http(exchange)


def inject(fault: Fault, exchange: Exchange, call: Call) -> Exchange:
    if fault == "timeout":
        return exchange.model_copy(update={"response": None, "ending": "open"})
    if protocol := wire_protocol_of(exchange):
        if fault == "error":
            return edits.answered_with(exchange, wire.answer_of(protocol.error(MESSAGE), 400))
        lost = {"response": None, "ending": "dropped", "error": MESSAGE}
        return exchange.model_copy(update=lost | {"ended_at": exchange.finished_at})
    if fault in ("429", "500"):
        failure = answers.failure(int(fault), MESSAGE, exchange.request.url)
        return edits.answered_with(exchange, failure)
    if fault == "error" and call.kind == "tool":
        raised = {
            "type": "RuntimeError",
            "module": "builtins",
            "message": MESSAGE,
            "args": [MESSAGE],
        }
        return edits.answered_with(exchange, edits.hook_outcome({"error": raised}))
    if fault == "error":
        outcome = {"error": {"code": jsonrpc.INTERNAL_ERROR, "message": MESSAGE}}
        return edits.answered_with(exchange, edits.rpc_reply(exchange, call, outcome))
    assert exchange.response
    whole = exchange.response.body.read()
    data = whole[: len(whole) // 2] if fault == "cut" else _broken_json(exchange) or b""
    damaged = edits.answered_with(
        exchange, exchange.response.model_copy(update={"body": Body(data), "chunks": ()})
    )
    if fault == "cut":
        return damaged.model_copy(update={"ending": "dropped", "error": MESSAGE})
    return damaged
