"""Estimates what a live sweep will spend, and sets the caps that the user did not."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace

from replay_runner.base.errors import InputError
from replay_runner.calls import cost
from replay_runner.calls.cost import Cost
from replay_runner.engine.live.budget import Caps
from replay_runner.trace.events import Http
from replay_runner.trace.index import Summary
from replay_runner.trace.store import Store
from replay_runner.views.text import count

_USUAL_DOLLARS = 10
_ROOM = 3
_SPARE_TOKENS = 200_000


def of(store: Store, traces: Sequence[Summary], times: int) -> Cost:
    """Returns what the baselines' own model calls cost, which is the price if all of them differ."""
    found = Cost()
    for summary in traces:
        with contextlib.suppress(InputError):  # its replay names the problem
            found = found.plus(cost.of_exchanges(store.open(summary.id).of_type(Http)), times)
    return found


def caps_for(estimate: Cost, given: Caps) -> Caps:
    """Returns the caps. Tokens have one too, since a model may have no known price."""
    if given.dollars == math.inf:
        given = replace(given, dollars=_USUAL_DOLLARS)
    if given.tokens == math.inf:
        given = replace(given, tokens=_ROOM * estimate.tokens + _SPARE_TOKENS)
    return given


def in_words(estimate: Cost, caps: Caps) -> str:
    calls = "" if caps.calls == math.inf else f"{count(int(caps.calls), 'call')}, "
    return (
        f"estimate, if every recorded model call is made live: {count(estimate.calls, 'live call')}, "
        f"{estimate}. The budget is {calls}{caps.tokens:,} tokens and ${caps.dollars:g}"
    )
