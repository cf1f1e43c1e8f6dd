"""Logs keys, new sizes and signals, each with how far the agent's output had got."""

import os
from typing import Any

from replay_runner.engine.log import RunLog
from replay_runner.trace.events import Fact
from replay_runner.trace.streams import Cue, Position, Signal, Streams, advanced


class CueLog:
    def __init__(self, log: RunLog, streams: Streams) -> None:
        self._log, self._streams = log, streams
        self._shown = 1 if streams.shown == "stdout" else 2
        if streams.kinds[2] == "terminal":
            log.errors_in = streams.shown
        self.output: Position = 0, 0
        self._output_at = 0.0
        self._keys_end: Position = 0, 0

    def note_output(self, stream: int, data: bytes) -> bool:
        """Returns whether it is the stream that cues refer to."""
        if stream == self._shown:
            self.output, self._output_at = advanced(self.output, data), self._log.now()
        return stream == self._shown

    def now(self) -> tuple[float, Cue]:
        return self._log.now(), Cue(output=self.output, output_at=self._output_at)

    def keys(self, data: bytes, when: tuple[float, Cue] | None = None) -> None:
        if self._streams.kinds[0] != "terminal":
            self._add(when, typed=os.fsdecode(self._log.redactor.data(data)))
            return
        self._keys_end = advanced(self._keys_end, data)
        self._add(when, keys_end=self._keys_end, keys=len(data))
        self._log.stream("stdin", data)

    def size(self, rows: int, columns: int) -> None:
        self._add(None, size=(rows, columns))

    def signal(self, number: int, *, to_group: bool) -> None:
        step = self._log.next_step()
        self._log.append(Signal(step=step, at=self._log.now(), number=number, to_group=to_group))
        self._add(None, signal_step=step)

    def _add(self, when: tuple[float, Cue] | None, **fields: Any) -> None:
        at, cue = when or self.now()
        self._log.append(Fact(name="cue", at=at, value=cue.model_copy(update=fields).text()))
