"""What is plainly wrong in a run, and so what a test made from it should forbid."""

from dataclasses import dataclass

from replay_mocks import hooks
from replay_mocks.matching.made_up import values_that_may_bind
from replay_runner.calls.actions import Actions, different_writes, repeats, short_name
from replay_runner.trace.reader import Trace
from replay_runner.views.documents import trace_document


@dataclass(frozen=True)
class Duplicate:
    name: str
    steps: tuple[int, ...]
    intended: int
    """How many different writes the run made under that name."""


def _for_any_run(name: str, trace: Trace) -> str:
    """Puts `*` for each id in a name, since a replay may make up another."""
    for _, value in values_that_may_bind(name, trace.run.rules):
        name = name.replace(value, "*")
    return name


def duplicated_writes(trace: Trace) -> list[Duplicate]:
    actions, flags = Actions(trace), trace_document(trace)["flags"]
    flagged = {flag["step"] for flag in flags if flag["kind"] == "duplicated_write"}
    names = [actions.tool_at(step) for step in sorted(flagged)]
    # A hooked function does not run in a replay, so no test could count its own requests.
    spare = actions.ownership.spare
    for exchange in actions.requests:
        is_own = exchange.step not in spare and not actions.tool_at(exchange.step)
        if exchange.step in flagged and is_own:
            names.append(_for_any_run(short_name(exchange), trace))
    found = []
    for name in filter(None, dict.fromkeys(names)):
        made = actions.named(name)
        if steps := sorted({action.step for pair in repeats(made) for action in pair}):
            found.append(Duplicate(name, tuple(steps), different_writes(made)))
    return found


def name_of_the_next(minimized: Trace, original: Trace) -> str:
    """What the original went on to where the minimized trace ends, past any further repeats."""
    actions, last = Actions(original), max(e.answered_from for e in Actions(minimized).exchanges)
    repeated = {duplicate.name for duplicate in duplicated_writes(minimized)}
    rules, requests = original.run.rules, {exchange.step for exchange in actions.requests}
    for exchange in actions.exchanges:
        is_own = exchange.step not in actions.ownership.spare
        if exchange.step > last and is_own and not rules.reason_to_skip(exchange.request):
            name = actions.tool_at(exchange.step)
            if not name and exchange.step in requests:
                name = _for_any_run(short_name(exchange), original)
            if name and name not in repeated:
                return name
    return ""


def unapproved_tools(trace: Trace) -> list[str]:
    reported = hooks.hooks_in(Actions(trace).exchanges)
    return list(dict.fromkeys(hook.name for hook in hooks.unapproved(reported)))
