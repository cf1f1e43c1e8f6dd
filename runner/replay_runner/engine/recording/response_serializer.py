"""Lets a recorded agent deal with one finished answer before it gets the next.

Answers that reach an event loop or a thread pool together are taken up in an order that the wire
does not show, and so no replay could repeat it. The agent loses little: it is busy meanwhile.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable

from replay_runner.base.tasks import spawn
from replay_runner.engine.recording.recorder import Recorder
from replay_runner.proxy import messages as m
from replay_runner.proxy.messages import Message

_PATIENCE = 0.1
_MOST_FAILURES = 5
"""An agent that is never idle is not held up for long."""


class ResponseSerializer:
    def __init__(self, recorder: Recorder, sync: Callable[[], Awaitable[None]]) -> None:
        self._recorder, self._sync = recorder, sync
        self._held: deque[Message] = deque()
        self._last_end = -_PATIENCE
        self._failures = 0

    def put(self, message: Message) -> None:
        if isinstance(message, m.Dialled | m.LookedUp) or not (
            self._held or self._must_wait(message)
        ):
            self._pass(message)
            return
        self._held.append(message)
        if len(self._held) == 1:
            spawn(self._drain())

    def _must_wait(self, message: Message) -> bool:
        pending = self._recorder.pending_exchanges.get(message.key)
        is_fresh = self._recorder.log.now() - self._last_end < _PATIENCE
        overlapped = pending is not None and pending.at < self._last_end
        return is_fresh and overlapped and self._failures < _MOST_FAILURES

    def _pass(self, message: Message) -> None:
        if isinstance(message, m.ResponseEnd):
            self._last_end = self._recorder.log.now()
        self._recorder.on_forwarder(message)

    async def _drain(self) -> None:
        while self._held and not self._recorder.is_over:
            if self._must_wait(self._held[0]):
                self._failures += 1
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_PATIENCE):
                        await self._sync()
                        await self._recorder.sandbox.idle()
                        self._failures = 0
                self._last_end = -_PATIENCE
            if not self._recorder.is_over:
                self._pass(self._held[0])
            self._held.popleft()
