"""Decides what a client gets that waits for `100 Continue` before it sends a body."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from replay_mocks.exchange import Exchange, header
from replay_mocks.matching.fields import host_and_path
from replay_runner.engine.pending_exchange import PendingExchange


class Continues:
    """Goes by the next recorded request of its kind. The matcher still judges what is then sent."""

    def __init__(self, exchanges: Iterable[Exchange]) -> None:
        self._left: dict[tuple[str, str], list[Exchange]] = defaultdict(list)
        for exchange in exchanges:
            if exchange.response and exchange.response.continued is not None:
                self._left[exchange.address, exchange.request.method].append(exchange)

    def decide(self, pending: PendingExchange) -> Literal["continue", "nothing", "answer"]:
        head = pending.head
        if not (left := self._left[pending.address, head.method]):
            return "continue"
        path = head.target.partition("?")[0]
        alike = (at for at, e in enumerate(left) if host_and_path(e.request.url)[1] == path)
        recorded = left.pop(next(alike, 0))
        if not recorded.response or recorded.response.continued:
            return "continue"
        if recorded.request.body.read() or recorded.response.status < 300:
            return "nothing"
        # The server refused it by its head, of which the stated length is a part.
        lengths = {header(h, "content-length") for h in (head.headers, recorded.request.headers)}
        return "answer" if len(lengths) == 1 else "continue"
