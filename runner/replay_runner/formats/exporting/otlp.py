"""A run as OpenTelemetry spans in OTLP/JSON, under the GenAI and HTTP conventions."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any

from replay_mocks import hooks
from replay_mocks.mcp.calls import calls_in
from replay_mocks.protocols import is_http, wire_protocol_of
from replay_mocks.protocols.wire import WireProtocol, fields_of, is_setup
from replay_runner.calls.providers.embeddings import embeddings_in
from replay_runner.calls.providers.shape import ModelCall
from replay_runner.calls.tool_runs import ToolRun, end_of, grouped_by_step, model_calls, tool_runs
from replay_runner.calls.undone import undone_steps
from replay_runner.formats.exporting import genai
from replay_runner.formats.exporting.encoding import to_json
from replay_runner.trace.events import Command, Connection, Http
from replay_runner.trace.git import RefChange
from replay_runner.trace.reader import Trace
from replay_runner.trace.streams import Signal

type _Object = dict[str, Any]

_INTERNAL, _SERVER, _CLIENT = 1, 2, 3
_ERROR = 2

_SYSTEMS = {
    "postgres": {"db.system.name": "postgresql"},
    "redis": {"db.system.name": "redis"},
    "grpc": {"rpc.system": "grpc"},
}


@dataclass(frozen=True)
class _Span:
    name: str
    kind: int
    step: int | None
    started: float
    ended: float
    attributes: _Object
    error: str = ""


def _value(value: object) -> _Object:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and abs(value) < 2**63:
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    if isinstance(value, tuple):
        return {"arrayValue": {"values": [_value(item) for item in value]}}
    return {"stringValue": value if isinstance(value, str) else to_json(value)}


def _attributes(fields: _Object) -> list[_Object]:
    given = ((key, value) for key, value in fields.items() if value not in (None, "", ()))
    return [{"key": key, "value": _value(value)} for key, value in given]


def _root(trace: Trace, ended: float) -> _Span:
    run, status = trace.run, trace.exit.status if trace.exit else None
    name = run.meta.get("agent_name", "")
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": name,
        "gen_ai.conversation.id": run.meta.get("session_id"),
        "process.command_args": run.command,
        "process.exit.code": status,
        "error.type": trace.exit and trace.exit.exception,
        "replay.trace_id": trace.id,
        "replay.head": trace.head,
        "replay.complete": trace.complete,
        "replay.tags": run.tags,
        **{f"replay.meta.{key}": value for key, value in run.meta.items()},
    }
    error = f"exit status {status}" if status else ""
    return _Span(f"invoke_agent {name}".strip(), _INTERNAL, None, 0, ended, attributes, error)


def _exchange(exchange: Http, call: ModelCall | None) -> _Span:
    request, status = exchange.request, exchange.response.status if exchange.response else None
    name = request.method
    error = exchange.error or (f"HTTP {status}" if status and status >= 400 else "")
    attributes = {
        "http.request.method": request.method,
        "url.full": request.url,
        "http.response.status_code": status,
    }
    if call:
        name, error = f"chat {call.model}".strip(), call.error or error
        attributes |= genai.attributes(call)
    elif embedded := embeddings_in(exchange):
        name = f"embeddings {embedded.model}".strip()
        attributes |= genai.embedding_attributes(embedded)
    kind = _SERVER if exchange.inbound else _CLIENT
    return _Span(name, kind, exchange.step, exchange.at, end_of(exchange), attributes, error)


def _service_call(exchange: Http, protocol: WireProtocol, is_undone: bool) -> _Span:
    fields, response = fields_of(exchange.request), exchange.response
    attributes = {
        **_SYSTEMS.get(protocol.scheme, {}),
        "db.query.text": fields.get("sql"),
        "server.address": exchange.address,
        "replay.call": to_json(fields),
        "replay.rolled_back": is_undone or None,
    }
    error = protocol.outcome(exchange) if response and response.status >= 400 else exchange.error
    name = protocol.name(exchange)
    return _Span(name, _CLIENT, exchange.step, exchange.at, end_of(exchange), attributes, error)


def _tool(run: ToolRun) -> _Span:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": run.name,
        "gen_ai.tool.call.id": run.call_id,
        "gen_ai.tool.call.arguments": to_json(run.arguments),
        "gen_ai.tool.call.result": None if run.outcome is None else to_json(run.outcome),
        "replay.source": run.source,
    }
    name, error = f"execute_tool {run.name}", "the tool failed" if run.status == "error" else ""
    return _Span(name, _INTERNAL, run.step, run.started, run.ended, attributes, error)


def _command(command: Command) -> _Span:
    name = os.path.basename(command.path)
    attributes = {
        "process.executable.name": name,
        "process.executable.path": command.path,
        "process.command_args": command.arguments,
        "process.working_directory": command.folder,
        "process.exit.code": command.status,
        "replay.parent_step": command.parent_step or None,
    }
    ended, error = max(command.at, command.ended_at), command.status
    reason = f"exit status {error}" if error else ""
    return _Span(name, _INTERNAL, command.step, command.at, ended, attributes, reason)


def _on_the_machine(trace: Trace) -> Iterator[_Span]:
    yield from map(_command, trace.of_type(Command))
    for moved in trace.of_type(RefChange):
        about = {"vcs.ref.head.name": moved.ref, "replay.summary": moved.summary}
        yield _Span(f"git {moved.ref}", _INTERNAL, moved.step, moved.at, moved.at, about)
    for signal in trace.of_type(Signal):
        yield _Span(f"signal {signal.number}", _INTERNAL, signal.step, signal.at, signal.at, {})


def _children(trace: Trace) -> Iterator[_Span]:
    exchanges = trace.of_type(Http)
    calls = model_calls(exchanges)
    by_step, undone = grouped_by_step(calls), undone_steps(exchanges)
    for exchange in exchanges:
        if is_http(exchange):
            yield from starmap(_exchange, by_step.get(exchange.step) or [(exchange, None)])
        elif (protocol := wire_protocol_of(exchange)) and not is_setup(exchange):
            yield _service_call(exchange, protocol, exchange.step in undone)
    yield from map(_tool, tool_runs(exchanges, calls))
    for call in calls_in(exchanges):
        if call.method not in ("", "tools/call"):
            made, about = call.exchange, {"mcp.method.name": call.method}
            error = to_json(call.reply["error"]) if call.reply and "error" in call.reply else ""
            yield _Span(call.method, _CLIENT, made.step, made.at, end_of(made), about, error)
    for hook in hooks.hooks_in(exchanges):
        if hook.kind != "tool":
            made, name = hook.exchange, f"{hook.kind} {hook.name}".strip()
            about = {"replay.hook": to_json(hook.fields | hook.outcome)}
            yield _Span(name, _INTERNAL, made.step, made.at, end_of(made), about)
    for dial in trace.of_type(Connection):
        error = "" if dial.outcome == "opaque" else dial.outcome
        about = {"network.transport": dial.protocol}
        yield _Span(f"connect {dial.address}", _CLIENT, dial.step, dial.at, dial.at, about, error)
    yield from _on_the_machine(trace)


def _encoded(trace: Trace, number: int, span: _Span) -> str:
    """Returns a span's JSON; span 0 is the root. Ids come from the chain, so two exports make no twins."""

    def digest(name: object, length: int) -> str:
        return hashlib.sha256(f"{trace.head} {name}".encode()).hexdigest()[:length]

    def nanoseconds(at: float) -> str:
        return str(max(round(trace.run.created * 1e6) + round(at * 1e6), 0) * 1000)

    fields = {
        "traceId": digest("trace", 32),
        "spanId": digest(number, 16),
        **({"parentSpanId": digest(0, 16)} if number else {}),
        "name": span.name,
        "kind": span.kind,
        "startTimeUnixNano": nanoseconds(span.started),
        "endTimeUnixNano": nanoseconds(span.ended),
        "attributes": _attributes(span.attributes | {"replay.step": span.step}),
        "status": {"code": _ERROR, "message": span.error} if span.error else {},
    }
    return to_json(fields)


def write(trace: Trace, path: Path) -> None:
    """Writes the spans on one line, which is also what the Collector's file receiver reads."""
    run = trace.run
    service = {
        "service.name": run.meta.get("agent_name") or "agent",
        "service.version": run.meta.get("release_version"),
        "deployment.environment.name": run.meta.get("environment"),
    }
    resource = to_json({"attributes": _attributes(service)})
    scope = to_json({"name": "replay-runner", "version": run.runner_version})
    ended = max((event.at for event in trace.events), default=0.0)
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"resourceSpans": [{{"resource": {resource}, ')
        file.write(f'"scopeSpans": [{{"scope": {scope}, "spans": [')
        for number, span in enumerate(_children(trace), 1):
            file.write(_encoded(trace, number, span) + ", ")
            ended = max(ended, span.ended)
        file.write(_encoded(trace, 0, _root(trace, ended)) + "]}]}]}\n")
