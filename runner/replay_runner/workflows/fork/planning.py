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
from replay_runner.calls.providers import responses_socket
from replay_runner.engine import trust
from replay_runner.engine.live.budget import Budget
from replay_runner.engine.live.keys import Keys, Refused, allowed_hosts
from replay_runner.engine.live.policy import LiveCallPolicy
from replay_runner.engine.runner import Runner
from replay_runner.trace.events import Variation
from replay_runner.trace.reader import Trace
from replay_runner.views.text import count, one_line
from replay_runner.workflows.fork import edits, faults, socket_edits
from replay_runner.workflows.fork.rewriting import Rewriting
from replay_runner.workflows.fork.variants import Edit, Plan

_SHOWN = 60


@dataclass(frozen=True)
class ForkOptions:
    at: int
    call: int | None = None
    """Which of a WebSocket session's model calls it begins with, counted from 1."""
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


def _factors(options: ForkOptions) -> Iterator[tuple[str, str]]:
    """Each with its description."""
    rewriting = options.rewriting
    if options.answer is not None or options.tool_calls:
        parts = [repr(options.answer)] if options.answer else []
        parts += [f"a call of {name}" for name, _ in options.tool_calls]
        yield "answer", f"the model answers {' and '.join(parts) or 'nothing'}"
    if options.result is not None or options.status:
        parts = [str(part) for part in (options.status, options.result) if part]
        yield "result", f"the result is {' '.join(parts) or 'empty'}"
    if options.approval:
        yield "approval", f"the approval is {options.approval}"
    if options.fault:
        yield "fault", faults.WORDS[options.fault]
    if rewriting.prompt is not None:
        yield "prompt", f"the system prompt is {rewriting.prompt!r}"
    if rewriting.model is not None:
        yield "model", f"the model is {rewriting.model}"
    if rewriting.parameters:
        parts = [f"{name}={value}" for name, value in rewriting.parameters.items()]
        yield "parameter", ", ".join(parts)
    if options.variables:
        yield "variable", f"{', '.join(options.variables)} changed"
    if options.arguments:
        yield "argument", "the command has more arguments"


def _variation(options: ForkOptions) -> Variation:
    factors = list(_factors(options))
    if len(factors) > 1:
        raise InputError(
            f"a fork varies one thing, and this would vary the {factors[0][0]} and the "
            f"{factors[1][0]}. Make a fork for each."
        )
    if options.has_current_code:
        factors.append(("code", "the current code"))
    if options.overrides:
        factors.append(("overrides", "overrides"))
    if options.budget:
        factors.append(("", "the live model"))
    if not factors:
        raise InputError("nothing is varied. `replay fork --help` lists what can be.")
    description = ", with ".join(text for _, text in factors)
    return Variation(
        at=options.at, factor=factors[0][0], description=description, live=bool(options.budget)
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


def _fault_edit(fault: faults.Fault, calls: Calls) -> Edit:
    return lambda recorded, _: faults.inject(fault, recorded, calls.of(recorded))


def _socket_edit(options: ForkOptions, session: Exchange) -> Edit:
    call = socket_edits.answered_call(session, options.call or 1)
    if options.fault:
        varied = socket_edits.with_fault(session, call, options.fault)
    else:
        varied = socket_edits.with_answer(session, call, options.answer or "", options.tool_calls)
    return lambda _recorded, _request: varied


def _begins_at(options: ForkOptions, factor: str, recording: Trace, calls: Calls) -> float:
    """Returns the recorded time from which the calls of WebSocket sessions belong to the fork."""
    session = calls.exchanges.get(options.at)
    if session and responses_socket.calls_in(session):
        call = socket_edits.answered_call(session, options.call or 1)
        is_edited = factor in ("answer", "fault")
        return session.messages[call.answer_places[0] if is_edited else call.place].at
    if options.call:
        raise InputError(
            f"--call chooses a model call of a WebSocket session, and step {options.at} is none. "
            "Leave it out."
        )
    return min(event.at for event in recording.events if event.step >= options.at)


def _edit(options: ForkOptions, factor: str, recording: Trace, calls: Calls) -> Edit | None:
    session = calls.exchanges.get(options.at)
    if session and factor in ("answer", "fault") and responses_socket.calls_in(session):
        return _socket_edit(options, session)
    if factor == "answer":
        exchange, _ = _step(recording, calls, options.at, "a model call", "model")
        edits.model_answer(exchange, exchange.request, "", options.tool_calls)  # it may refuse
        return lambda recorded, request: edits.answered_with(
            recorded,
            edits.model_answer(recorded, request, options.answer or "", options.tool_calls),
        )
    if factor == "result":
        exchange, call = _step(
            recording, calls, options.at, "a tool call or request", "http", "mcp", "tool", "service"
        )
        return _always(edits.tool_result(exchange, call, options.result, options.status))
    if factor == "approval":
        _step(recording, calls, options.at, "an approval", "approval")
        return _always(edits.approval(options.approval == "granted"))
    if options.fault:
        exchange, call = _step(
            recording, calls, options.at, "a call", "model", "http", "mcp", "tool", "service"
        )
        if not faults.applies(options.fault, exchange, call):
            fitting = ", ".join(f for f in faults.FAULTS if faults.applies(f, exchange, call))
            what = one_line(call.label, _SHOWN)
            raise InputError(
                f"{what} cannot end in {faults.WORDS[options.fault]}. Choose from: {fitting}."
            )
        return _fault_edit(options.fault, calls)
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


def _policy(
    options: ForkOptions,
    runner: Runner,
    recording: Trace,
    made: Sequence[Exchange],
    first: Exchange | None,
) -> LiveCallPolicy:
    """`made` are the recording's model calls, and `first` is the first that will be live."""
    keys = Keys(runner.source(recording).redactor.vault)
    is_ours = trust.was_recorded_here(runner.store, recording)
    policy = LiveCallPolicy(
        [exchange.request for exchange in made], keys, allow_hosted=options.allow_hosted,
        allowed=None if is_ours else allowed_hosts(options.allowed_hosts),
        hosted_by_name=runner.project.config.live.allow_hosted,
    )  # fmt: skip
    # What would be refused for certain is better said before anything runs.
    if first and not options.has_current_code:
        try:
            request = policy.check(options.rewriting.of(first.request))
            if not recording.run.source:  # an import's placeholders are another machine's
                policy.with_keys(request)
        except Refused as refusal:
            raise InputError(f"step {first.step} cannot be called live: {refusal}.") from None
    return policy


def plan(options: ForkOptions, runner: Runner, recording: Trace) -> Plan:
    last = max((event.step for event in recording.events), default=0)
    if not 1 <= options.at <= last:
        raise InputError(
            f"trace {recording.id} has no step {options.at}; it has {count(last, 'step')}. "
            f"`replay show {recording.id}` lists them."
        )
    calls, variation = Calls(recording), _variation(options)
    begins_at = _begins_at(options, variation.factor, recording, calls)
    made = [e for e in calls.one_by_one if calls.of(e).kind == "model"]
    later = (
        e
        for e in made
        if (e.at >= begins_at if calls.exchanges[e.step].messages else e.step >= options.at)
    )
    first = next(later, None)
    if options.rewriting and not first:
        raise InputError(
            f"{recording.id} has no model call from step {options.at} on. Fork it earlier."
        )
    edit, budget = _edit(options, variation.factor, recording, calls), options.budget
    live = (_policy(options, runner, recording, made, first), budget) if budget else None
    return Plan(
        calls, variation, edit, bool(options.fault),
        options.rewriting, options.variables, options.arguments, _overrides(options.overrides),
        live, begins_at,
    )  # fmt: skip


def of_fault(options: ForkOptions, recording: Trace, calls: Calls) -> Plan:
    """Returns the plan of a fork that has only a fault."""
    edit = _edit(options, "fault", recording, calls)
    begins_at = _begins_at(options, "fault", recording, calls)
    return Plan(calls, _variation(options), edit, repeats_writes=True, begins_at=begins_at)
