"""Ends a replay at a step, and runs a shell or a command in what it leaves."""

import asyncio
import contextlib
import errno
import os
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from replay_mocks.exchange import Exchange
from replay_mocks.matching.matcher import Match
from replay_runner.base.errors import InputError
from replay_runner.engine import streams
from replay_runner.engine.answerer import LOOKUP_ERRORS, Answerer
from replay_runner.engine.console import Console
from replay_runner.engine.guest import Question
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.replay import WhichCode, code_for, patience_for, replay_on
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.engine.replaying.variant import FutureSubstitute, Substitute
from replay_runner.engine.runner import Runner
from replay_runner.engine.sandbox_session import SandboxSession
from replay_runner.sandbox.observer import Attempt, Spawn
from replay_runner.sandbox.sandbox import Sandbox
from replay_runner.sandbox.spec import RunSpec
from replay_runner.trace.outcome import outcome
from replay_runner.trace.reader import Trace
from replay_runner.trace.streams import Streams
from replay_runner.verdict.compare import compare
from replay_runner.workflows.debugging import steps
from replay_runner.workflows.debugging.goal import Goal
from replay_runner.workflows.debugging.stopping import Stopping

_HOLDS = {"output": 1, "command": 2}
_SHELL = "/bin/sh", "-c", "command -v bash >/dev/null && exec bash --norc || exec sh"


class _Ending(Stopping):
    """Kills the agent while the call that makes the step is held."""

    def adapt(self, spec: RunSpec, run_folder: Path) -> RunSpec:
        self.spec = spec
        return spec

    def attach(self, answerer: Answerer, clock: ReplayClock, session: SandboxSession) -> None:
        super().attach(answerer, clock, session)
        session.sandbox.send("hold", _HOLDS.get(self.goal.verb, 0))
        answerer.on_noted = lambda address: self._end_if(self.goal.note_failure(address))

    def _end_if(self, has_come: bool) -> bool:
        if has_come:
            self.goal.is_reached = True
            self.end()
        return has_come

    def after_matching(
        self, pending: PendingExchange, asked: Exchange, match: Match
    ) -> FutureSubstitute | None:
        async def never() -> Substitute:
            return await asyncio.Future[Substitute]()

        super().after_matching(pending, asked, match)
        step = match.recorded.step if match.recorded else 0
        return never() if self._end_if(self.goal.note_request(step, pending.key[0])) else None

    async def take(self, question: Question) -> None:
        self._end_if(self.goal.is_reached_by(question, self.answerer.stand_ins))
        if not self.goal.is_reached:
            question.answer()


class _NoNetwork:
    """Observes the shell: passes its output on, and refuses whatever it dials."""

    def __init__(self, sandbox: Sandbox, console: Console) -> None:
        self._sandbox, self._console = sandbox, console

    def on_output(self, stream: int, data: bytes) -> None:
        self._console.output(stream, data)

    def on_lookup(self, lookup: int, name: str) -> None:
        self._sandbox.answer_lookup(lookup, LOOKUP_ERRORS["name not found"])

    def on_connect(self, attempt: Attempt) -> None:
        self._sandbox.decide(attempt.id, errno.ECONNREFUSED)

    def on_spawn(self, child: Spawn) -> None:
        self._sandbox.decide_spawn(child.id, "leave")

    def on_input_taken(self) -> None: ...
    def on_abandoned(self, attempt_id: int) -> None: ...
    def on_own_port(self, port: int) -> None: ...
    def on_blocked(self, address: str, protocol: str, process: int, program: str) -> None: ...
    def on_touch(self, path: str, process: int, program: str, thread: int) -> None: ...
    def on_owner(self, process: int, tap: int) -> None: ...


def shell(
    runner: Runner,
    recording: Trace,
    console: Console,
    *,
    step: int | None,
    code: WhichCode,
    command: Sequence[str],
) -> int:
    """Returns the exit status of the command, or of the shell."""
    event = None if step is None else steps.find(recording, step, steps.suits_a_shell)
    has_terminal = os.isatty(0) and os.isatty(1)
    if not (command or has_terminal):
        raise InputError(
            "a shell needs a terminal. Without one, give a command, as in "
            f"`replay shell {recording.id}{f' --at {step}' if step else ''} -- git status`."
        )
    code = code_for(recording, code)
    goal = Goal(recording, event, by_python=False, is_edited=code == "current")
    ending, quiet = _Ending(goal, console), Console(console.say, goal.watching(lambda *_: None))
    replayed = replay_on(
        runner,
        recording,
        quiet,
        code=code,
        variant=lambda: ending,
        patience=patience_for(recording),
    )
    if event and goal.verb and not goal.is_reached:
        raise InputError(
            f"the replay ended before step {step}: {outcome(replayed.exit)}. "
            f"`replay-run {recording.id} --code {code}` shows where it went another way."
        )
    moment = f"before {steps.in_words(recording, event.step)}" if event and goal.verb else ""
    whose = "the current code had them" if code == "current" else "they were"
    if not moment and compare(recording, replayed).divergences:
        whose = "this replay had them"
        console.say(f"the replay diverged. `replay-run {recording.id} --code {code}` shows where")
    console.say(f"the files are as {whose} {moment or 'when the run ended'}")
    kinds = streams.describe(replace(console, input=0)) if has_terminal else Streams()
    variables = {"TERM": os.environ.get("TERM", "dumb"), "PS1": "(replay) ${PWD##*/} $ "}
    spec = replace(
        ending.spec, command=command or _SHELL, streams=streams.numbers_for_init(kinds),
        terminal_modes=streams.modes_for_init(kinds), descriptors=(), outputs={},
        environment={**ending.spec.environment, **(variables if has_terminal else {})},
        clock_start=recording.run.clock_start + (replayed.exit.at if replayed.exit else 0),
        # These describe the run's start, and would hide what the agent has changed since.
        statuses=b"", listings=b"", readings=b"", seed=b"", refused_locks=(),
    )  # fmt: skip
    with _raw_terminal() if has_terminal else contextlib.nullcontext():
        return runner.session.complete(_run(runner, spec, console, has_terminal))


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    modes = tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # its window may have been closed
            termios.tcsetattr(0, termios.TCSADRAIN, modes)


async def _run(runner: Runner, spec: RunSpec, console: Console, has_terminal: bool) -> int:
    session, loop = runner.session, asyncio.get_running_loop()
    sandbox = session.sandbox
    sandbox.handlers.clear()
    session.peers["proxy"].on_message = lambda _: None
    session.on_signal = lambda _: sandbox.kill()

    def give(data: bytes) -> None:
        if has_terminal:
            sandbox.send("keys", data=data) if data else sandbox.kill()
        else:
            sandbox.write_input(data) if data else sandbox.end_input()

    async with session.open(runner.backend, runner.layout):
        running = asyncio.ensure_future(sandbox.run(spec, _NoNetwork(sandbox, console)))
        await asyncio.sleep(0)  # input must follow the order to start
        threading.Thread(target=_read_input, args=(loop, give), daemon=True).start()
        if has_terminal:
            loop.add_signal_handler(
                signal.SIGWINCH, lambda: sandbox.send("resize", *termios.tcgetwinsize(1))
            )
        return (await session.unless_failed(running)).status


def _read_input(loop: asyncio.AbstractEventLoop, give: Callable[[bytes], None]) -> None:
    """Reads in a thread, since an event loop cannot wait for a file."""
    with contextlib.suppress(RuntimeError):  # the command has ended
        with contextlib.suppress(OSError):
            while data := os.read(0, 1 << 16):
                loop.call_soon_threadsafe(give, data)
        loop.call_soon_threadsafe(give, b"")
