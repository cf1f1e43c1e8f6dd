"""A fork from the page: a step made ready for editing, and the edit as flags."""

import json
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from replay_mocks.hooks import hook_of
from replay_mocks.matching.fields import text_or_bytes
from replay_mocks.protocols import wire_protocol_of
from replay_runner.base.errors import InputError
from replay_runner.calls.call import Calls, Kind
from replay_runner.calls.providers import responses_socket
from replay_runner.calls.providers.decode import decode
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.views import Document
from replay_runner.views.tools import Annotations
from replay_runner.workflows.fork import faults, socket_edits

_LONGEST_FLAG = 128 * 1024 - 1  # Linux starts no program with a longer argument


def _editable(value: object) -> str:
    """Returns a value as JSON text, because a browser would round a long number."""
    return json.dumps(value, indent=2, ensure_ascii=False)


def _recorded(trace: Trace, exchange: Http, kind: Kind) -> Document:
    if kind == "model":
        said = decode(exchange)
        made = said.tool_calls if said else ()
        return {
            "answer": said.text if said else "",
            "tool_calls": [{"name": c.name, "arguments": _editable(c.arguments)} for c in made],
            "tools": [tool.name for tool in said.tools] if said else [],
        }
    if kind == "http":
        response = exchange.response
        content = text_or_bytes(response.body.read()) if response else ""
        return {
            "result": content if isinstance(content, str) else None,
            "status": response.status if response else None,
        }
    if protocol := wire_protocol_of(exchange):
        return {"result": _editable(protocol.result(exchange))}
    if kind == "approval":
        hook = hook_of(exchange)
        return {"approval": "granted" if hook and hook.is_granted else "denied"}
    annotation = Annotations(trace).of(exchange)
    part = annotation.get("mcp") or annotation.get("hook") or {}
    return {"result": "" if part.get("error") else _editable(part.get("result"))}


def draft(trace: Trace, step: int, number: int = 1) -> Document:
    """What was recorded at a step, or at that call of its session, in the fields that a fork takes."""
    calls = Calls(trace)
    exchange = calls.exchanges.get(step)
    if exchange and responses_socket.calls_in(exchange):
        made = responses_socket.as_http(exchange, socket_edits.answered_call(exchange, number))
        about = {"at": step, "call": number, "kind": "model", "faults": list(socket_edits.FAULTS)}
        return about | _recorded(trace, made, "model")
    if not exchange or (call := calls.of(exchange)).kind == "other":
        raise InputError(
            f"step {step} of {trace.id} has no answer that a fork can change. Choose one of the "
            "agent's own model calls, tool calls, requests or approvals."
        )
    fitting = [fault for fault in faults.FAULTS if faults.applies(fault, exchange, call)]
    return {"at": step, "kind": call.kind, "faults": fitting} | _recorded(
        trace, exchange, call.kind
    )


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class _ToolCall(_Strict):
    name: str = Field(pattern="^[^=]+$")
    arguments: str


class _Edit(_Strict):
    """A fork's options. Only these reach the command, so a fork from the page is never live."""

    at: int = Field(ge=1)
    call: int | None = Field(None, ge=1)
    answer: str | None = None
    tool_calls: list[_ToolCall] = []
    result: str | None = None
    status: int | None = Field(None, ge=200, le=599)
    approval: Literal["granted", "denied"] | None = None
    fault: faults.Fault | None = None
    code: Literal["recorded", "current"] = "recorded"


def flags_of(body: bytes) -> list[str]:
    """Returns an edit as `replay fork` flags, each one word, so that a leading dash stays text."""
    try:
        edit = _Edit.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        raise InputError(f"{place} is wrong for a fork: {first['msg']}.") from None
    given = list(edit.model_dump(exclude={"tool_calls"}, exclude_none=True).items())
    given += [("tool-call", f"{call.name}={call.arguments}") for call in edit.tool_calls]
    flags = [f"--{name}={value}" for name, value in given]
    for (name, _), flag in zip(given, flags, strict=True):
        if "\0" in flag:
            raise InputError(f"the {name} holds a NUL character. Take it out.")
        if len(flag.encode()) > _LONGEST_FLAG:
            raise InputError(
                f"the {name} is longer than 128 KB. Shorten it, or give it to "
                "`replay fork --overrides` in a file."
            )
    return flags
