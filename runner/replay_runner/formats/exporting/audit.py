"""The fields that an audit needs, as JSON Lines: a row for the run, and one for each thing in it."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from replay_mocks import hooks
from replay_mocks.protocols import is_http, wire_protocol_of
from replay_mocks.protocols.wire import fields_of, is_setup
from replay_runner.calls.providers.audit import prompt_fields
from replay_runner.calls.providers.shape import ModelCall
from replay_runner.calls.tool_runs import (
    ModelCalls,
    ToolRun,
    end_of,
    grouped_by_step,
    model_calls,
    tool_runs,
)
from replay_runner.calls.undone import undone_steps
from replay_runner.formats.exporting.encoding import write_lines
from replay_runner.trace.events import Command, Http
from replay_runner.trace.git import RefChange
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import code_digest
from replay_runner.trace.streams import Signal
from replay_runner.views.documents import attempts, utc
from replay_runner.views.tools import audit_fields

type _Row = dict[str, Any]
type _Timed = tuple[str, float, _Row]

_OF_THE_RUN = (
    "session_id", "user_request_id", "environment", "release_version", "agent_name",
    "retention_policy", "linked_test_case", "linked_requirement", "linked_incident",
    "approval_required", "approval_decision", "approval_actor",
)  # fmt: skip
_OF_A_PROMPT = ("prompt_version", "retrieved_context_ids", "feature_flags")
_TIMEOUT_STATUSES = (408, 504)


def _text(trace: Trace, stream: str) -> str:
    return trace.stream_bytes(stream).decode(errors="replace")


def _run(trace: Trace, supplied: _Row) -> _Row:
    run, code = trace.run, [item for item in trace.snapshot if not item.is_outside]
    return {
        **{name: supplied.get(name) for name in _OF_THE_RUN},
        "role": run.role,
        "parent": run.parent or None,
        "tags": run.tags,
        "meta": run.meta,
        "command": run.command,
        "environment_variables": run.environment,
        "stdin": _text(trace, "stdin"),
        "git_commit": run.git_commit or None,
        "image_digest": run.image_digest or None,
        "package_versions": run.packages,
        "workspace_snapshot": code_digest(code) if code else None,
        "files_outside": [item.path for item in trace.snapshot if item.is_outside],
        "redaction_policy": {"built_in": True, **run.redaction},
        "head": trace.head,
        "lacks": run.lacks,
    }


def _manifest_version(call: ModelCall) -> str | None:
    manifest = json.dumps([tool.model_dump() for tool in call.tools], sort_keys=True)
    return hashlib.sha256(manifest.encode()).hexdigest()[:16] if call.tools else None


def _transport(exchange: Http, retries: dict[int, tuple[int, int]]) -> _Row:
    status = exchange.response.status if exchange.response else None
    was_given_up = exchange.ending == "cancelled" and status is None
    return {
        "step": exchange.step,
        "method": exchange.request.method,
        "url": exchange.request.url,
        "status": status,
        "latency": round(end_of(exchange) - exchange.at, 6),
        "retries": retries.get(exchange.step, (0, 1))[1] - 1,
        "timeout": was_given_up or status in _TIMEOUT_STATUSES or "timed out" in exchange.error,
        "error": exchange.error or None,
    }


def _requests(exchanges: list[Http], calls: ModelCalls, supplied: _Row) -> Iterator[_Timed]:
    retries, by_step = attempts(exchanges), grouped_by_step(calls)
    undone = undone_steps(exchanges)
    for exchange in exchanges:
        if exchange.step in by_step:
            for made, call in by_step[exchange.step]:
                row = prompt_fields(call) | {name: supplied.get(name) for name in _OF_A_PROMPT}
                row |= {"model_output": call.text, "usage": call.usage and call.usage.model_dump()}
                row |= _transport(made, retries) | {"error": call.error or made.error or None}
                yield "prompt", made.at, row
        elif is_http(exchange):
            kind = "inbound" if exchange.inbound else "request"
            yield kind, exchange.at, _transport(exchange, retries)
        elif (protocol := wire_protocol_of(exchange)) and not is_setup(exchange):
            about = protocol.describe(exchange)
            row = {name: about[name] for name in ("subject", "outcome")}
            row |= {"asked": fields_of(exchange.request), "rolled_back": exchange.step in undone}
            yield "request", exchange.at, _transport(exchange, retries) | row


def _tools(runs: Sequence[ToolRun], calls: ModelCalls, supplied: _Row) -> Iterator[_Timed]:
    manifests = {exchange.step: _manifest_version(call) for exchange, call in calls}
    failures: dict[str, int] = {}
    for order, run in enumerate(runs, 1):
        identity = json.dumps([run.source, run.name, run.arguments], sort_keys=True)
        retries = failures.pop(identity, 0)
        if run.status != "ok":
            failures[identity] = retries + 1
        error = run.outcome if run.status == "error" else None
        words = str(error).lower()
        yield "tool", run.started, {
            "step": run.step,
            "order": order,
            "source": run.source,
            "tool_manifest_version": supplied.get("tool_manifest_version") or manifests.get(run.step),
            "tool_call_id": run.call_id or None,
            "tool_name": run.name,
            "tool_input": run.arguments,
            "tool_output": run.outcome if run.status == "ok" else None,
            "tool_error": error,
            "status": run.status,
            "latency": None if run.status == "no_result" else round(run.ended - run.started, 6),
            "retries": retries,
            "timeout": "timeout" in words or "timed out" in words,
        }  # fmt: skip


def _approvals(reported: Sequence[hooks.Hook]) -> Iterator[_Timed]:
    """Yields a row for each approval, and one with no decision for a guarded tool that ran without."""
    approvals = [hook for hook in reported if hook.kind == "approval"]
    unspent, taken = list(approvals), {}

    def action(hook: hooks.Hook) -> _Row:
        arguments = hook.fields.get("arguments")
        return {"step": hook.exchange.step, "name": hook.name, "arguments": arguments}

    def row(step: int, decision: str | None, actor: object, held: object, done: object) -> _Row:
        return {"step": step, "approval_required": True, "approval_decision": decision,
                "approval_actor": actor, "action_held": held, "action_taken": done}  # fmt: skip

    for tool in (hook for hook in reported if hook.kind == "tool"):
        arguments, at = tool.fields.get("arguments"), tool.exchange.at
        if approval := hooks.approval_for(tool.name, arguments, at, unspent):
            taken[approval.exchange.step] = action(tool)
        elif tool.fields.get("guarded"):
            yield "approval", at, row(tool.exchange.step, None, None, None, action(tool))
    for hook in approvals:
        step, result = hook.exchange.step, hook.outcome.get("result")
        actor = result.get("actor") if isinstance(result, dict) else None
        decision = "approved" if hook.is_granted else "denied" if result else None
        fields = row(step, decision, actor, action(hook), taken.get(step))
        yield "approval", end_of(hook.exchange), fields


def _on_the_machine(trace: Trace) -> Iterator[_Timed]:
    of_a_command = {"step", "arguments", "path", "folder", "parent_step", "status", "changed"}
    for command in trace.of_type(Command):
        row = command.model_dump(include=of_a_command)
        yield (
            "command",
            command.at,
            row | {"output": command.output.read().decode(errors="replace")},
        )
    for moved in trace.of_type(RefChange):
        row = moved.model_dump(include={"step", "git_folder", "ref", "change", "before", "after"})
        commits = [
            c.model_dump(include={"id", "parents", "author", "message"}) for c in moved.commits
        ]
        yield "git", moved.at, row | {"commits": commits}
    for signal in trace.of_type(Signal):
        yield "signal", signal.at, {"step": signal.step, "number": signal.number}


def _outcome(trace: Trace, supplied: _Row) -> _Row:
    status = trace.exit.status if trace.exit else None
    errors = _text(trace, "stderr").strip().splitlines()
    output = None if "stdout" in trace.run.lacks else _text(trace, "stdout")
    error = errors[-1] if errors and status else None
    if replies := [made.response for made in trace.of_type(Http) if made.inbound and made.response]:
        output = replies[-1].body.read().decode(errors="replace")
        error = output if replies[-1].status >= 400 else error
    return {
        "final_agent_output": output,
        "user_visible_error": error,
        "security_policy_event": supplied.get("security_policy_event"),
        "exit_status": status,
        "complete": trace.complete,
    }


def _records(trace: Trace) -> Iterator[_Timed]:
    exchanges, supplied = trace.of_type(Http), trace.run.meta | audit_fields(trace)
    calls = model_calls(exchanges)
    steps = [
        *_requests(exchanges, calls, supplied),
        *_tools(tool_runs(exchanges, calls), calls, supplied),
        *_approvals(hooks.hooks_in(exchanges)),
        *_on_the_machine(trace),
    ]
    yield "run", 0, _run(trace, supplied)
    yield from sorted(steps, key=lambda timed: timed[2]["step"])
    ended = max([0.0, *(event.at for event in trace.events), *map(end_of, exchanges)])
    yield "outcome", ended, _outcome(trace, supplied)
    for erasure in trace.erasures:
        about = {"actor": erasure.actor or None, "reason": erasure.reason}
        yield "erasure", erasure.created - trace.run.created, about


def write(trace: Trace, path: Path) -> None:
    rows = (
        {"record": record, "run_id": trace.id, "timestamp_utc": utc(trace.run.created + at), **row}
        for record, at, row in _records(trace)
    )
    write_lines(path, rows)
