"""Puts the files that tools wrote while recording into a replay's sandbox, each at its time."""

import os
from collections import defaultdict, deque

from replay_mocks.codecs import rewrite
from replay_mocks.exchange import Body
from replay_mocks.matching.comparer import Comparer
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.sandbox.workspace.seen import parents
from replay_runner.trace.events import FileChange
from replay_runner.trace.reader import Trace


class ToolWrites:
    def __init__(
        self, answerer: Answerer, clock: ReplayClock, comparer: Comparer, recording: Trace
    ) -> None:
        self._answerer, self._clock, self._comparer = answerer, clock, comparer
        self._workspace = recording.run.workspace
        self._waiting: dict[int, deque[FileChange]] = defaultdict(deque)
        for change in recording.of_type(FileChange):
            if change.written_by:
                self._waiting[change.after_step].append(change)

    async def put_due(self, recorded_step: int, recorded_at: float, step: int) -> None:
        waiting = self._waiting.get(recorded_step)
        while waiting and waiting[0].at <= recorded_at:
            await self._put(waiting.popleft(), step)

    async def _put(self, change: FileChange, step: int) -> None:
        log, substitutions = self._answerer.log, self._comparer.substitutions
        path = os.fsdecode(rewrite.replace(os.fsencode(change.path), substitutions))
        data = rewrite.replace(change.body.read(), substitutions)
        log.foreign.update([path, *(parents(path) if path.startswith("/") else ())])
        kind = "absent" if change.change == "deleted" else change.type
        stand_ins = self._answerer.stand_ins
        place = os.path.join(self._workspace, stand_ins.text(path))
        self._clock.note_activity()
        await self._answerer.sandbox.put_file(place, kind, change.mode, stand_ins.file(data))
        self._clock.note_activity()
        now = {"step": log.next_step(), "at": log.now(), "after_step": step, "path": path}
        log.append(change.model_copy(update=now | {"body": Body(data)}))
