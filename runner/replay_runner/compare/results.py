"""Compares what the agent left behind: its output, its files and how it ended."""

import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate, chain, zip_longest

from replay_mocks.hooks import hook_of
from replay_mocks.matching.differences import ABSENT, Difference
from replay_mocks.matching.fields import Path, path_text, text_or_bytes
from replay_mocks.matching.judge import Judge, Ruling
from replay_runner.compare import effects, screen, words
from replay_runner.compare.findings import Findings
from replay_runner.compare.own_state import first_step_of_program, own_state
from replay_runner.compare.report import Divergence, Effect, Place, Tolerated
from replay_runner.trace.events import Exit, FileChange, Http
from replay_runner.trace.reader import Trace

_MOST_LINES_REPORTED = 200
_NOTHING = Ruling()
_FILE_NAME = ("file_name",)
_STOPPED = {
    "time": "stopped at the time limit",
    "memory": "stopped at the memory limit",
    "processes": "stopped at the process limit",
    "interrupt": "interrupted",
    "deadlock": "stopped while waiting for something that could never come",
    "replay": "ended by the replay, as it is a server",
    "end": "stopped where the minimized trace ends",
}


def outcome(event: Exit | None) -> str:
    if event is None:
        return "no exit was recorded"
    if event.stopped_by:
        return _STOPPED[event.stopped_by]
    return f"exit status {event.status}" + (f", {event.exception}" if event.exception else "")


def _steps_of_lines(trace: Trace) -> Callable[[int], int | None]:
    events = trace.streams("stdout")
    ends = list(accumulate(event.body.read().count(b"\n") for event in events))
    return lambda line: events[min(bisect_right(ends, line), len(ends) - 1)].step if ends else None


def _went_wrong(trace: Trace) -> bool:
    last = trace.of_type(Http)[-1:]
    return bool(trace.facts("failure")) or any(
        e.ending == "dropped"
        or not e.response
        or e.response.status >= 400
        or ((hook := hook_of(e)) and "error" in hook.outcome)
        for e in last
    )


class ResultComparer:
    def __init__(self, recorded: Trace, replayed: Trace, judge: Judge, findings: Findings) -> None:
        self._recorded, self._replayed = recorded, replayed
        self._judge, self._findings = judge, findings
        ends = (max((event.at for event in t.events), default=0) for t in (recorded, replayed))
        self._end = judge.moment(*ends)
        self._last_step = max((event.step for event in recorded.events), default=1)
        self._own_state = own_state(recorded.run, replayed.run)
        self._program_starts = {t: first_step_of_program(t) for t in (recorded, replayed)}

    def _weigh(self, old: object, new: object, path: Path) -> Ruling:
        return self._judge.weigh(old, new, self._end, path=path)

    def _accept(self, ruling: Ruling, text: str | None = None) -> Ruling:
        ruling.moment = None
        self._judge.accept(ruling, text)
        return ruling

    def _by_line(self, old: bytes, new: bytes, path: Path) -> Iterator[tuple[int, Ruling]]:
        """Stops after the first place at which lines were added or dropped."""
        whole = self._weigh(os.fsdecode(old), os.fsdecode(new), path)
        if not whole.real:
            yield 0, self._accept(whole, os.fsdecode(old))
            return
        olds, news = (os.fsdecode(data).splitlines(keepends=True) for data in (old, new))
        reported = 0
        for number, pair in enumerate(zip_longest(olds, news, fillvalue="")):
            if pair[0] == pair[1] and not self._judge.tracking:
                self._accept(_NOTHING, pair[0])
                continue
            ruling = self._weigh(*pair, path)
            if ruling.real and len(olds) != len(news):
                tail = words.shared_start(olds[number:][::-1], news[number:][::-1])
                blocks = ("".join(lines[number : len(lines) - tail]) for lines in (olds, news))
                yield number, Ruling([Difference(path, *blocks)])
                return
            yield number, self._accept(ruling, pair[0])
            reported += bool(ruling.real)
            if reported == _MOST_LINES_REPORTED:
                return
        if not reported:
            yield 0, whole

    def compare_output(self) -> None:
        old, new = (trace.stream_bytes("stdout") for trace in (self._recorded, self._replayed))
        if old != new and self._recorded.run.streams.kinds[1] == "terminal":
            self._compare_screens()
        else:
            self._compare_lines(old, new)

    def _compare_screens(self) -> None:
        old, new = screen.screens_of(self._recorded, self._replayed)
        place = Place(step=self._last_step)
        for ruling in screen.compare_passing_rows(
            old, new, lambda one, other: self._weigh(one, other, screen.PATH)
        ):
            for difference in ruling.real:
                self._findings.changed(place, difference, "output changed", screen.PASSING)
            self._findings.tolerate(place, ruling.tolerated)
        self._compare_lines(old.text, new.text)
        self._findings.tolerate(place, [screen.DRAWN_DIFFERENTLY])

    def _compare_lines(self, old: bytes, new: bytes) -> None:
        old_step, new_step = _steps_of_lines(self._recorded), _steps_of_lines(self._replayed)
        for line, ruling in self._by_line(old, new, ("stdout",)):
            if not (ruling.real or ruling.tolerated):
                continue
            place = Place(step=old_step(line) or self._last_step, replay_step=new_step(line))
            for difference in ruling.real:
                detail = difference.reason or f"at line {line + 1}"
                self._findings.changed(place, difference, "output changed", detail)
            self._findings.tolerate(place, ruling.tolerated)

    def _own_place(self, trace: Trace, change: FileChange) -> str:
        """Returns the place of the agent's own state that a change is in, unless a wrapper made it."""
        found = self._own_state and self._own_state.match(change.path)
        return found[0] if found and change.after_step >= self._program_starts[trace] else ""

    def _counts(self, trace: Trace, change: FileChange) -> bool:
        are_watched = self._recorded.run.watched and self._replayed.run.watched
        if self._own_place(trace, change):
            return False
        return not change.written_by and (are_watched or not change.path.startswith("/"))

    def compare_files(self) -> None:
        olds, news = (
            {
                change.path: change
                for change in trace.of_type(FileChange)
                if self._counts(trace, change)
            }
            for trace in (self._recorded, self._replayed)
        )
        # A write beside a hooked function is taken for that function's, and may be the agent's.
        by_tools = {c.path: c.body for c in self._recorded.of_type(FileChange) if c.written_by}
        news = {
            path: new
            for path, new in news.items()
            if path in olds or new.change == "deleted" or by_tools.get(path) != new.body
        }
        unpaired = defaultdict(list)
        for new in (new for path, new in news.items() if path not in olds):
            unpaired[self._judge.outline(new.path, path=_FILE_NAME)].append(new)
        for path, old in olds.items():
            alike = [] if path in news else unpaired[self._judge.outline(path, path=_FILE_NAME)]
            self._compare_file(old, news.get(path) or self._renamed(old, alike))
        for new in sorted(chain(*unpaired.values()), key=lambda change: change.step):
            self._compare_file(None, new)
        self._list_own_state()

    def _list_own_state(self) -> None:
        olds, news = (
            {
                (own, change.path, _state(change), change.body): change.step
                for change in trace.of_type(FileChange)
                if (own := self._own_place(trace, change))
            }
            for trace in (self._recorded, self._replayed)
        )
        places = {
            key[0]: olds.get(key, self._last_step)
            for key in sorted(olds.keys() ^ news.keys(), key=lambda key: key[:2])
        }
        reason = f"the state that {self._recorded.run.installed_as}, which is unchanged, keeps for itself"
        for place, step in places.items():
            path = path_text(("files", place))
            self._findings.tolerated.append(
                Tolerated(step=step, path=path, subject=place, reason=reason)
            )
        if places:
            self._findings.not_compared.append(f"{reason}: {', '.join(places)}")

    def list_files(self) -> None:
        """Where there is nothing to compare them with, they are still effects."""
        self._findings.effects += [
            Effect(kind="file", subject=f"{c.change} {c.path}", status="new", replay_step=c.step)
            for c in self._replayed.of_type(FileChange)
        ]

    def _renamed(self, old: FileChange, unpaired: list[FileChange]) -> FileChange | None:
        """A file's name may hold a timestamp or an id."""
        for new in unpaired:
            ruling = self._weigh(old.path, new.path, _FILE_NAME)
            if not ruling.real:
                place = Place(step=old.step, replay_step=new.step, subject=old.path)
                self._findings.tolerate(place, self._accept(ruling).tolerated)
                unpaired.remove(new)
                return new
        return None

    def _compare_file(self, old: FileChange | None, new: FileChange | None) -> None:
        either = old or new
        assert either
        path: Path = ("files", either.path)
        step, replay_step = old.step if old else self._last_step, new.step if new else None
        place = Place(step=step, replay_step=replay_step, subject=either.path)
        states = (_state(change) if change else ABSENT for change in (old, new))
        rulings = [self._weigh(next(states), next(states), path)]
        if old and new and not rulings[0].real:
            contents = old.body.read(), new.body.read()
            if all(isinstance(text_or_bytes(data), str) for data in contents):
                rulings += (ruling for _, ruling in self._by_line(*contents, path))
            else:
                rulings.append(self._weigh(*contents, path))
        real = [difference for ruling in rulings for difference in ruling.real]
        self._findings.tolerate(place, [d for ruling in rulings for d in ruling.tolerated])
        for difference in real:
            if old and new:
                self._findings.changed(place, difference, "file changed")
            elif new:
                self._findings.changed(place, difference, f"file {new.change}", kind="extra")
            else:
                self._findings.changed(
                    place, difference, f"file not {either.change}", kind="missing"
                )
        self._findings.effects.append(
            Effect(
                kind="file", subject=f"{(new or either).change} {(new or either).path}",
                status=effects.status(old, new, bool(real)),
                step=old.step if old else None, replay_step=replay_step,
            )
        )  # fmt: skip

    def check_exit(self) -> None:
        """With no recorded exit, a failure passes only where the source saw the run go wrong."""
        new = self._replayed.exit
        if new and new.stopped_by == "replay":
            new = None
        is_whole = self._recorded.complete and self._replayed.complete
        may_fail = _went_wrong(self._recorded) and not self._findings.divergences
        if not is_whole or (new and (new.stopped_by or (new.status and not may_fail))):
            self._exit_differs()
        elif new and new.status:
            self._findings.tolerated.append(
                Tolerated(
                    step=self._last_step, replay_step=new.step, path="exit", replayed=outcome(new),
                    reason="the source saw the run go wrong, but not how it ended",
                )
            )  # fmt: skip

    def compare_exit(self) -> None:
        old, new = self._recorded.exit, self._replayed.exit
        # A recording that hung until its time limit is reproduced by one that hangs too.
        hung = {event.stopped_by if event else "" for event in (old, new)} <= {"time", "deadlock"}
        are_whole = self._recorded.complete and self._replayed.complete
        if not (are_whole and (hung or outcome(old) == outcome(new))):
            self._exit_differs()

    def _exit_differs(self) -> None:
        old, new = self._recorded.exit, self._replayed.exit
        path, values = "exit", (outcome(old), outcome(new))
        cause, detail = "exit changed" if old else "agent failed", ""
        if not old:
            detail = "the source saw no exit. If this is how the run ended, `replay accept last` adopts it"
        if not (self._recorded.complete and self._replayed.complete):
            which = self._replayed if self._recorded.complete else self._recorded
            cause = "trace incomplete"
            detail = f"{which.id} was cut off, so nothing shows how its run would have ended"
            if gaps := "; ".join(fact.value for fact in which.facts("gap")):
                detail = f"{which.id} has a gap: {gaps}"
            elif which.run.source == "gateway":
                detail = (
                    f"{which.id} has not ended. Wait for the gateway's --idle time, or stop the "
                    "gateway; if it was killed, nothing shows what is missing"
                )
        self._findings.divergences.append(
            Divergence(
                step=self._last_step, replay_step=new.step if new else None, kind="changed",
                path=path, recorded=values[0], replayed=values[1], cause=cause, detail=detail,
            )
        )  # fmt: skip


def _state(change: FileChange) -> str:
    has_mode = change.type == "file" and change.change != "deleted"
    return f"{change.type} {change.change}" + (f", mode {change.mode:o}" if has_mode else "")
