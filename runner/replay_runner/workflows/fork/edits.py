"""Answers that a fork puts in place of recorded ones."""

import json
from collections.abc import Sequence
from typing import Any, NoReturn

from replay_mocks.exchange import Body, Exchange, Headers, Request, Response, header
from replay_mocks.protocols import is_http, wire_protocol_of
from replay_mocks.server.overrides import McpRule, wraps_text
from replay_runner.base.errors import InputError
from replay_runner.calls.call import Call
from replay_runner.calls.providers import rebuild
from replay_runner.calls.providers.decode import answer_id, decode
from replay_runner.calls.providers.shape import ToolCall

_JSON = (("content-type", "application/json"),)


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"JSON has no {constant}")


def value_of(text: str) -> Any:
    """JSON where it is that, and otherwise the text itself."""
    try:
        return json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError):
        return text


def _response(status: int, data: bytes, headers: Headers = _JSON) -> Response:
    return Response(
        status=status, headers=(*headers, ("content-length", str(len(data)))), body=Body(data)
    )


def _document(value: object) -> bytes:
    return json.dumps(value).encode()


def model_answer(
    recorded: Exchange, request: Request, text: str, calls: Sequence[tuple[str, Any]]
) -> Response:
    """It and its tool calls get the recorded ids, so later requests differ only in what was varied."""
    asked, before = decode(Exchange(request=request)), decode(recorded)
    assert asked
    ids = dict(enumerate((call.id for call in (before.tool_calls if before else ())), 1))
    made = tuple(
        ToolCall(id=ids.get(number) or f"call_fork_{number}", name=name, arguments=arguments)
        for number, (name, arguments) in enumerate(calls, 1)
    )
    said = asked.model_copy(
        update={"text": text, "tool_calls": made, "error": "", "cut_off": False}
    )
    response = rebuild.response(said, request, answer_id(recorded) or "fork")
    written = decode(Exchange(request=request, response=response))
    if made and not (written and written.tool_calls):
        raise InputError(
            f"an answer at step {recorded.step} cannot call a tool. Give only --answer."
        )
    return response


def hook_outcome(outcome: dict[str, Any]) -> Response:
    return _response(200, _document({"run": False, **outcome}))


def approval(is_granted: bool) -> Response:
    return hook_outcome({"result": {"approved": is_granted, "actor": "replay fork"}})


def rpc_reply(exchange: Exchange, call: Call, outcome: dict[str, Any]) -> Response:
    assert call.message
    data = _document({"jsonrpc": "2.0", "id": call.message["id"], **outcome})
    if not is_http(exchange):
        return Response(status=200, body=Body(data + b"\n"))
    headers = exchange.response.headers if exchange.response else ()
    session = header(headers, "mcp-session-id")
    return _response(200, data, _JSON + (("mcp-session-id", session),) * bool(session))


def _mcp_outcome(call: Call, text: str) -> dict[str, Any]:
    assert call.message
    value, definition = value_of(text), call.definition or {}
    if call.message["method"] != "tools/call":
        if not isinstance(value, dict):
            raise InputError(f"the result of {call.label} is a JSON object. Give one to --result.")
        return {"result": value}
    if isinstance(value, dict) and isinstance(value.get("content"), list):
        return {"result": value}
    is_structured = isinstance(value, dict) and not wraps_text(definition)
    if definition.get("outputSchema") and not (is_structured or wraps_text(definition)):
        raise InputError(f"{call.label} has an output schema, so give --result a JSON object.")
    rule = McpRule.model_validate(
        {"tool": ""} | ({"json": value} if is_structured else {"text": text})
    )
    return rule.outcome(definition) or {}


def tool_result(exchange: Exchange, call: Call, text: str | None, status: int | None) -> Response:
    if call.kind != "http" and (status or text is None):
        raise InputError(
            f"--status is for an HTTP request, and step {exchange.step} is {call.label}."
        )
    if text is None:
        assert status
        recorded = exchange.response or _response(status, b"")
        return recorded.model_copy(update={"status": status, "reason": ""})
    if protocol := wire_protocol_of(exchange):
        try:
            return protocol.with_result(exchange, value_of(text))
        except ValueError as error:
            raise InputError(f"that result does not fit step {exchange.step}: {error}.") from None
    if call.kind == "tool":
        return hook_outcome({"result": value_of(text)})
    if call.kind == "mcp":
        return rpc_reply(exchange, call, _mcp_outcome(call, text))
    plain = header(exchange.response.headers, "content-type") if exchange.response else ""
    plain = plain if plain and "json" not in plain else "text/plain; charset=utf-8"
    headers = (("content-type", plain),) if value_of(text) is text else _JSON
    return _response(status or 200, text.encode(errors="surrogateescape"), headers)


def answered_with(recorded: Exchange, response: Response) -> Exchange:
    """At the time at which the recorded answer began."""
    at = recorded.response.at if recorded.response else recorded.ended_at
    timed = response.model_copy(
        update={"at": at, "chunks": tuple((size, 0) for size, _ in response.chunks)}
    )
    return recorded.model_copy(
        update={"response": timed, "ending": "complete", "error": "", "ended_at": at}
    )
