"""MCP calls and hook events, as parts of a trace's document."""

from functools import cached_property

from replay_mocks import hooks
from replay_mocks.codecs import jsonrpc
from replay_mocks.exchange import header
from replay_mocks.mcp import calls
from replay_mocks.protocols import launched_servers, protocol_of
from replay_runner.base.loose_json import mapping
from replay_runner.calls.providers.decode import has_model_path
from replay_runner.calls.providers.parts import error_text, result_text
from replay_runner.calls.undone import undone_steps
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.words import as_text
from replay_runner.views import Document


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


class Annotations:
    """What to add to a step's document. Only that step is read, where it can speak for itself."""

    def __init__(self, trace: Trace, sessions: list[Http] | None = None) -> None:
        """`sessions` spares reading every step: it holds at least the launches and GET streams."""
        self._trace = trace
        self._sessions = trace.of_type(Http) if sessions is None else sessions
        # In a replay no server runs, so whatever happens there is the agent's doing.
        ran = self._sessions if trace.run.role == "recording" else []
        self._servers = launched_servers(ran)

    @cached_property
    def _streamed_calls(self) -> dict[int, calls.Call] | None:
        """Every call, for a run in which a stream may carry the answers to other exchanges."""
        answers = (e.response for e in self._sessions if e.request.method == "GET")
        if not any(a and "event-stream" in header(a.headers, "content-type") for a in answers):
            return None
        found = calls.calls_in(self._trace.of_type(Http))
        return {call.exchange.step: call for call in reversed(found)}

    @cached_property
    def _undone(self) -> set[int]:
        return undone_steps(self._trace.of_type(Http))

    def _call(self, exchange: Http) -> calls.Call | None:
        if self._streamed_calls is not None:
            return self._streamed_calls.get(exchange.step)
        if has_model_path(exchange.request):
            return None
        return next(iter(calls.calls_in([exchange])), None)

    def of(self, exchange: Http) -> Document:
        if call := self._call(exchange):
            found: Document = {"kind": "mcp", "mcp": _mcp(call)}
        else:
            found = protocol_of(exchange).describe(exchange)
        if "subject" in found and exchange.step in self._undone:
            found["rolled_back"] = True
        if stray := calls.stray_text(exchange):
            found["mcp"]["stray_output"] = stray
        if exchange.origin.owner in self._servers:
            found["made_by"] = self._servers[exchange.origin.owner]
        return found


def failure(part: Document) -> str:
    """What went wrong in an `mcp` or `hook` part, or ""."""
    if error := part.get("error"):
        return error_text(error)
    result = mapping(part.get("result"))
    return result_text(result.get("content")) or "no message" if result.get("isError") else ""


def summary(event: Document) -> str:
    """Returns one line for a step that has `mcp` or `hook`."""
    part = event.get("mcp") or event["hook"]
    words = [part.get("server"), part.get("method"), part.get("name")]
    given = part.get("arguments") or part.get("details") or part.get("command")
    text = " ".join(str(word) for word in words if word) + (f" {as_text(given)}" if given else "")
    outcome = part.get("error") or part.get("result")
    flag = "[not JSON-RPC on stdout] " if part.get("stray_output") else ""
    return flag + text + (f" → {as_text(outcome)}" if outcome is not None else "")


def audit_fields(trace: Trace) -> Document:
    """Returns the audit fields that the hooks reported."""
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
