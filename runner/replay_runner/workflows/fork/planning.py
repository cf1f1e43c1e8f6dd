"""Turns what the user asked for into a plan, or says why it cannot be done."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from replay_mocks.exchange import Exchange, Response
from replay_mocks.server import override_file
from replay_mocks.server.data import MockError
from replay_mocks.server.overrides import HttpRule, McpRule
from replay_runner.base.errors import InputError
from replay_runner.calls.call import Call, Calls, Kind
from replay_runner.engine import trust
from replay_runner.engine.runner import Rig
from replay_runner.trace.events import Variation
from replay_runner.trace.reader import Trace
from replay_runner.views.text import count, one_line
from replay_runner.workflows.fork import edits, faults
from replay_runner.workflows.fork.keys import Keys, Refused, allowed_hosts
from replay_runner.workflows.fork.live import Budget, Gate
from replay_runner.workflows.fork.rewriting import Rewriting
from replay_runner.workflows.fork.variants import Edit, Plan

_SHOWN = 60


@dataclass(frozen=True)
class Wish:
    at: int
    answer: str | None = None
    tool_calls: Sequence[tuple[str, Any]] = ()
    result: str | None = None
    status: int | None = None
    approval: str | None = None
    fault: faults.Fault | None = None
    rewriting: Rewriting = field(default_factory=Rewriting)
    variables: Mapping[str, str] = field(default_factory=dict)
    arguments: Sequence[str] = ()
    has_current_code: bool = False
    overrides: Path | None = None
    budget: Budget | None = None
    """Given for a live fork."""
    allow_hosted: bool = False
    allowed_hosts: Sequence[str] = ()


def _factors(wish: Wish) -> Iterator[tuple[str, str]]:
    """Each with its description."""
    rewriting = wish.rewriting
    if wish.answer is not None or wish.tool_calls:
        parts = [repr(wish.answer)] if wish.answer else []
        parts += [f"a call of {name}" for name, _ in wish.tool_calls]
        yield "answer", f"the model answers {' and '.join(parts) or 'nothing'}"
    if wish.result is not None or wish.status:
        parts = [str(part) for part in (wish.status, wish.result) if part]
        yield "result", f"the result is {' '.join(parts) or 'empty'}"
    if wish.approval:
        yield "approval", f"the approval is {wish.approval}"
    if wish.fault:
        yield "fault", faults.WORDS[wish.fault]
    if rewriting.prompt is not None:
        yield "prompt", f"the system prompt is {rewriting.prompt!r}"
    if rewriting.model is not None:
        yield "model", f"the model is {rewriting.model}"
    if rewriting.parameters:
        parts = [f"{name}={value}" for name, value in rewriting.parameters.items()]
        yield "parameter", ", ".join(parts)
    if wish.variables:
        yield "variable", f"{', '.join(wish.variables)} changed"
    if wish.arguments:
        yield "argument", "the command has more arguments"


def _variation(wish: Wish) -> Variation:
    factors = list(_factors(wish))
    if len(factors) > 1:
        raise InputError(
            f"a fork varies one thing, and this would vary the {factors[0][0]} and the "
            f"{factors[1][0]}. Make a fork for each."
        )
    if wish.has_current_code:
        factors.append(("code", "the current code"))
    if wish.overrides:
        factors.append(("overrides", "overrides"))
    if wish.budget:
        factors.append(("", "the live model"))
    if not factors:
        raise InputError("nothing is varied. `replay fork --help` lists what can be.")
    description = ", with ".join(text for _, text in factors)
    return Variation(
        at=wish.at, factor=factors[0][0], description=description, live=bool(wish.budget)
    )


def _step(
    recording: Trace, calls: Calls, at: int, wanted: str, *kinds: Kind
) -> tuple[Exchange, Call]:
    exchange = calls.exchanges.get(at)
    if exchange and (call := calls.of(exchange)).kind in kinds:
        return exchange, call
    fitting = [step for step, e in calls.exchanges.items() if calls.of(e).kind in kinds]
    nearest = sorted(sorted(fitting, key=lambda step: abs(step - at))[:5])
    remedy = f"Give --at one that is: {', '.join(map(str, nearest))}"
    if not fitting:
        remedy = f"It has none; `replay show {recording.id}` lists its steps"
    raise InputError(f"step {at} of {recording.id} is not {wanted}. {remedy}.")


def _always(response: Response) -> Edit:
    return lambda recorded, _: edits.answered_with(recorded, response)


def fault_edit(fault: faults.Fault, calls: Calls) -> Edit:
    return lambda recorded, _: faults.inject(fault, recorded, calls.of(recorded))


def _edit(wish: Wish, factor: str, recording: Trace, calls: Calls) -> Edit | None:
    if factor == "answer":
        _step(recording, calls, wish.at, "a model call", "model")
        return lambda recorded, request: edits.answered_with(
            recorded, edits.model_answer(recorded, request, wish.answer or "", wish.tool_calls)
        )
    if factor == "result":
        exchange, call = _step(
            recording, calls, wish.at, "a tool call or request", "http", "mcp", "tool"
        )
        return _always(edits.tool_result(exchange, call, wish.result, wish.status))
    if factor == "approval":
        _step(recording, calls, wish.at, "an approval", "approval")
        return _always(edits.approval(wish.approval == "granted"))
    if wish.fault:
        exchange, call = _step(recording, calls, wish.at, "a call", "model", "http", "mcp", "tool")
        if not faults.applies(wish.fault, exchange, call):
            fitting = ", ".join(f for f in faults.FAULTS if faults.applies(f, exchange, call))
            what = one_line(call.label, _SHOWN)
            raise InputError(
                f"{what} cannot end in {faults.WORDS[wish.fault]}. Choose from: {fitting}."
            )
        return fault_edit(wish.fault, calls)
    return None


def _overrides(path: Path | None) -> list[McpRule | HttpRule]:
    try:
        found = override_file.read(path) if path else None
    except MockError as error:
        raise InputError(str(error)) from None
    rules: list[McpRule | HttpRule] = [*found.mcp, *found.http] if found else []
    if any(rule.delay for rule in rules):
        raise InputError(f"{path}: a fork has no `delay`. Remove it, or use `--fault timeout`.")
    return rules


def _gate(wish: Wish, rig: Rig, recording: Trace, calls: Calls) -> Gate:
    made = [e for e in calls.exchanges.values() if calls.of(e).kind == "model"]
    keys = Keys(rig.source(recording).redactor.vault)
    is_ours = trust.was_recorded_here(rig.store, recording)
    gate = Gate(
        [exchange.request for exchange in made], keys, allow_hosted=wish.allow_hosted,
        allowed=None if is_ours else allowed_hosts(wish.allowed_hosts),
    )  # fmt: skip
    # What would be refused for certain is better said before anything runs.
    first = next((exchange for exchange in made if exchange.step >= wish.at), None)
    if first and not wish.has_current_code:
        try:
            request = gate.check(wish.rewriting.of(first.request))
            if not recording.run.source:  # an import's placeholders are another machine's
                gate.with_keys(request)
        except Refused as refusal:
            raise InputError(f"step {first.step} cannot be called live: {refusal}.") from None
    return gate


def plan(wish: Wish, rig: Rig, recording: Trace) -> Plan:
    last = max((event.step for event in recording.events), default=0)
    if not 1 <= wish.at <= last:
        raise InputError(
            f"trace {recording.id} has no step {wish.at}; it has {count(last, 'step')}. "
            f"`replay show {recording.id}` lists them."
        )
    calls, variation = Calls(recording), _variation(wish)
    later = (calls.of(e).kind for e in calls.exchanges.values() if e.step >= wish.at)
    if wish.rewriting and "model" not in later:
        raise InputError(
            f"{recording.id} has no model call from step {wish.at} on. Fork it earlier."
        )
    return Plan(
        calls, variation, _edit(wish, variation.factor, recording, calls), bool(wish.fault),
        wish.rewriting, wish.variables, wish.arguments, _overrides(wish.overrides),
        (_gate(wish, rig, recording, calls), wish.budget) if wish.budget else None,
    )  # fmt: skip
