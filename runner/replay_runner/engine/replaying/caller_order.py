"""Finds the other order in which a server agent may have read requests that came together.

A trace has the order in which they arrived. An agent that was busy then reads them in the order in
which it had accepted their connections.
"""

import math
from collections.abc import Sequence

from replay_runner.trace.events import Http
from replay_runner.verdict.concurrency import answered_at


def as_accepted(requests: Sequence[Http]) -> list[Http]:
    """Returns the requests with the times of arrival given out in that other order."""
    groups: list[list[Http]] = []
    open_until = -math.inf
    for request in requests:
        # They came together if each was the first on its connection, and none had been answered.
        is_first = bool(request.caller) and not request.origin.position
        if not (is_first and request.at < open_until):
            groups.append([])
            open_until = math.inf if is_first else -math.inf
        groups[-1].append(request)
        open_until = min(open_until, answered_at(request))
    return [
        request if request is arrival else request.model_copy(update={"at": arrival.at})
        for group in groups
        for request, arrival in zip(
            sorted(group, key=lambda request: request.origin.connection), group, strict=True
        )
    ]


def has_another_order(requests: Sequence[Http]) -> bool:
    return [request.step for request in as_accepted(requests)] != [r.step for r in requests]
