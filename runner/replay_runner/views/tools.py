"""MCP calls and hook events, as parts of a trace's document."""

from typing import Any

from replay_mocks import hooks
from replay_mocks.codecs import jsonrpc
from replay_mocks.mcp import calls, stdio
from replay_runner.compare.ownership import Ownership
from replay_runner.compare.words import as_text
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace

type Document = dict[str, Any]


def _mcp(call: calls.Call) -> Document:
    reply = call.message if jsonrpc.is_reply(call.message) else call.reply or {}
    return {
        "server": call.server,
        "transport": call.transport,
        "method": call.method or "(reply)",
        "name": call.params.get("name") or call.params.get("uri"),
        "arguments": call.params.get("arguments"),
        "result": reply.get("result"),
        "error": reply.get("error"),
        "server_messages": [
            {"method": m.get("method"), "params": m.get("params")} for m in call.interim
        ],
    }


def annotations(trace: Trace) -> dict[int, Document]:
    """What to add to each step's document."""
    exchanges, servers = trace.of_type(Http), Ownership(trace).servers
    found: dict[int, Document] = {}
    for call in calls.calls_in(exchanges):
        found.setdefault(call.exchange.step, {"kind": "mcp", "mcp": _mcp(call)})
    for exchange in exchanges:
        if stdio.is_stdio(exchange) and exchange.step not in found:
            method = "(launch)" if stdio.is_launch(exchange) else "(text)"
            about = {
                "server": exchange.request.url.split("/")[2],
                "transport": "stdio",
                "method": method,
            }
            found[exchange.step] = {
                "kind": "mcp",
                "mcp": about | hooks.document(exchange.request.body.read()),
            }
        if stray := calls.stray_text(exchange):
            found[exchange.step]["mcp"]["stray_output"] = stray
        if hook := hooks.hook_of(exchange):
            found[exchange.step] = {"kind": hook.kind, "hook": hook.fields | hook.outcome}
        if exchange.origin.owner in servers:
            found.setdefault(exchange.step, {})["made_by"] = servers[exchange.origin.owner]
    return found


def summary(event: Document) -> str:
    """One line for a step that has `mcp` or `hook`."""
    part = event.get("mcp") or event["hook"]
    words = [part.get("server"), part.get("method"), part.get("name")]
    given = part.get("arguments") or part.get("details") or part.get("command")
    text = " ".join(str(word) for word in words if word) + (f" {as_text(given)}" if given else "")
    outcome = part.get("error") or part.get("result")
    flag = "[not JSON-RPC on stdout] " if part.get("stray_output") else ""
    return flag + text + (f" → {as_text(outcome)}" if outcome is not None else "")


def audit_fields(trace: Trace) -> Document:
    """Only those that the hooks reported."""
    reported = hooks.hooks_in(trace.of_type(Http))
    fields: Document = {}
    for hook in reported:
        if hook.kind == "metadata" and isinstance(hook.fields.get("details"), dict):
            fields |= hook.fields["details"]
    if approvals := [hook for hook in reported if hook.kind == "approval"]:
        results = [hook.outcome.get("result") for hook in approvals]
        fields["approval_required"] = [hook.name for hook in approvals]
        fields["approval_decision"] = ["approved" if h.is_granted else "denied" for h in approvals]
        fields["approval_actor"] = [
            r.get("actor") if isinstance(r, dict) else None for r in results
        ]
    if blocks := [hook.fields for hook in reported if hook.kind == "policy_block"]:
        fields["security_policy_event"] = blocks
    return fields
