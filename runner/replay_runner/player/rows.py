"""A step as one row of the timeline."""

import re
import shlex
from collections import Counter
from typing import Any
from urllib.parse import urlsplit

from replay_runner.calls.cost import BYTES_A_TOKEN
from replay_runner.calls.tool_runs import ModelCalls, model_calls
from replay_runner.trace.events import Command, Connection, Event, Exit, FileChange, Http, Stream
from replay_runner.trace.git import RefChange
from replay_runner.trace.streams import Signal
from replay_runner.verdict.sequences import SEQUENCE
from replay_runner.verdict.words import as_text
from replay_runner.views import Document, steps, tools
from replay_runner.views.conversation import Turn
from replay_runner.views.text import brief, count

_LONGEST = 160
_MARKS = ("answered_by", "borrowed")
_TROUBLE_HOOKS = ("policy_block", "parser_error")


def _arguments(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name}: {as_text(item)}" for name, item in value.items())
    return as_text(value)


def _model_call(turn: Turn) -> Document:
    call, usage = turn.call, turn.call.usage
    context = usage.input_tokens if usage else None
    estimated = context is None
    if context is None:
        context = turn.exchange.request.body.size // BYTES_A_TOKEN
    written = (usage and usage.output_tokens) or len(call.text + call.reasoning) // BYTES_A_TOKEN
    times = Counter(made.name for made in call.tool_calls)
    names = ", ".join(
        name if number == 1 else f"{name} \N{MULTIPLICATION SIGN}{number}"
        for name, number in times.items()
    )
    asked = _arguments(call.tool_calls[0].arguments) if call.tool_calls else ""
    return {
        "kind": "llm",
        "title": f"Calls {names}" if names else "Model error" if call.error else "Answers",
        "detail": call.error or asked or call.text or call.reasoning,
        "error": bool(call.error) or call.refused or call.filtered,
        "model": call.model,
        "context_tokens": context,
        "tokens": context + written,
        "estimated": estimated,
    }


def _session(calls: ModelCalls) -> Document:
    """Returns the row of a WebSocket session, which says what its last model call came to."""
    last = _model_call(Turn(*calls[-1]))
    return {
        "kind": "http",
        "title": f"{count(len(calls), 'model call')} on a WebSocket",
        "detail": f"{last['title']}: {last['detail']}",
        "error": any(call.error or call.refused or call.filtered for _, call in calls),
    }


def _tool(exchange: Http, annotation: Document) -> Document:
    kind, part = annotation["kind"], annotation.get("mcp") or annotation["hook"]
    failure = tools.failure(part)
    detail = _arguments(part.get("arguments") or part.get("details") or part.get("command"))
    if kind == "approval":
        result = part.get("result")
        approved = isinstance(result, dict) and result.get("approved") is True
        decision = "approved" if approved else "denied" if "result" in part else "undecided"
        detail = f"{decision} · {detail}" if detail else decision
    is_call = kind != "mcp" or part.get("method") == "tools/call"
    return {
        "kind": kind,
        "title": as_text(part.get("name") or part.get("method") or kind),
        "detail": failure or detail or as_text(part.get("server")),
        "error": (bool(failure) and is_call)
        or kind in _TROUBLE_HOOKS
        or exchange.ending == "dropped",
    }


def _request(exchange: Http) -> Document:
    request, response = exchange.request, exchange.response
    try:
        _, host, path, query, _ = urlsplit(request.url)
    except ValueError:
        host, path, query = "", request.url, ""
    return {
        "kind": "inbound" if exchange.inbound else "http",
        "title": f"{request.method} {path or '/'}{'?' + query if query else ''}",
        "detail": f"{response.status if response else 'no answer'} · {host}",
        "error": response is None or response.status >= 400 or exchange.ending == "dropped",
    }


def _service(exchange: Http, annotation: Document) -> Document:
    has_failed = exchange.response.status >= 400 if exchange.response else True
    marks = ["rolled back"] * annotation.get("rolled_back", False) + ["setup"] * annotation["setup"]
    return {
        "kind": annotation["kind"],
        "title": annotation["subject"],
        "detail": " · ".join([*marks, annotation["outcome"]]),
        "error": (has_failed and not annotation["setup"]) or exchange.ending == "dropped",
    }


def _command(command: Command) -> Document:
    ending = steps.ending_of({"status": command.status, "replaced": command.replaced})
    above = f"started by step {command.parent_step}" if command.parent_step else ""
    # Scripts ask questions by a program's status, so only that of the agent's own is a failure.
    return {
        "title": shlex.join(command.arguments),
        "detail": " · ".join(filter(None, [ending, above])),
        "error": bool(command.status) and not command.parent_step,
        "end": max(command.at, command.ended_at),
    }


def _gap_for(sequence: re.Match[str]) -> str:
    """Programs that draw move the cursor in place of writing blanks."""
    return "" if sequence["final"] == "m" else " "


def _other(
    event: Stream | FileChange | Connection | Command | RefChange | Signal | Exit,
) -> Document:
    if isinstance(event, Command):
        return _command(event)
    if isinstance(event, RefChange):
        return {"title": event.summary, "detail": event.git_folder}
    if isinstance(event, Signal):
        return {"title": steps.signal_name(event.number), "detail": "sent to the agent"}
    if isinstance(event, Stream):
        text = event.body.read()[: 16 * _LONGEST].decode(errors="replace")
        if event.kind == "stdin":
            text = re.sub(r"\r(?!\n)", " \N{DOWNWARDS ARROW WITH CORNER LEFTWARDS} ", text)
        return {"title": event.kind, "detail": SEQUENCE.sub(_gap_for, text)}
    if isinstance(event, FileChange):
        detail = f"{event.type} {event.change}"
        return {"title": event.path, "detail": detail, "is_folder": event.type == "folder"}
    if isinstance(event, Connection):
        return {"title": event.address, "detail": event.outcome, "error": event.outcome != "opaque"}
    if event.stopped_by == "end":
        return {"title": "End of the minimized trace", "detail": "The agent was stopped here"}
    stopped = event.stopped_by and f"stopped: {event.stopped_by}"
    detail = " · ".join(filter(None, [event.exception, stopped]))
    return {"title": f"Exit status {event.status}", "detail": detail, "error": event.status != 0}


def row_of(event: Event, turn: Turn | None, annotation: Document) -> Document:
    end = event.at
    if not isinstance(event, Http):
        own = _other(event)
    else:
        end = max(event.at, event.ended_at)
        if turn:
            own = _model_call(turn)
        elif event.messages and (calls := model_calls([event])):
            own = _session(calls)
        elif "mcp" in annotation or "hook" in annotation:
            own = _tool(event, annotation)
        else:
            own = _service(event, annotation) if "subject" in annotation else _request(event)
        own |= {name: mark for name in _MARKS if (mark := getattr(event, name))}
    row = {"step": event.step, "kind": event.kind, "at": event.at, "end": end, "error": False}
    return row | own | {name: brief(own[name], _LONGEST) for name in ("title", "detail")}
