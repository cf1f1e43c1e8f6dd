"""The ledger's rows for HTTP: the requests that would have changed something."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from replay_mocks.exchange import Exchange
from replay_mocks.hooks import hook_of
from replay_mocks.mcp import calls as mcp
from replay_mocks.mcp.stdio import is_stdio
from replay_runner.compare.report import Effect
from replay_runner.modelcalls.decode import decode, is_model_call
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace

type _Kind = Literal["request", "tool", "hosted tool"]

READ_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE")


def status(
    recorded: object, replayed: object, changed: bool
) -> Literal["recorded", "changed", "new", "missing"]:
    if recorded is None:
        return "new"
    return "missing" if replayed is None else "changed" if changed else "recorded"


class Ledger:
    def __init__(self, recorded: Trace, replayed: Trace) -> None:
        self._calls: dict[tuple[bool, int], list[mcp.Call]] = defaultdict(list)
        """By whether they were replayed, and their step. A batch has several."""
        for is_replayed, trace in ((False, recorded), (True, replayed)):
            for call in mcp.calls_in(trace.of_type(Http)):
                self._calls[is_replayed, call.exchange.step].append(call)
        self._tools = mcp.tools_offered([call for calls in self._calls.values() for call in calls])

    def rows(
        self, recorded: Exchange | None, replayed: Exchange | None, changed: bool = False
    ) -> list[Effect]:
        exchange = replayed or recorded
        assert exchange
        calls = self._calls.get((replayed is not None, exchange.step), [])
        return [
            Effect(
                kind=kind, subject=subject, status=status(recorded, replayed, changed),
                step=recorded.step if recorded else None, replay_step=replayed.step if replayed else None,
            )
            for kind, subject in self._writes(exchange, calls)
        ]  # fmt: skip

    def _writes(self, exchange: Exchange, calls: list[mcp.Call]) -> Iterator[tuple[_Kind, str]]:
        request = exchange.request
        is_socket = any(message.sender == "agent" for message in exchange.messages)
        if hook := hook_of(exchange):
            if hook.kind == "tool":
                yield "tool", hook.name
        elif calls:
            for call in calls:
                name = str(call.params.get("name"))
                is_read = mcp.is_read_only(self._tools.get((call.server, name), {}))
                if call.method == "tools/call" and not is_read:
                    yield "tool", f"{name} on {call.server}"
        elif is_stdio(exchange) or mcp.has_mcp_headers(exchange):
            return
        elif not is_model_call(request):
            if request.method not in READ_METHODS or is_socket:
                yield "request", f"{request.method} {request.url}"
        # A provider can act on the world too. Decoding is slow, so look for its signs first.
        elif exchange.response and b"mcp_" in exchange.response.body.read():
            decoded = decode(exchange)
            yield from (
                ("hosted tool", t.name) for t in (decoded.tool_calls if decoded else ()) if t.hosted
            )
