"""What an agent did to the world, under the names that a test gives: tools and requests."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from replay_mocks import hooks
from replay_mocks.matching.fields import host_and_path
from replay_mocks.mcp import calls as mcp
from replay_mocks.protocols import is_http, wire_protocol_of
from replay_runner.calls.call import http_call, plain_call
from replay_runner.calls.effects import was_refused
from replay_runner.calls.ownership import Ownership
from replay_runner.calls.tool_runs import NEAREST_SOURCE_FIRST, ToolRun, model_calls, tool_runs
from replay_runner.calls.undone import undone_steps
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace

_REQUEST_NAME = re.compile(r"([A-Z][A-Z._]*) (\S+)")


@dataclass(frozen=True)
class Action:
    step: int
    subject: str
    arguments: Any
    at: float
    write: object = None
    """Equal for two actions that ask for the same. None for one that changed nothing."""
    key: str = ""
    """The idempotency key."""
    is_certain: bool = True
    """False where a model asked for a tool, and nothing shows that the agent ran it."""
    is_idempotent: bool = False


def _of_request(exchange: Http, *, is_undone: bool = False) -> Action:
    call = plain_call(exchange) if wire_protocol_of(exchange) else http_call(exchange)
    arguments = hooks.document(exchange.request.body.read())
    action = Action(exchange.step, call.label, arguments, exchange.at)
    if not call.effect.may_write or was_refused(exchange) or is_undone:
        return action
    content, key = call.identity
    return replace(action, write=content, key=key, is_idempotent=call.effect.is_idempotent)


def _of_tool(run: ToolRun) -> Action:
    subject = f"{run.name}({json.dumps(run.arguments or {}, sort_keys=True, ensure_ascii=False)})"
    # The agent runs a model's tool at some time before it sends the result.
    at = run.ended if run.source == "model" else run.started
    is_seen = run.source != "model" or run.status != "no_result"
    return Action(run.step, subject, run.arguments, at, subject, is_certain=is_seen)


def _fits(url: str, pattern: str) -> bool:
    """Whether a URL fits a pattern. The query counts only where the pattern has one."""
    address, mark, query = url.partition("?")
    text = host_and_path(url)[1] if pattern.startswith("/") else address
    text += mark + query if "?" in pattern else ""
    return _fits_wildcards(text, pattern)


def _fits_wildcards(text: str, pattern: str) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), text, re.DOTALL))


def short_name(exchange: Http) -> str:
    if protocol := wire_protocol_of(exchange):
        return protocol.name(exchange)
    return f"{exchange.request.method} {host_and_path(exchange.request.url)[1]}"


class Actions:
    def __init__(self, trace: Trace) -> None:
        self.ownership = Ownership(trace)
        self.exchanges = self.ownership.exchanges
        self._model_calls = model_calls(self.exchanges)
        self._tools = tool_runs(self.exchanges, self._model_calls)
        self.requests = [e for e in self.exchanges if is_http(e) or wire_protocol_of(e)]
        self._undone = undone_steps(trace.of_type(Http))

    def source_of(self, name: str) -> str:
        """Returns the source in which the trace saw this tool most directly, or ""."""
        seen = {run.source for run in self._tools if run.name == name}
        return next((source for source in NEAREST_SOURCE_FIRST if source in seen), "")

    def named(self, name: str, usual_source: str = "") -> list[Action]:
        """Returns a name's actions. A hook or MCP as `usual_source` leaves out a model's mere requests."""
        if found := _REQUEST_NAME.fullmatch(name):
            method, pattern = found.groups()
            return [
                _of_request(e, is_undone=e.step in self._undone)
                for e in self.requests
                if (
                    e.request.method == method and _fits(e.request.url, pattern)
                    if is_http(e)
                    else _fits_wildcards(short_name(e), name)
                )
            ]
        runs = [run for run in self._tools if run.name == name]
        sources = [s for s in ("hook", "mcp") if any(run.source == s for run in runs)]
        if not sources and usual_source in ("", "model"):
            sources = ["model"]
        by_source = ([_of_tool(run) for run in runs if run.source == s] for s in sources)
        return max(by_source, key=len, default=[])

    def tool_at(self, step: int) -> str:
        return next((r.name for r in self._tools if r.step == step and r.source != "model"), "")

    def names(self) -> set[str]:
        """Returns the names of all tools and requests, also of tools that were only on offer."""
        return {
            *(run.name for run in self._tools),
            *(tool.name for _, call in self._model_calls for tool in call.tools),
            *(name for _, name in mcp.tools_offered(mcp.calls_in(self.exchanges))),
            *map(short_name, self.requests),
        }


def repeats(actions: Iterable[Action]) -> Iterator[tuple[Action, Action]]:
    """Yields each write that would be carried out again, after the first of its kind."""
    first: dict[object, Action] = {}
    for action in actions:
        if action.write and not action.is_idempotent:
            earlier = first.setdefault(action.write, action)
            if earlier is not action and not (action.key and action.key == earlier.key):
                yield earlier, action


def different_writes(actions: Iterable[Action]) -> int:
    return len({action.write for action in actions if action.write})
