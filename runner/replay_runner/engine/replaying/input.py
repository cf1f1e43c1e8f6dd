"""Gives a replayed agent the recorded input and signals, each at its point of the run.

Keys, a new size or a signal come once the exchanges before them are over and the output before
them is there, and then as much later as they came in the recording.
"""

import asyncio
import contextlib
import math
import os
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from functools import partial
from typing import Any

from replay_runner.engine.answerer import Answerer
from replay_runner.engine.cues import CueLog
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.engine.replaying.prompts import Prompts
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.trace.streams import Cue, Signal, offsets_in
from replay_runner.verdict.screen import cues_of, typed_in_a_row

_PATIENCE = 5
_PATIENCE_AFTER_A_MISS = 1
_LONGEST_REAL_WAIT = 20

type _Action = Callable[[], Coroutine[Any, Any, None]]


async def give_input(
    recording: Trace,
    answerer: Answerer,
    clock: ReplayClock,
    has_other_code: bool,
    wait_for_callers: Callable[[float], Awaitable[None]],
) -> None:
    await _Input(recording, answerer, clock, has_other_code).give(wait_for_callers)
    await wait_for_callers(math.inf)


def _keys_of(cues: list[Cue], stdin: bytes) -> list[bytes]:
    """Returns each cue's keys. Where redaction lengthened a line, the keys before Enter get the rest."""
    offset, keys, start = offsets_in(stdin), [b""] * len(cues), 0
    before: int | None = None
    for index, cue in enumerate(cues):
        keys[index] = os.fsencode(cue.typed)
        if cue.keys_end is None:
            continue
        end = max(start, offset(cue.keys_end))
        if before is not None and cue.keys == 1 and cue.keys_end[1] == 0 and end > start:
            keys[before] += stdin[start : end - 1]
            start = end - 1
        keys[index], start = stdin[start:end], end
        before = index
    if before is not None:
        keys[before] += stdin[start:]
    return keys


class _Input:
    def __init__(
        self, recording: Trace, answerer: Answerer, clock: ReplayClock, has_other_code: bool
    ) -> None:
        self._has_other_code = has_other_code
        self._recording, self._answerer, self._clock = recording, answerer, clock
        self._sandbox, self._log = answerer.sandbox, answerer.log
        self._cues = CueLog(self._log, recording.run.streams)
        self._prompts: Prompts | None = None
        self._has_output = asyncio.Event()
        self._patience = _PATIENCE
        self._last_given = 0.0
        self._exchange_times: list[float] = []

    async def give(self, wait_for_callers: Callable[[float], Awaitable[None]]) -> None:
        for fact in self._recording.facts("output closed"):
            size = len(self._recording.stream_bytes("stdout" if fact.value == "1" else "stderr"))
            self._sandbox.send("output-limit", int(fact.value), size)
            self._log.fact("output closed", fact.value)
        actions = [*self._piped(), *self._cued()]
        for at, action in sorted(actions, key=lambda timed: timed[0]):
            await wait_for_callers(at)
            await action()
            self._last_given = at
        self._prompts = None

    def _piped(self) -> Iterator[tuple[float, _Action]]:
        if self._recording.run.streams.kinds[0] != "pipe":
            return
        at = 0.0
        for event in self._recording.streams("stdin"):
            at = max(at, event.at)
            yield at, partial(self._write, at, event.body.read)
        closings = self._recording.facts("stdin closed")
        if closings or self._recording.run.source:
            at = max(at, closings[0].at if closings else 0)
            yield at, partial(self._close, at)

    async def _write(self, at: float, read: Callable[[], bytes]) -> None:
        await self._clock.reach(at)
        if self._has_other_code:  # so that a write which no longer waits for the input shows
            await self._clock.settle()
        self._log.stream("stdin", data := self._answerer.stand_ins.data(read()))
        self._sandbox.write_input(data)

    async def _close(self, at: float) -> None:
        await self._clock.reach(at)
        self._log.fact("stdin closed")
        self._sandbox.end_input()

    def _cued(self) -> Iterator[tuple[float, _Action]]:
        recording = self._recording
        if not (cues := cues_of(recording)):
            return
        self._prompts = prompts = Prompts(recording)
        self._sandbox.handlers["output"] = self._on_output
        for exchange in recording.of_type(Http):
            self._exchange_times += exchange.at, exchange.finished_at
        self._exchange_times.sort()
        signals = {event.step: event for event in recording.of_type(Signal)}
        stand_ins = self._answerer.stand_ins
        stdin = stand_ins.data(recording.stream_bytes("stdin"))
        all_keys = list(map(stand_ins.data, _keys_of([cue for _, cue in cues], stdin)))
        latest, unprompted = 0.0, typed_in_a_row(cues)
        for place, (at, cue) in enumerate(cues):
            latest = max(latest, at)
            given = signals.get(cue.signal_step) or all_keys[place]
            yield latest, partial(self._give, prompts, latest, cue, given, place not in unprompted)

    def _on_output(self, words: list[str], data: bytes) -> None:
        if self._cues.note_output(int(words[0]), data) and self._prompts:
            self._prompts.note_output(data)
            self._has_output.set()
            self._clock.note_activity()
        self._answerer.on_output(int(words[0]), data)

    async def _give(
        self, prompts: Prompts, at: float, cue: Cue, given: Signal | bytes, is_prompted: bool
    ) -> None:
        clock = self._clock
        await clock.turn_or_give_up(at)
        earlier = bisect_right(self._exchange_times, at)
        since = max(self._last_given, self._exchange_times[earlier - 1] if earlier else 0)
        prompts.expect(cue)
        took = max(0, cue.output_at - since)
        await self._await_prompt(prompts, took, is_needed=is_prompted)
        due = clock.now() + at - max(since, cue.output_at)
        await clock.until(due)
        await clock.settle()
        if isinstance(given, Signal):
            self._cues.signal(given.number, to_group=given.to_group)
            self._sandbox.send("signal" if given.to_group else "signal-alone", given.number)
        elif cue.size:
            prompts.resize(*cue.size)
            self._cues.size(*cue.size)
            self._sandbox.send("resize", *cue.size)
        else:
            self._cues.keys(given)
            self._sandbox.send("keys", data=given)
        clock.note_activity()

    async def _await_prompt(self, prompts: Prompts, took: float, *, is_needed: bool) -> None:
        """Waits for a prompt, skipping timers only for the time it `took`: the next may be its timeout."""

        async def arrival() -> None:
            while not prompts.has_come():
                self._has_output.clear()
                await self._has_output.wait()

        async def wait() -> None:
            await clock.until(clock.now() + took)
            if not is_needed:
                return
            with _real_time(clock):
                await clock.settle()
                await asyncio.sleep(self._patience + min(took, _LONGEST_REAL_WAIT))
            self._patience = _PATIENCE_AFTER_A_MISS

        if prompts.has_come():
            return
        clock = self._clock
        async with asyncio.TaskGroup() as group:
            either = group.create_task(arrival()), group.create_task(wait())
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            for task in either:
                task.cancel()


@contextlib.contextmanager
def _real_time(clock: ReplayClock) -> Iterator[None]:
    """Lets the agent's timers run as they are, and keeps its waiting from passing for a deadlock."""
    clock.live_calls += 1
    try:
        yield
    finally:
        clock.live_calls -= 1
