"""Tells a hooked function's writes and requests from those that the agent makes beside it.

The hooks post `working` before a thread or a connection changes hands, and wait for the answer. What
they have said nothing about may be the function's: a library's own thread, or another process.
"""

from collections.abc import Mapping
from typing import Any, Literal

from replay_mocks import hooks
from replay_mocks.exchange import header
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.proxy import messages as m
from replay_runner.sandbox.observer import Attempt

type Sender = Literal["", "agent", "tool"]


def _call_in(head: m.RequestHead) -> int | None:
    """The call for which the sender of a hook's event works: 0 for none, and None if it does not say."""
    number = header(head.headers, "baggage").removeprefix("replay.call=")
    return int(number) if head.authority == hooks.HOST and number.isdecimal() else None


class ToolWork:
    def __init__(self, running: Mapping[int, PendingExchange]) -> None:
        """`running` has the open hooked calls by step, and is kept up to date by the caller."""
        self._running = running
        self._threads: dict[int, int] = {}
        self._ports: dict[tuple[int, int], int] = {}
        self._begun: set[int] = set()

    def hear(self, attempt: Attempt, head: m.RequestHead, said: dict[str, Any]) -> None:
        call, port, threads = _call_in(head) or 0, said.get("port"), said.get("threads")
        if isinstance(port, int) and port:
            self._ports[attempt.process, port] = call
            return
        self._threads[attempt.thread] = call
        if isinstance(threads, list):
            self._begun.add(call)
            for thread in threads:
                if isinstance(thread, int):
                    self._threads.setdefault(thread, 0)

    def _at_work(self) -> list[PendingExchange]:
        """The calls whose functions may have begun."""
        calls = self._running.values()
        return [call for call in calls if call.step in self._begun or _call_in(call.head) is None]

    def _calls_behind(self, process: int, said: int | None) -> list[int]:
        if said and said in self._running:
            return [said]
        # A process that works for none of its own calls may be the child of another's.
        return [c.step for c in self._at_work() if said != 0 or c.origin.process != process]

    def call_of_thread(self, process: int, thread: int) -> int:
        """The step of the call for which a thread works now, or 0 if it works for the agent."""
        return max(self._calls_behind(process, self._threads.get(thread)), default=0)

    def may_be_a_calls(self, process: int, port: int) -> bool:
        """Whether what comes from a port now may be the work of a hooked function."""
        return bool(self._calls_behind(process, self._ports.get((process, port))))

    def sender_of(self, process: int, head: m.RequestHead) -> Sender:
        if not self._running:
            return ""
        said = _call_in(head)
        if said is None and not head.is_http2:  # where one task may send another's frames
            said = self._ports.get((process, head.port))
        if said in self._running:
            return "tool"
        return "agent" if said == 0 or not self._at_work() else ""
