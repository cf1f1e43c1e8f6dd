"""Gives each request of a recorded caller the connection that it had: the same one, from the same address."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence

from replay_runner.engine.replaying.replayer import Replayer
from replay_runner.engine.replaying.sandbox_http_client import SandboxConnection
from replay_runner.sandbox.observer import host_and_port
from replay_runner.trace.events import Http

_TIME_FOR_ROOM = 0.05


def _key(request: Http) -> tuple[str, int]:
    """The gateway does not say which requests shared a connection."""
    return request.caller, request.origin.connection if request.caller else request.step


def _was_lost_on_a_used_connection(request: Http) -> bool:
    """Such a request may have crossed the agent's closing, and a new connection would deliver it."""
    return bool(request.origin.position) and request.ending == "dropped" and not request.response


class CallerConnections:
    def __init__(self, replayer: Replayer, requests: Sequence[Http]) -> None:
        self._replayer, self._clock = replayer, replayer.clock
        self._to_come = Counter(map(_key, requests))
        self._kept: dict[tuple[str, int], SandboxConnection] = {}
        self._in_use: dict[tuple[str, int], asyncio.Lock] = defaultdict(asyncio.Lock)

    @contextlib.asynccontextmanager
    async def taken_for(self, request: Http, port: int) -> AsyncIterator[SandboxConnection]:
        """Raises ConnectionError if the agent refuses."""
        key = _key(request)
        async with self._in_use[key]:
            self._to_come[key] -= 1
            kept = self._kept.pop(key, None)
            if kept and not kept.can_be_used_again:
                kept.close()
                kept = None
            if not kept and _was_lost_on_a_used_connection(request):
                raise ConnectionError("closed the connection")
            connection = kept or self._replayer.client.new_connection()
            try:
                if not kept:
                    await self._dial(connection.number, request, port)
                yield connection
            finally:
                if self._to_come[key] and connection.can_be_used_again:
                    self._kept[key] = connection
                else:
                    connection.close()

    async def _dial(self, number: int, request: Http, port: int) -> None:
        sandbox, own_ip = self._replayer.sandbox, host_and_port(request.address)[0]
        seen = (*host_and_port(request.caller), own_ip) if request.caller else ()
        while (outcome := await sandbox.call(number, port, *seen)) == "queue full":
            await self._clock.until(self._clock.now() + _TIME_FOR_ROOM, on_both_clocks=True)
        self._clock.note_activity()
        if outcome == "refused":
            raise ConnectionError("does not listen any more")
