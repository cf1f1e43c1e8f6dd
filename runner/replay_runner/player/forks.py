"""Forks on the page: a step made ready for editing, the edit as flags, and the tree."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from replay_mocks.hooks import hook_of
from replay_mocks.matching.fields import text_or_bytes
from replay_runner.errors import InputError
from replay_runner.fork import faults
from replay_runner.fork.steps import Calls, Kind
from replay_runner.modelcalls.decode import decode
from replay_runner.player.catalogue import kind_of, summary_outcome
from replay_runner.trace.events import Http
from replay_runner.trace.index import Summary
from replay_runner.trace.reader import Trace
from replay_runner.trace.store import Store
from replay_runner.views.documents import utc
from replay_runner.views.tools import Annotations

type Document = dict[str, Any]

_LONGEST_FLAG = 128 * 1024 - 1  # Linux starts no program with a longer argument


def _editable(value: object) -> str:
    """As text, because a browser would round a long number."""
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
    if kind == "approval":
        hook = hook_of(exchange)
        return {"approval": "granted" if hook and hook.is_granted else "denied"}
    annotation = Annotations(trace).of(exchange)
    part = annotation.get("mcp") or annotation.get("hook") or {}
    return {"result": "" if part.get("error") else _editable(part.get("result"))}


def draft(trace: Trace, step: int) -> Document:
    """What was recorded at a step, in the fields that a fork takes."""
    calls = Calls(trace)
    exchange = calls.exchanges.get(step)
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
    """Only these reach the command, so a fork from the page is never live."""

    at: int = Field(ge=1)
    answer: str | None = None
    tool_calls: list[_ToolCall] = []
    result: str | None = None
    status: int | None = Field(None, ge=200, le=599)
    approval: Literal["granted", "denied"] | None = None
    fault: faults.Fault | None = None
    code: Literal["recorded", "current"] = "recorded"


def flags_of(body: bytes) -> list[str]:
    """For `replay fork`. Each is one word, so that text which starts with a dash stays text."""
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


def made_up_earlier(store: Store, trace_id: str) -> list[int]:
    """The steps that were given, as recorded, an answer which one of its ancestors made up."""
    trace, seen, found = store.open(trace_id), {trace_id}, []
    sources: dict[int, int] | None = None
    while trace.run.role in ("replay", "minimized") and trace.run.parent not in seen:
        if sources is None:
            sources = {e.step: e.answered_from for e in trace.of_type(Http) if _is_passed_on(e)}
        try:
            trace = store.open(trace.run.parent)
        except InputError:  # it was deleted, or never came into this store
            break
        seen.add(trace.id)
        earlier = {e.step: e for e in trace.of_type(Http)} if trace.run.parent else {}
        given = {step: earlier[source] for step, source in sources.items() if source in earlier}
        found += [step for step, e in given.items() if e.answered_by in ("variation", "override")]
        sources = {step: e.answered_from for step, e in given.items() if _is_passed_on(e)}
    return sorted(found)


def _is_passed_on(exchange: Http) -> bool:
    return exchange.answered_by in ("", "repeat")


def tree(summaries: Sequence[Summary], trace_id: str) -> list[Document]:
    """The run that was first forked and all its forks, each followed by its own."""
    known = {summary.id: summary for summary in summaries}
    children: dict[str, list[Summary]] = {}
    for summary in sorted(summaries, key=lambda each: (each.fork_at, each.created)):
        if kind_of(summary) == "fork":
            children.setdefault(summary.parent, []).append(summary)
    if trace_id not in known:
        return []
    root, climbed = known[trace_id], {trace_id}
    while kind_of(root) == "fork" and root.parent in known and root.parent not in climbed:
        root = known[root.parent]
        climbed.add(root.id)

    def branch(summary: Summary, depth: int) -> Iterator[Document]:
        fields = {name: getattr(summary, name) for name in ("id", "parent", "fork_at", "variation")}
        outcome = summary_outcome(summary)
        yield fields | {"depth": depth, "created": utc(summary.created), "outcome": outcome}
        for child in children.get(summary.id, ()):
            if child.id != root.id:  # imported traces can name each other as parents
                yield from branch(child, depth + 1)

    return list(branch(root, 0))
