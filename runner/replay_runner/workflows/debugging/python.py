"""A replay of a Python agent, under pdb or debugpy."""

import importlib.util
import os
import shutil
import signal
import socket
from pathlib import Path

from replay_mocks.exchange import Body, Exchange, Response
from replay_mocks.matching.matcher import Match, Matcher
from replay_runner.base.errors import InputError, MachineError
from replay_runner.base.tasks import spawn
from replay_runner.engine import guest
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.console import Console
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.replaying.clock import ReplayClock
from replay_runner.engine.replaying.variant import FutureSubstitute, Substitute
from replay_runner.engine.sandbox_session import SandboxSession
from replay_runner.sandbox.layout import RUN_FOLDER
from replay_runner.sandbox.spec import RunSpec
from replay_runner.trace.events import Event, Exit
from replay_runner.trace.reader import Trace
from replay_runner.workflows.debugging import prompt, steps
from replay_runner.workflows.debugging.goal import Goal
from replay_runner.workflows.debugging.port import Relay
from replay_runner.workflows.debugging.stopping import Debugging

_YES = b"y"
_NOT_ANSWERED = b"A request made from the debugger gets no recorded answer, and is sent nowhere."


class PythonDebugging(Debugging):
    """Answers the guest: pdb's on the terminal, or with a `listener` debugpy's."""

    def __init__(
        self, recording: Trace, goal: Goal, console: Console, listener: socket.socket | None
    ) -> None:
        super().__init__(goal, console)
        self._recording, self._listener = recording, listener
        self.first_python = 0
        self.has_prompted = self.was_quit = False
        self.next_goal: Event | None = None
        """Where the user has asked to go, for which the replay must begin again."""
        self._stops = 0
        self._step = 0
        """The last recorded step that the agent is known to have begun."""
        self._is_at_step = False
        self._prompt: str | None = None
        self._debuggers_connections: set[int] = set()

    def adapt(self, spec: RunSpec, run_folder: Path) -> RunSpec:
        if self._listener:
            _install_debugpy(run_folder / "debugger/debugpy")
        return spec

    def attach(self, answerer: Answerer, clock: ReplayClock, session: SandboxSession) -> None:
        super().attach(answerer, clock, session)
        answerer.on_noted = self.goal.note_failure
        session.on_signal = self._on_signal
        session.sandbox.send("guest")
        if self._listener:
            spawn(Relay(self._listener, answerer).serve())

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGINT and self._prompt is not None:
            self._console.output(1, b"\n")
            self._console.say("type `quit` to end the replay")
            self._console.output(1, os.fsencode(self._prompt + prompt.typed_so_far()))
        else:
            self.session.stop_agent("interrupt")

    def before_matching(
        self, pending: PendingExchange, asked: Exchange, matcher: Matcher
    ) -> FutureSubstitute | None:
        async def refuse() -> Substitute:
            return Substitute(Response(status=403, body=Body(_NOT_ANSWERED)))

        # It would use up an answer that the agent needs, and wait for a clock that stands still.
        return refuse() if pending.key[0] in self._debuggers_connections else None

    def after_matching(self, pending: PendingExchange, asked: Exchange, match: Match) -> None:
        super().after_matching(pending, asked, match)
        if match.recorded and not self._stops:
            self._step, self._is_at_step = match.recorded.step, False
        if match.recorded:
            self.goal.note_request(match.recorded.step, pending.key[0])

    async def take(self, question: guest.Question) -> None:
        match question.verb, *question.words:
            case ("guest",):
                question.answer(self._program_for(question.process))
            case ("stopped" | "resumed",):
                self._count_stop(1 if question.verb == "stopped" else -1)
                question.answer()
            case ("debugger sends",):
                if self._stops:  # a pool that was filled at the prompt goes on to serve the agent
                    self._debuggers_connections.add(question.number)
                question.answer()
            case ("crashed",):
                question.answer(self._on_crash(question.process))
            case ("thread crashed",):
                question.answer(self._on_crash_of_thread(question.process))
            case ("show", text):
                self._console.output(1, os.fsencode(text))
                question.answer()
            case ("read", text):
                self._prompt, self.has_prompted = text, True
                question.answer(os.fsencode(await prompt.read_line(text)))
                self._prompt = None
            case ("steps",):
                question.answer(os.fsencode(steps.listing(self._recording, self._step)))
            case ("goto", step):
                self._go_to(question, step.strip())
            case ("back",):
                self._go_back(question)
            case ("quit",):
                self.was_quit = True
                self.end()
            case _:
                question.answer(await self._on_call(question))

    def _program_for(self, process: int) -> bytes:
        self.first_python = self.first_python or process
        orders: dict[str, str | int] = {"workspace": self.workspace, "awaited": self.goal.verb}
        if not self._listener:
            return guest.program(["stops", "with_pdb"], **orders)
        if process != self.first_python:
            return b""
        number = self._listener.getsockname()[1]
        self._console.say(f"waiting for a DAP client to attach to 127.0.0.1:{number}")
        library = f"{RUN_FOLDER}/debugger"
        return guest.program(["stops", "with_debugpy"], **orders, library=library, port=number)

    def _count_stop(self, change: int) -> None:
        self._stops += change
        self.clock.set_stopped(self._stops > 0)
        if not self._stops:
            self._is_at_step = False
            self._debuggers_connections.clear()

    async def _on_call(self, question: guest.Question) -> bytes:
        if question.verb == "sent":
            await self.session.peers["proxy"].sync()  # so that a whole request has been matched
        if not (self.goal.event and self.goal.is_reached_by(question, self.answerer.stand_ins)):
            return b""
        self._step, self._is_at_step = self.goal.event.step, True
        self._console.say(f"stopped at {steps.in_words(self._recording, self._step)}")
        return _YES

    def _is_the_agent(self, process: int) -> bool:
        """A script that the agent runs may well fail, and is not what the user came for."""
        return process in (self.first_python, self.session.sandbox.agent_process)

    def _on_crash_of_thread(self, process: int) -> bytes:
        if not self._is_the_agent(process):
            return b""
        self._console.say("stopped at an exception that ends a thread")
        return _YES

    def _on_crash(self, process: int) -> bytes:
        if not self._is_the_agent(process):
            return b""
        ended = self._recording.exit
        if ended and ended.exception and self._step >= self._last_request():
            self._step, self._is_at_step = ended.step, True
        self.goal.is_reached |= isinstance(self.goal.event, Exit)
        self._console.say("stopped at the crash")
        return _YES

    def _last_request(self) -> int:
        requests = (e for e in self._recording.events if isinstance(e, Exchange))
        return max((e.step for e in requests if steps.suits_a_debugger(e)), default=0)

    def _go_back(self, question: guest.Question) -> None:
        limit = self._step - self._is_at_step
        usable = filter(steps.is_on_the_way_back, self._recording.events)
        if earlier := [event.step for event in usable if event.step <= limit]:
            self._go_to(question, str(earlier[-1]))
        else:
            question.answer(b"There is no earlier step.")

    def _go_to(self, question: guest.Question, step: str) -> None:
        try:
            if not (step.isascii() and step.isdecimal() and len(step) < 10):
                raise InputError("goto needs a step's number. `steps` lists them.")
            self.next_goal = steps.find(self._recording, int(step), steps.suits_a_debugger)
            self.end()
        except InputError as error:
            question.answer(os.fsencode(str(error)))


def _install_debugpy(folder: Path) -> None:
    """Copies our debugpy to where the sandbox sees it, so that the agent's Python need not have it."""
    found = importlib.util.find_spec("debugpy")
    if not (found and found.origin):
        raise MachineError("debugpy is missing. Install replay-runner again.")
    unused = shutil.ignore_patterns("*.c", "*.cpp", "*.pyx", "*.pdb", "*.dll", "*.exe")
    if not folder.exists():
        shutil.copytree(Path(found.origin).parent, folder, ignore=unused)
