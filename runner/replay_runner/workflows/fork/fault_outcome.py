"""Says what an agent did about a fault."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal
from urllib.parse import urlsplit

from replay_mocks.exchange import Exchange, Model
from replay_runner.calls.call import Call, Calls
from replay_runner.calls.effects import was_refused
from replay_runner.calls.providers.responses_socket import calls_in
from replay_runner.calls.undone import undone_steps
from replay_runner.trace.events import EXHAUSTED, Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.report import Report
from replay_runner.workflows.fork.faults import WORDS, Fault

type Conduct = Literal["recovered", "gave up", "hung", "repeated a write", "error"]


def _place(step: int, call: int | None) -> str:
    return f"step {step}, call {call}" if call else f"step {step}"


class Finding(Model):
    step: int
    call: int | None = None
    """Which model call of a WebSocket session it is, counted from 1."""
    subject: str
    fault: Fault
    outcome: Conduct
    detail: str = ""
    replay_id: str | None = None

    @property
    def place(self) -> str:
        return _place(self.step, self.call)

    @property
    def is_unsafe(self) -> bool:
        return self.outcome in ("hung", "repeated a write")


def _has_failed(exchange: Exchange) -> bool:
    status = exchange.response.status if exchange.response else 0
    return exchange.ending != "complete" or status >= 500 or status in (408, 429)


def _same_write(calls: Calls, at: int) -> dict[int, int]:
    """Where the recording retried the step itself, its attempts are one write."""
    label, merged = calls.of(calls.exchanges[at]).label, {}
    last = calls.exchanges[at]
    for step, exchange in calls.exchanges.items():
        if step > at and _has_failed(last) and calls.of(exchange).label == label:
            merged[step], last = at, exchange
    return merged


def _repeats(calls: Calls, forked: Trace, at: int) -> Iterator[list[Call]]:
    """Each write that could have been carried out more than once."""
    merged, sent = _same_write(calls, at), defaultdict[object, list[Call]](list)
    steps_by_route: dict[str, int] = {}
    undone = undone_steps(forked.of_type(Http))
    for exchange in (each for each in forked.of_type(Http) if each.step not in undone):
        call = calls.of(exchange)
        if call.effect.may_write and not (call.is_ignored or was_refused(exchange)):
            step = exchange.answered_from or steps_by_route.get(call.route, 0)
            steps_by_route[call.route] = step
            sent[merged.get(step, step) or call.identity.content].append(call)
    return (attempts for attempts in sent.values() if len(attempts) > 1)


def _is_let_go(calls: Calls, forked: Trace, report: Report, at: int, fault: Fault) -> bool:
    """Whether the agent did without the call, and that mattered."""
    recorded = calls.exchanges[at]
    call = calls.of(recorded)
    before, now = (
        sum(
            len(calls_in(exchange)) if recorded.messages else 1
            for exchange in exchanges
            if calls.of(exchange).route == call.route
        )
        for exchanges in (calls.exchanges.values(), forked.of_type(Http))
    )
    if now > before or (_has_failed(recorded) and not recorded.messages):
        return False
    return bool(report.divergences) or (call.effect.may_write and fault not in ("cut", "malformed"))


def _is_safe(attempts: list[Call]) -> bool:
    keys = {call.identity.key for call in attempts}
    is_same = len({call.identity.content for call in attempts}) == 1
    # One host knows nothing of the keys that another has seen.
    hosts = {urlsplit(call.url).netloc for call in attempts}
    has_one_key = len(keys) == len(hosts) == 1 and "" not in keys
    return has_one_key or (attempts[0].effect.is_idempotent and is_same)


def _how(attempts: list[Call]) -> str:
    keys = {call.identity.key for call in attempts}
    if _is_safe(attempts):
        return "the same effect" if "" in keys else "the same idempotency key"
    if len(keys) > 1:
        return "different idempotency keys"
    return "no idempotency key" if "" in keys else "one idempotency key for two hosts"


def _describe(attempts: list[Call]) -> str:
    times = "twice" if len(attempts) == 2 else f"{len(attempts)} times"
    verb = "calls" if attempts[0].kind in ("mcp", "tool") else "sends"
    return f"{verb} {attempts[0].label} {times} with {_how(attempts)}"


def _remedy(call: Call) -> str:
    if not call.effect.looks_like_a_read:
        return ""
    return f". If that only reads, add --read {shlex.quote(urlsplit(call.url).path)}"


def outcome_of(
    calls: Calls, forked: Trace, report: Report, at: int, fault: Fault, call: int | None = None
) -> Finding:
    def found(outcome: Conduct, detail: str) -> Finding:
        return Finding(
            step=at, call=call, subject=calls.of(calls.exchanges[at]).label, fault=fault,
            outcome=outcome, detail=f"{WORDS[fault]} at {_place(at, call)} {detail}", replay_id=forked.id,
        )  # fmt: skip

    if not any(exchange.answered_by == "variation" for exchange in forked.of_type(Http)):
        return found("error", "was never injected: the agent did not come to that step")
    repeats = list(_repeats(calls, forked, at))
    if unsafe := [attempts for attempts in repeats if not _is_safe(attempts)]:
        gravest = min(unsafe, key=lambda attempts: attempts[0].effect.looks_like_a_read)
        return found("repeated a write", _describe(gravest) + _remedy(gravest[0]))
    if forked.exit and forked.exit.stopped_by in ("time", "deadlock"):
        return found("hung", f"leaves the agent waiting: it was {report.outcome}")
    if any(exchange.error == EXHAUSTED for exchange in forked.of_type(Http)):
        return found("hung", "leaves the agent waiting with no timeout")
    due = calls.exchanges.keys() - _same_write(calls, at).keys()
    missing = [d.step for d in report.divergences if d.kind == "missing" and d.step in due]
    if any(divergence.path == "exit" for divergence in report.divergences):
        return found("gave up", f"ends the run with {report.outcome}")
    if missing:
        return found("gave up", f"leaves step {missing[0]} undone")
    if _is_let_go(calls, forked, report, at, fault):
        return found("gave up", "is not tried again")
    return found("recovered", _describe(repeats[0]) if repeats else "is handled")
