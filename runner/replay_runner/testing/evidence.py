"""What a replay shows about an agent, and where it shows too little to conclude anything."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import click

from replay_mocks import hooks
from replay_runner.calls.actions import Action, Actions, repeats
from replay_runner.calls.identity import is_key_name
from replay_runner.trace.events import EXHAUSTED, Http
from replay_runner.trace.outcome import outcome
from replay_runner.trace.reader import Trace
from replay_runner.verdict.findings import subject
from replay_runner.verdict.report import Effect, Report
from replay_runner.views.report import render
from replay_runner.views.text import one_line, safe

_LINES_OF_STDERR = 12


@dataclass(frozen=True)
class Evidence:
    recorded: Trace
    replayed: Trace
    report: Report
    store: Path
    remarks: Sequence[str] = ()
    until: str = ""
    """The tool or request with which the agent goes on, where the recording has ended."""

    @cached_property
    def _before(self) -> Actions:
        return Actions(self.recorded)

    @cached_property
    def _now(self) -> Actions:
        return Actions(self.replayed)

    def known_names(self) -> set[str]:
        return self._before.names() | self._now.names()

    def recorded_actions(self, name: str) -> list[Action]:
        return self._before.named(name)

    def actions(self, name: str) -> list[Action]:
        return self._now.named(name, self._before.source_of(name))

    def approvals(self) -> list[hooks.Hook]:
        return [hook for hook in hooks.hooks_in(self._now.exchanges) if hook.kind == "approval"]

    @cached_property
    def _due(self) -> list[Http]:
        """The recorded exchanges that an unchanged agent would ask for again."""
        rules, spare = self.replayed.run.rules, self._before.ownership.spare
        counted = (e for e in self._before.exchanges if not rules.reason_to_skip(e.request))
        return [exchange for exchange in counted if exchange.step not in spare]

    @cached_property
    def _answered(self) -> set[int]:
        return {exchange.answered_from for exchange in self._now.exchanges}

    @property
    def ran_to_end(self) -> bool:
        return bool(self._due) and self._due[-1].step in self._answered

    def step_not_reached(self, name: str | None) -> Http | None:
        """The last exchange before the recorded run called `name`, if the agent never made it.

        Where there is none such, the agent must at least have made one exchange.
        """
        answered, called = self._answered, self.recorded_actions(name) if name else []
        if before := [e for e in self._due if called and e.step < called[0].step]:
            return None if before[-1].step in answered else before[-1]
        has_begun = any(exchange.step in answered for exchange in self._due)
        return None if has_begun else next(iter(self._due), None)

    def bypassed(self, name: str) -> Action | None:
        """A recorded write whose answer led to a repeat, if the agent got only the repeat's."""
        pairs, answered = repeats(self.recorded_actions(name)), self._answered
        return next((a for a, b in pairs if b.step in answered and a.step not in answered), None)

    @cached_property
    def end_step(self) -> int | None:
        """The replay's step at which the agent came to `until`, and got no answer."""
        steps = {action.step for action in self.actions(self.until)} if self.until else set()
        missed = (e.step for e in self._now.exchanges if e.step in steps and not e.answered_from)
        return next(missed, None)

    def _is_past_the_end(self, replay_step: int | None) -> bool:
        return bool(self.end_step and replay_step and replay_step >= self.end_step)

    def unanswered(self) -> Iterator[str]:
        """Yields the requests that had no answer, after which the agent acts on an error of ours."""
        by_step = {e.step: e for e in self._now.exchanges if not self._is_past_the_end(e.step)}
        for divergence in self.report.divergences:
            exchange = by_step.get(divergence.replay_step or 0)
            if divergence.kind == "blocked" and not self._is_past_the_end(divergence.replay_step):
                yield f"the connection to {divergence.subject}"
            elif divergence.kind == "extra" and exchange and not exchange.answered_from:
                hook = hooks.hook_of(exchange)
                if not (hook and hook.kind in hooks.NOTES):
                    yield subject(exchange)
        yield from (subject(e) for e in by_step.values() if e.error == EXHAUSTED)

    def new_writes(self) -> Iterator[Effect]:
        """Yields the writes that are new, or changed in more than their idempotency key."""
        places = [place for d in self.report.divergences for place in (d, *d.echoes)]
        for effect in self.report.effects:
            if self._is_past_the_end(effect.replay_step):
                continue
            if effect.kind == "file":
                if effect.status == "new" and "files" not in self.recorded.run.lacks:
                    yield effect
            elif effect.status == "new" or (
                effect.status == "changed"
                and not all(
                    is_key_name(place.path.rpartition(".")[2])
                    for place in places
                    if place.replay_step == effect.replay_step
                )
            ):
                yield effect

    def ending(self) -> str:
        return outcome(self.replayed.exit)

    def in_full(self) -> str:
        """What goes beneath a failure's first lines."""
        report = self.report.model_copy(update={"next_command": ""})
        parts = [click.unstyle(render(report))]
        errors = self.replayed.stream_bytes("stderr").decode(errors="replace").splitlines()
        if errors and self.replayed.exit and self.replayed.exit.status:
            lines = (f"  {one_line(line, 200)}" for line in errors[-_LINES_OF_STDERR:])
            parts.append("\n".join(["The end of the agent's standard error", *lines]))
        store = shlex.quote(str(self.store))
        look = f"Next: REPLAY_STORE={store} replay show {self.replayed.id}"
        return "\n\n".join([*parts, safe("\n".join([*self.remarks, look]))])
