"""What the replays of `replay debug` and `replay shell` share."""

import contextlib
from collections.abc import Iterator

from replay_mocks.exchange import Exchange
from replay_mocks.matching.matcher import Match
from replay_runner.base.config import Project
from replay_runner.base.tasks import spawn
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.console import Console
from replay_runner.engine.guest import Question
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.engine.replaying.variant import FutureSubstitute, Variant
from replay_runner.engine.runner import Runner
from replay_runner.engine.sandbox_session import SandboxSession
from replay_runner.trace import trials
from replay_runner.trace.events import Run, Variation
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.store import Store
from replay_runner.views.text import one_line
from replay_runner.workflows.debugging.goal import Goal

_A_YEAR = 365 * 24 * 3600


@contextlib.contextmanager
def runner_without_traces(project: Project, store: Store, backend: str | None) -> Iterator[Runner]:
    """Yields a runner whose traces are never listed, and go when it is closed."""
    with trials.beside(store) as scratch, Runner(project, scratch, backend) as runner:
        yield runner


class Stopping(Variant):
    """A replay that looks out for its goal. Subclasses answer the calls that the init holds."""

    def __init__(self, goal: Goal, console: Console) -> None:
        self.goal, self._console = goal, console
        self._has_differed = False

    def describe(self, run: Run, redactor: Redactor) -> Run:
        self.workspace = run.workspace
        at = self.goal.event.step if self.goal.event else 0
        return run.model_copy(update={"variation": Variation(at=at, factor="debug")})

    def attach(self, answerer: Answerer, clock: ReplayClock, session: SandboxSession) -> None:
        self.answerer, self.clock, self.session = answerer, clock, session
        session.sandbox.handlers["question"] = self._hear

    def after_matching(
        self, pending: PendingExchange, asked: Exchange, match: Match
    ) -> FutureSubstitute | None:
        """Tells of the first request that is not as recorded, since no verdict will."""
        if not self._has_differed and (match.comparison.real or not match.recorded):
            self._has_differed = True
            what = (
                f"differs from step {match.recorded.step}, and gets that step's answer"
                if match.recorded
                else "fits no recorded step that is left"
            )
            request = one_line(f"{asked.request.method} {asked.request.url}")
            self._console.say(f"this replay has left the recording: {request} {what}")
        return None

    def _hear(self, words: list[str], data: bytes) -> None:
        spawn(self.take(Question.read(self.session.sandbox, words, data)))

    async def take(self, question: Question) -> None:
        question.answer()

    def end(self) -> None:
        self.session.stop_agent("end")


class Debugging(Stopping):
    """A replay that takes as long as its user does."""

    def describe(self, run: Run, redactor: Redactor) -> Run:
        limits = run.limits.model_copy(update={"timeout": _A_YEAR})
        return super().describe(run, redactor).model_copy(update={"limits": limits})
