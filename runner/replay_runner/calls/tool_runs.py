"""Each use of a tool in a run, from whichever side the trace saw it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from replay_mocks import hooks
from replay_mocks.exchange import Exchange
from replay_mocks.mcp.calls import calls_in
from replay_runner.calls.providers.decode import decode
from replay_runner.calls.providers.joining import join
from replay_runner.calls.providers.responses_socket import as_exchanges
from replay_runner.calls.providers.shape import ModelCall
from replay_runner.calls.providers.stored import finished
from replay_runner.trace.events import Http

NEAREST_SOURCE_FIRST = "hook", "mcp", "model"

type ModelCalls = Sequence[tuple[Http, ModelCall]]


@dataclass(frozen=True)
class ToolRun:
    source: Literal["model", "mcp", "hook"]
    """`model`: a model asked for it, and a later request carried its result."""
    step: int
    name: str
    call_id: str
    arguments: Any
    status: Literal["ok", "error", "no_result"]
    outcome: Any
    """The result, or the error."""
    started: float
    ended: float


def model_calls(exchanges: Sequence[Http]) -> ModelCalls:
    """Returns the model calls that the agent made, and not those made to an agent that is a server.

    The calls of a WebSocket session share its step.
    """
    own = (each for e in finished(exchanges) if not e.inbound for each in as_exchanges(e) or [e])
    return [(made, call) for made in own if (call := decode(made))]


def grouped_by_step(calls: ModelCalls) -> dict[int, ModelCalls]:
    return {step: list(group) for step, group in groupby(calls, lambda pair: pair[0].step)}


def end_of(exchange: Exchange) -> float:
    return max(exchange.at, exchange.finished_at)


def _asked_by_models(calls: ModelCalls) -> Iterator[ToolRun]:
    for use in join(calls):
        result, started = use.result, end_of(use.asked_in)
        yield ToolRun(
            "model", use.asked_in.step, use.call.name,
            use.call.id or (result.call_id if result else ""), use.call.arguments,
            "no_result" if result is None else "error" if result.is_error else "ok",
            result.content if result else None,
            started, max(started, use.returned_in.at if use.returned_in else 0),
        )  # fmt: skip


def _over_mcp(exchanges: Sequence[Http]) -> Iterator[ToolRun]:
    for call in calls_in([made for made in exchanges if not made.inbound]):
        if call.method == "tools/call":
            reply, exchange = call.reply or {}, call.exchange
            has_failed = "error" in reply or call.result.get("isError")
            yield ToolRun(
                "mcp", exchange.step, str(call.params.get("name", "")),
                str(call.message.get("id", "")), call.params.get("arguments"),
                "error" if has_failed else "ok" if reply else "no_result",
                reply.get("error", reply.get("result")), exchange.at, end_of(exchange),
            )  # fmt: skip


def _hooked(exchanges: Sequence[Http]) -> Iterator[ToolRun]:
    for hook in hooks.hooks_in(exchanges):
        if hook.kind == "tool":
            outcome, exchange = hook.outcome, hook.exchange
            yield ToolRun(
                "hook", exchange.step, hook.name, "", hook.fields.get("arguments"),
                "error" if "error" in outcome else "ok" if outcome else "no_result",
                outcome.get("error", outcome.get("result")), exchange.at, end_of(exchange),
            )  # fmt: skip


def tool_runs(exchanges: Sequence[Http], calls: ModelCalls) -> list[ToolRun]:
    """Returns the tool runs by step. A tool that a model asked for and a server ran is listed for each."""
    found = (*_asked_by_models(calls), *_over_mcp(exchanges), *_hooked(exchanges))
    return sorted(found, key=lambda run: run.step)
