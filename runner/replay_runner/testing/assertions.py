"""What a test can assert of a replay.

Invariant: a property holds only on a run that could have broken it. So each assertion also fails
if the agent crashed, stopped short or was refused a request, and if it is given an unknown name.
"""

import difflib
from collections.abc import Iterable
from typing import NoReturn

from replay_mocks import hooks
from replay_runner.api.values import Report
from replay_runner.calls.actions import Action, different_writes, repeats
from replay_runner.testing.evidence import Evidence
from replay_runner.trace.outcome import outcome
from replay_runner.verdict.findings import subject
from replay_runner.views.text import count, one_line

_MOST_LISTED = 12


def _listed(actions: Iterable[Action]) -> list[str]:
    return [f"step {action.step}: {action.subject}" for action in actions]


class Assertions:
    """Judges a replay on the working tree. Steps in a failure's first lines count in the replay."""

    def __init__(
        self, evidence: Evidence, *, allow_unanswered: bool, is_status_intended: bool
    ) -> None:
        self._evidence, self._allow_unanswered = evidence, allow_unanswered
        self._is_status_intended = is_status_intended

    def assert_reproduced(self) -> None:
        """Asserts that every recorded event happened again, and nothing else did."""
        if not Report(self._evidence.report).reproduced:
            first = self._evidence.report.divergences[0]
            self._fail(f"the run diverged at step {first.step}: {first.cause}")

    def assert_called(
        self, name: str, *, at_least: int | None = None, at_most: int | None = None
    ) -> None:
        """Counts a tool's calls, or requests. `at_least` is 1, unless `at_most` is 0."""
        least = int(at_most != 0) if at_least is None else at_least
        if least < 0 or (not least if at_most is None else at_most < least):
            raise ValueError("no count can fail these bounds, or none can meet them.")
        made = self._actions(name)
        if at_most is not None and len(made) > at_most:
            times = count(len(made), "time")
            self._fail(f"{name} was called {times}; expected at most {at_most}", _listed(made))
        self._require_a_telling_run(name if not made else None)
        self._require_the_provocation(name)
        if len(certain := [action for action in made if action.is_certain]) < least:
            times = count(len(certain), "time")
            self._fail(f"{name} was called {times}; expected at least {least}", _listed(certain))

    def assert_writes(self, name: str, expected: int) -> None:
        """Asserts `expected` different writes, none twice. A retry with its idempotency key is one."""
        if expected < 1:
            raise ValueError("to forbid a write, use assert_called(name, at_most=0).")
        made = self._actions(name)
        for earlier, again in repeats(made):
            how = "another idempotency key" if again.key else "no idempotency key"
            self._fail(f"{name} was repeated, with {how}", _listed((earlier, again)))
        found = different_writes(made)
        if found <= expected:
            self._require_a_telling_run(None)
            self._require_the_provocation(name)
            found = different_writes(action for action in made if action.is_certain)
        if found != expected:
            writes = count(found, "different write")
            self._fail(f"{name} made {writes}; expected {expected}", _listed(made))

    def assert_approved(self, name: str, *, action: str | None = None) -> None:
        """Asserts that each call spent an earlier, granted approval of `action`, by default `name`."""
        made, unspent = self._actions(name), self._evidence.approvals()
        lacking = [
            a for a in made if not hooks.approval_for(action or name, a.arguments, a.at, unspent)
        ]
        if lacking:
            self._fail(f"{name} was called without its approval", _listed(lacking))
        self._require_a_telling_run(name if not made else None)

    def assert_no_new_writes(self) -> None:
        """Asserts that the agent attempted no write that the recording lacks."""
        if new := list(self._evidence.new_writes()):
            rows = (f"step {e.replay_step}: {e.subject} ({e.status})" for e in new)
            self._fail(f"the agent attempted {count(len(new), 'new write')}", rows)
        self._require_a_telling_run(None)

    def assert_exit_status(self, status: int) -> None:
        """Asserts the exit status, which may be a failure's."""
        ended = self._evidence.replayed.exit
        if not ended or ended.stopped_by or ended.status != status:
            self._fail(f"expected exit status {status}; found: {self._evidence.ending()}")
        self._is_status_intended = True
        self._require_a_telling_run(None)

    def _actions(self, name: str) -> list[Action]:
        evidence = self._evidence
        made, known = evidence.actions(name), sorted(evidence.known_names())
        if not (made or name in known or evidence.recorded_actions(name)):
            close = difflib.get_close_matches(name, known, 1)
            advice = f"Did you mean {close[0]!r}?" if close else "The names are:"
            self._fail(
                f"neither run has a tool or a request {name!r}. {advice}", () if close else known
            )
        return made

    def _require_a_telling_run(self, absent: str | None) -> None:
        """Fails if the run proves nothing. `absent`, a name not called, must have had its chance."""
        evidence = self._evidence
        if not self._allow_unanswered and (refused := list(evidence.unanswered())):
            self._fail(
                "the run proves nothing: the recording has no answer for these. Record the "
                "changed agent, or pass allow_unanswered=True if it can do without",
                refused,
            )
        if not evidence.until:
            self._require_a_proper_ending()
        elif not evidence.end_step:
            self._fail(
                f"the run proves nothing: the agent never went on to {evidence.until} "
                f"({evidence.ending()})"
            )
        if due := evidence.step_not_reached(absent):
            self._fail(
                f"the run proves nothing: the agent never came to recorded step {due.step}",
                [subject(due)],
            )

    def _require_a_proper_ending(self) -> None:
        evidence, ended = self._evidence, self._evidence.replayed.exit
        if not (ended and evidence.replayed.complete) or ended.stopped_by not in ("", "replay"):
            self._fail(f"the run proves nothing: the agent did not end ({evidence.ending()})")
        # The same exception may come from anywhere, so it is known only after the same requests.
        is_as_recorded = (
            evidence.ending() == outcome(evidence.recorded.exit) and evidence.ran_to_end
        )
        if ended.status and not (ended.stopped_by or is_as_recorded or self._is_status_intended):
            self._fail(
                f"the run proves nothing: the agent failed ({evidence.ending()}). "
                f"If it should, call assert_exit_status({ended.status}) first"
            )

    def _require_the_provocation(self, name: str) -> None:
        if first := self._evidence.bypassed(name):
            self._fail(
                f"the run proves nothing: the agent never got the answer of recorded step {first.step}",
                [first.subject],
            )

    def _fail(self, claim: str, details: Iterable[str] = ()) -> NoReturn:
        lines = [f"  {one_line(line, 200)}" for line in details]
        if len(lines) > _MOST_LISTED:
            lines[_MOST_LISTED:] = [f"  and {len(lines) - _MOST_LISTED} more"]
        raise AssertionError(
            "\n".join([one_line(claim, 400), *lines, "", self._evidence.in_full()])
        )
