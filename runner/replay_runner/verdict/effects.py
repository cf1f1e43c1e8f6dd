"""The ledger's rows for HTTP: the requests that would have changed something."""

from typing import Literal

from replay_mocks.exchange import Exchange
from replay_runner.calls.call import Call, Calls
from replay_runner.calls.undone import undone_steps
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.report import Effect


def status(
    recorded: object, replayed: object, changed: bool
) -> Literal["recorded", "changed", "new", "missing"]:
    if recorded is None:
        return "new"
    return "missing" if replayed is None else "changed" if changed else "recorded"


class Ledger:
    """Lists the calls that may have changed something, with how each differs between two runs."""

    def __init__(self, recorded: Trace, replayed: Trace) -> None:
        self.calls = Calls(recorded, replay=replayed)
        self._undone = [undone_steps(trace.of_type(Http)) for trace in (recorded, replayed)]

    def rows(
        self, recorded: Exchange | None, replayed: Exchange | None, changed: bool = False
    ) -> list[Effect]:
        exchange = replayed or recorded
        assert exchange
        return [
            Effect(
                kind=_kind(call),
                subject=f"{call.tool} on {call.server}" if call.server else call.tool or call.label,
                status=status(recorded, replayed, changed),
                step=recorded.step if recorded else None,
                replay_step=replayed.step if replayed else None,
                evidence=call.effect.evidence,
                rolled_back=exchange.step in self._undone[replayed is not None],
            )
            for call in self.calls.all_in(exchange)
            if call.effect.may_write
        ]


def _kind(call: Call) -> Literal["request", "tool", "hosted tool"]:
    if call.kind == "hosted tool":
        return "hosted tool"
    return "tool" if call.tool else "request"
