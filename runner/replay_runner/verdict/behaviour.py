"""Judges whether a replay behaved as its baseline: the tools chosen, the writes attempted, the end.

Invariants:
- A divergence is a change of behaviour unless a rule here says why it is none.
- Once the agent has gone on from an answer that we lacked, nothing that it does is evidence.
"""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from replay_mocks.exchange import Model, header
from replay_runner.calls import choices
from replay_runner.calls.call import Calls
from replay_runner.calls.providers.responses_socket import answers_in, only_asks
from replay_runner.trace.events import Event, FileChange, Http
from replay_runner.trace.git import RefChange
from replay_runner.trace.reader import Trace
from replay_runner.verdict import words
from replay_runner.verdict.ending import MOST_REPORTED
from replay_runner.verdict.report import Divergence
from replay_runner.verdict.wording import Wording

_MOST_CHANGES = 20
_SHOWN = 120
_KINDS = ("write", "ending", "tool", "answer", "other")

type Verdict = Literal["same", "changed", "undecided"]


class Change(Model):
    kind: Literal["write", "ending", "tool", "answer", "other"]
    what: str
    """What the runs do, as in "now attempt POST /refunds"."""
    cause: str = ""
    subject: str = ""
    path: str = ""
    detail: str = ""
    replay_step: int | None = None
    is_prose: bool = False
    """Whether it is a text in a write that the user might declare to be wording."""
    is_unanswered: bool = False
    """Whether it is a new write, which got an error."""


class Lack(NamedTuple):
    """A request for which the replay had no true answer."""

    replay_step: int
    why: str


class Behaviour(NamedTuple):
    verdict: Verdict = "same"
    changes: tuple[Change, ...] = ()
    undecided: str = ""


def said_of(runs: int, what: str) -> str:
    """Returns a change's words with their verb fitted to the number of runs."""
    return re.sub(r"\A(?:now|no longer) \w+", r"\g<0>s", what) if runs == 1 else what


def final_answer(trace: Trace) -> str:
    """Returns the last thing that the model said."""
    said = (answers_in(e) for e in reversed(trace.of_type(Http)) if not e.inbound)
    return next((call.text for calls in said for call in reversed(calls) if call.text), "")


def _change(kind: str, what: str, found: Divergence, detail: str = "") -> Change:
    if found.kind == "changed":
        is_whole = found.path in ("exit", "wait", "stderr")
        detail = words.short_change(found.recorded, found.replayed, whole=is_whole)
    fields = found.model_dump(include={"cause", "subject", "path", "replay_step"})
    return Change.model_validate(fields | {"kind": kind, "what": what, "detail": detail})


class _Judge:
    def __init__(self, recorded: Trace, replayed: Trace, wording: Sequence[str]) -> None:
        self._traces, self._wording = (recorded, replayed), Wording(recorded, replayed, wording)
        self._calls = Calls(recorded, replay=replayed)
        self._olds, self._news = ({e.step: e for e in trace.events} for trace in self._traces)
        self._is_live = self._wording.is_live
        self._reported: Counter[str] = Counter()
        self.lacks: list[Lack] = []
        self.first_held: float = math.inf

    def of(self, found: Divergence) -> Change | None:
        if found.path == "exit":
            return _change("ending", f"now end with {found.replayed}", found)
        if found.path == "stderr":
            return _change("ending", "now report other errors", found)
        if found.path == "stdout" or found.path.startswith("reply"):
            return self._of_output(found)
        if found.path == "wait":  # a live model is refused and retried at other times
            return None if self._is_live else _change("other", "now wait otherwise", found)
        event = self._news.get(found.replay_step or 0)
        event = event or (self._olds.get(found.step) if found.kind == "missing" else None)
        if isinstance(event, FileChange | RefChange) or found.path.startswith("files"):
            return self._of_write(found, None if isinstance(event, Http) else event)
        if isinstance(event, Http) and not event.inbound:
            return self._of_call(found, event)
        return _change("other", f"now differ: {found.cause}", found)

    def _of_output(self, found: Divergence) -> Change | None:
        old, new, event = found.recorded, found.replayed, self._olds.get(found.step)
        is_words = _is_stream(event) or all(map(choices.is_prose, (old, new)))
        is_text = found.path == "stdout" or (found.path.startswith("reply.body") and is_words)
        texts = [words.as_text(old), words.as_text(new)]
        if found.path == "stdout" and self._is_last_reported(found):
            texts = [os.fsdecode(trace.stream_bytes("stdout")) for trace in self._traces]
        if self._wording.is_declared(found) or (is_text and self._wording.is_in_output(*texts)):
            return None
        what = "now print other values" if found.path == "stdout" else "now give another reply"
        return _change("other", what, found)

    def _is_last_reported(self, found: Divergence) -> bool:
        """Whether the verdict stopped listing the changes of a text here, so that more may follow."""
        self._reported[found.subject] += 1
        return self._reported[found.subject] == MOST_REPORTED

    def _of_call(self, found: Divergence, event: Http) -> Change | None:
        call = self._calls.of(event)
        if found.kind == "order":
            what = f"now change the order of {found.subject}"
            return (
                _change("write", what, found, found.detail)
                if self._moves_a_write(found, event)
                else None
            )
        is_answered = event.answered_by in ("model", "server", "repeat")
        if call.effect.may_write:
            if found.kind == "extra" and not is_answered:
                self.first_held = min(self.first_held, event.step)
            change = self._of_write(found, event)
            return change and change.model_copy(
                update={"is_unanswered": found.kind == "extra" and not is_answered}
            )
        if found.path == "ending":
            return _change("other", f"now differ: {found.cause}", found)
        is_borrowed_model = call.kind == "model" and found.kind == "changed"
        if not (found.kind == "missing" or is_answered or is_borrowed_model):
            is_model = call.kind == "model" or only_asks(event)
            flag = "model" if is_model else "model,reads"
            remedy = (
                f"`--live {flag}` gets it" if is_model or call.kind == "http" else "Record it again"
            )
            why = f"the recording has no answer to {call.label}. {remedy}"
            self.lacks.append(Lack(event.step, why))
        return None

    def _moves_a_write(self, found: Divergence, early: Http) -> bool:
        """Whether a call that came early has changed places with a write, or is one."""
        first, own = self._olds.get(found.step), self._olds.get(early.answered_from)
        if not (isinstance(first, Http) and isinstance(own, Http)):
            return True
        passed = [first]
        # A live model call has no true counterpart, so only the other calls keep an order.
        if self._is_live and "model" in (self._calls.of(e).kind for e in (first, early)):
            later = (e for e in self._traces[1].of_type(Http) if e.step > early.step)
            olds = (self._olds.get(e.answered_from) for e in later if e.answered_by != "model")
            passed = [e for e in olds if isinstance(e, Http) and e.finished_at <= own.at]
            passed *= early.answered_by != "model"
        return bool(passed) and any(map(self._calls.may_write, (early, *passed)))

    def _of_write(self, found: Divergence, event: Event | None) -> Change | None:
        subject = found.subject
        if isinstance(event, Http):
            call = self._calls.of(event)
            subject = f"the tool {call.tool}" if call.tool else subject
        is_file = not isinstance(event, Http)
        if found.kind == "extra":
            body = event.request.body.read() if isinstance(event, Http) else b""
            detail = body[:_SHOWN].decode(errors="replace")
            return _change(
                "write", f"now {'write' if is_file else 'attempt'} {subject}", found, detail
            )
        if found.kind == "missing":
            return _change(
                "write", f"no longer {'write' if is_file else 'attempt'} {subject}", found
            )
        if found.kind == "changed" and self._wording.is_declared(found):
            return None
        is_relayed = self._wording.is_only_relayed(found, is_file=is_file)
        if (
            found.kind == "changed"
            and is_relayed
            and not (is_file and self._is_last_reported(found))
        ):
            return None
        change = _change("write", f"now change {subject}", found, found.detail)
        is_prose = not is_file and all(map(choices.is_prose, (found.recorded, found.replayed)))
        return change.model_copy(update={"is_prose": is_prose})

    def choices_changed(self, until: float) -> Iterator[Change]:
        """Yields the tools that were chosen otherwise. A run that was cut short has dropped none."""
        answers, is_wording = self._wording.answers, self._wording.is_declared_name
        made = [e for e in self._traces[1].of_type(Http) if e.step in answers[1] and e.step < until]
        # In the recorded order, as calls that overlap may come in any.
        made.sort(key=lambda exchange: exchange.answered_from or math.inf)
        by_step = answers[0].values(), [answers[1][exchange.step] for exchange in made]
        said = [[call for calls in run for call in calls] for run in by_step]
        old, new = (
            Counter(tool for call in calls for tool in choices.tools_chosen(call, is_wording))
            for calls in said
        )
        dropped = dict((old - new).keys())
        for name, arguments in new - old:
            if name in dropped:
                detail = words.short_change(dropped.pop(name), arguments, whole=True)
                yield Change(
                    kind="tool", what=f"now call {name} with other arguments", detail=detail
                )
            else:
                more = " more often" * any(name == each for each, _ in old)
                yield Change(kind="tool", what=f"now call {name}{more}", detail=arguments[:_SHOWN])
        for name in dropped if until == math.inf else ():
            is_gone = all(name != each for each, _ in new)
            what = f"no longer call {name}" if is_gone else f"now call {name} less often"
            yield Change(kind="tool", what=what, detail=dropped[name][:_SHOWN])
        was, now = (
            list(filter(None, (choices.decision(call, is_wording) for call in calls)))
            for calls in said
        )
        if self._is_live and until == math.inf and was != now:
            detail = words.short_change(" ".join(was), " ".join(now), whole=True)
            yield Change(kind="answer", what="now decide otherwise", detail=detail)


def _is_stream(event: Event | None) -> bool:
    response = event.response if isinstance(event, Http) else None
    return bool(response and "text/event-stream" in header(response.headers, "content-type"))


def _gravest(changes: Iterable[Change]) -> tuple[Change, ...]:
    distinct: dict[tuple[str, str], Change] = {}
    for change in changes:
        distinct.setdefault((change.what, change.path), change)
    return tuple(sorted(distinct.values(), key=lambda c: _KINDS.index(c.kind))[:_MOST_CHANGES])


def judge(
    recorded: Trace,
    replayed: Trace,
    divergences: Sequence[Divergence],
    wording: Sequence[str] = (),
    refused: Lack | None = None,
) -> Behaviour:
    """Judges a replay by its unfolded divergences. `refused` is the first live call that gave nothing."""
    if not (divergences or refused):
        return Behaviour()
    judging = _Judge(recorded, replayed, wording)
    changes = list(filter(None, map(judging.of, divergences)))
    lacks = [*filter(None, [refused]), *judging.lacks]
    lack = min(lacks, key=lambda lack: lack.replay_step, default=None)
    until = min(lack.replay_step if lack else math.inf, judging.first_held)
    if until < math.inf:
        changes = [c for c in changes if c.kind == "write" and (c.replay_step or math.inf) <= until]
    if lack and not changes:
        return Behaviour("undecided", _gravest(judging.choices_changed(until)), lack.why)
    changes += judging.choices_changed(until)
    if any(c.path == "exit" for c in changes) and replayed.exit and replayed.exit.status:
        changes = [c for c in changes if not c.what.startswith("no longer")]  # they follow from it
    return Behaviour("changed", _gravest(changes)) if changes else Behaviour()
