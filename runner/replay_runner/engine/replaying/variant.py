"""Where a fork or a live sweep departs from a plain replay."""

from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, NamedTuple

from replay_mocks.exchange import Exchange, Response
from replay_mocks.matching.matcher import Match, Matcher
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.replaying.agent_socket import AgentSocket
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.engine.sandbox_session import SandboxSession
from replay_runner.sandbox.spec import RunSpec
from replay_runner.trace.events import Run
from replay_runner.trace.redaction.redactor import Redactor

type Serve = Callable[[AgentSocket], Awaitable[None]]
"""Answers the rest of a WebSocket session."""


class Substitute(NamedTuple):
    response: Response
    recorded_for: Exchange | None = None
    """The exchange whose JSON-RPC ids the response holds."""
    serve: Serve | None = None
    """Given if the response opens a WebSocket."""


type FutureSubstitute = Coroutine[Any, Any, Substitute]


async def ready(response: Response, recorded_for: Exchange | None = None) -> Substitute:
    """Returns an answer that needs no waiting for."""
    return Substitute(response, recorded_for)


class Variant:
    """The hooks by which a fork alters a replay; these change nothing. One object serves one run."""

    def describe(self, run: Run, redactor: Redactor) -> Run:
        return run

    def adapt(self, spec: RunSpec, run_folder: Path) -> RunSpec:
        """How the agent is started. What is put in the folder now, the sandbox will see."""
        return spec

    def attach(self, answerer: Answerer, clock: ReplayClock, session: SandboxSession) -> None:
        pass

    def before_matching(
        self, pending: PendingExchange, asked: Exchange, matcher: Matcher
    ) -> FutureSubstitute | None:
        """An answer that uses up no recorded exchange."""
        return None

    def takes_similar(self, asked: Exchange) -> bool:
        """Whether a request that matches none may get the answer of a clear counterpart."""
        return True

    def after_matching(
        self, pending: PendingExchange, asked: Exchange, match: Match
    ) -> FutureSubstitute | None:
        """An answer in place of the match, or of the miss."""
        return None

    def vary(self, pending: PendingExchange, recorded: Exchange) -> Exchange:
        """A recorded exchange whose turn has come, as it is to be played."""
        return recorded

    def on_message(
        self, socket: AgentSocket, recorded: Exchange, place: int, *, differs: bool
    ) -> Serve | None:
        """What is to answer a WebSocket from the agent's last message on, in place of the recording.

        `place` is that of its counterpart among the recorded messages, or else their number.
        """
        return None

    def is_withholding(self) -> bool:
        """Whether the agent still waits for an answer that will never come."""
        return False

    async def finish(self) -> None:
        """Is awaited once the agent has ended, however it did."""
