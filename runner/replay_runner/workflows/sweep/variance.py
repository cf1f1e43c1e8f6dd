"""Tells a change of behaviour from the model's own variance, for `--times`.

Where some runs change and some do not, the recorded request at which they departed is sent as many
times again. That needs no earlier code, which a saved baseline lacks.
"""

import math
from collections.abc import Sequence

from replay_mocks.exchange import Exchange
from replay_runner.calls import choices
from replay_runner.calls.providers.decode import decode
from replay_runner.engine.live.client import LiveClient
from replay_runner.engine.live.keys import Refused
from replay_runner.engine.runner import Runner
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.wording import wording_test
from replay_runner.workflows.sweep.live_calls import LiveCalls
from replay_runner.workflows.sweep.report import Times

_SIGNIFICANT = 0.05


def _choice(exchange: Exchange, wording: Sequence[str]) -> object:
    call, is_wording = decode(exchange), wording_test(wording)
    if call is None or call.error:
        return None
    return choices.tools_chosen(call, is_wording), choices.decision(call, is_wording)


def _departure(live: LiveCalls, replayed: Trace, wording: Sequence[str]) -> tuple[int, object]:
    """Returns the first recorded step at which the model chose otherwise, and its choice; or step 0."""
    for exchange in (e for e in replayed.of_type(Http) if e.answered_by == "model"):
        recorded = live.calls.exchanges.get(exchange.answered_from)
        if recorded is None or recorded.borrowed:  # its request is not the one that it answers
            break
        if (choice := _choice(exchange, wording)) != _choice(recorded, wording):
            return recorded.step if choice else 0, choice
    return 0, None


def control(
    runner: Runner, live: LiveCalls, recording: Trace, changed: Sequence[Trace], runs: int
) -> Times:
    """Counts how often the recorded requests bring the choices that the changed replays made.

    If a choice never comes, the count is 0, since then the change is what brought it.
    """
    wording = runner.project.config.sweep.wording
    departures = [_departure(live, replayed, wording) for replayed in changed]
    steps = {step for step, _ in departures}
    if 0 in steps:
        return Times(runs=runs, changed=len(changed))
    redactor = runner.source(recording).redactor

    async def sample(step: int) -> list[object]:
        client, request = (
            LiveClient(runner.session.peers["forwarder"]),
            live.calls.exchanges[step].request,
        )
        keys = (f"{recording.id} control {step} {run}" for run in range(runs))
        answers = [await live.model(client, redactor, request, [key]) for key in keys]
        return [_choice(Exchange(request=request, response=each), wording) for each in answers]

    async def sample_all() -> dict[int, list[object]] | None:
        try:
            return {step: await sample(step) for step in steps}
        except (Refused, ConnectionError):
            return None

    live.is_over = False
    if (samples := runner.session.complete(sample_all())) is None:
        return Times(runs=runs, changed=len(changed))
    has_all = all(choice in samples[step] for step, choice in departures)
    alike = sum(any(samples[s][run] == choice for s, choice in departures) for run in range(runs))
    return Times(
        runs=runs, changed=len(changed), control_runs=runs, control_changed=alike * has_all
    )


def is_the_models_own(times: Times) -> bool:
    """Whether the recorded request departs too, and not clearly less often, by Fisher's exact test."""
    total, runs = times.changed + times.control_changed, times.runs
    as_extreme = sum(
        math.comb(runs, count) * math.comb(times.control_runs, total - count)
        for count in range(times.changed, min(total, runs) + 1)
    )
    chance = as_extreme / math.comb(runs + times.control_runs, total)
    return bool(times.control_changed) and times.changed < runs and chance > _SIGNIFICANT
