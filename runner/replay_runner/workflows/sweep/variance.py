"""Tells a change of behaviour from the model's own variance, for `--times`.

Where some runs change and some do not, the recorded request at which they departed is sent as many
times again. That needs no earlier code, which a saved baseline lacks.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence

from replay_mocks.exchange import Exchange
from replay_runner.calls import choices
from replay_runner.calls.providers.decode import decode
from replay_runner.calls.providers.responses_socket import as_exchanges
from replay_runner.engine.live.client import Channel, LiveClient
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


type _Place = tuple[int, int]
"""A step, and a call's index in it, which only a WebSocket session has more than one of."""


def _calls_in(exchange: Exchange) -> list[Exchange]:
    return as_exchanges(exchange) or [exchange]


def _departure(live: LiveCalls, replayed: Trace, wording: Sequence[str]) -> tuple[_Place, object]:
    """Returns the first recorded call at which the model chose otherwise, and its choice; or no choice."""
    for exchange in (e for e in replayed.of_type(Http) if e.answered_by == "model"):
        recorded = live.calls.exchanges.get(exchange.answered_from)
        if recorded is None or recorded.borrowed:  # its request is not the one that it answers
            break
        for index, (old, new) in enumerate(
            zip(_calls_in(recorded), _calls_in(exchange), strict=False)
        ):
            if (choice := _choice(new, wording)) != _choice(old, wording):
                return (recorded.step, index), choice
    return (0, 0), None


@contextlib.contextmanager
def _channel(client: LiveClient, recorded: Exchange, index: int) -> Iterator[Channel]:
    """Gives the way by which a recorded call went to the model."""
    if not recorded.messages:
        yield client
        return
    from replay_runner.engine.live.provider_socket import ProviderSocket  # wsproto is slow to load

    with contextlib.closing(ProviderSocket(client, as_exchanges(recorded)[:index])) as socket:
        yield socket


def control(
    runner: Runner, live: LiveCalls, recording: Trace, changed: Sequence[Trace], runs: int
) -> Times:
    """Counts how often the recorded requests bring the choices that the changed replays made.

    If a choice never comes, the count is 0, since then the change is what brought it.
    """
    wording = runner.project.config.sweep.wording
    departures = [_departure(live, replayed, wording) for replayed in changed]
    places = {place for place, _ in departures}
    if not all(choice for _, choice in departures):
        return Times(runs=runs, changed=len(changed))
    redactor = runner.source(recording).redactor

    async def sample(step: int, index: int) -> list[object]:
        client, recorded = LiveClient(runner.session.peers["forwarder"]), live.calls.exchanges[step]
        request = _calls_in(recorded)[index].request
        keys = (f"{recording.id} control {step} {index} {run}" for run in range(runs))
        with _channel(client, recorded, index) as channel:
            answers = [await live.model(channel, redactor, request, [key]) for key in keys]
        return [_choice(Exchange(request=request, response=each), wording) for each in answers]

    async def sample_all() -> dict[_Place, list[object]] | None:
        try:
            return {place: await sample(*place) for place in places}
        except (Refused, ConnectionError):
            return None

    live.is_over = False
    if (samples := runner.session.complete(sample_all())) is None:
        return Times(runs=runs, changed=len(changed))
    has_all = all(choice in samples[place] for place, choice in departures)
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
