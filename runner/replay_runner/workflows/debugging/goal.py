"""Tells when a replay is at a step of its recording. Their step numbers need not agree."""

import os
from collections.abc import Callable, Sequence

from replay_runner.engine.guest import Question
from replay_runner.trace.events import Command, Connection, Event, FileChange, Http, Stream
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.stand_ins import StandIns


def _key(arguments: Sequence[str]) -> tuple[str, ...]:
    """Newer C libraries put `--` before the line that `system` runs."""
    return *map(os.path.basename, arguments[:1]), *(a for a in arguments[1:] if a != "--")


class Goal:
    """The step to stop at. One object serves one replay."""

    def __init__(
        self, recording: Trace, event: Event | None, *, by_python: bool, is_edited: bool
    ) -> None:
        """`by_python` counts only the commands that Python code starts."""
        self.event, self._is_edited = event, is_edited
        self._workspace = recording.run.workspace
        self.verb = ""
        """That of the questions which lead to the step. With none, it comes at the run's end."""
        self.is_reached = False
        self._to_pass = 0
        """How many lines of output, or equal commands or failures, come before it."""
        self._connection: int | None = None
        earlier = [e for e in recording.events if event and e.step < event.step]
        match event:
            case Http():
                self.verb = "sent"
            case Connection():
                self.verb = "sent"
                failures = (e for e in earlier if isinstance(e, Connection))
                self._to_pass = sum(e.address == event.address for e in failures)
            case Stream():
                self.verb = "output"
                same = (e for e in earlier if isinstance(e, Stream) and e.kind == event.kind)
                self._to_pass = sum(e.body.read().count(b"\n") for e in same)
            case Command():
                self.verb = "command"
                commands = {e.step: e for e in earlier if isinstance(e, Command)}
                self._aim_at(event, commands, by_python)
            case FileChange() if by_python:
                self.verb = "open"

    def _aim_at(self, command: Command, earlier: dict[int, Command], by_python: bool) -> None:
        while by_python and not command.where and command.parent_step in earlier:
            command = earlier[command.parent_step]
        self.event = command
        self._to_pass = sum(
            _key(other.arguments) == _key(command.arguments)
            and bool(other.where or not (by_python and command.where))
            for other in earlier.values()
            if other.step < command.step
        )

    def watching(self, output: Callable[[int, bytes], None]) -> Callable[[int, bytes], None]:
        """Returns what the agent's output must go through."""

        def watch(stream: int, data: bytes) -> None:
            if self._is_on(stream):
                self._to_pass -= data.count(b"\n")
            output(stream, data)

        return watch

    def _is_on(self, stream: int) -> bool:
        return isinstance(self.event, Stream) and stream == 1 + (self.event.kind == "stderr")

    def note_request(self, step: int, connection: int) -> bool:
        """Takes in that a request has matched a recorded step. Returns whether it is the goal."""
        if not (isinstance(self.event, Http) and step == self.event.step):
            return False
        # The init does not know which pipe leads to an MCP server.
        self._connection = 0 if self.event.request.url.startswith("mcp://") else connection
        return True

    def note_failure(self, address: str) -> bool:
        """Takes in that a connection or a lookup has failed. Returns whether it is the goal."""
        if not (isinstance(self.event, Connection) and address == self.event.address):
            return False
        self._to_pass -= 1
        self._connection = 0 if self._to_pass == -1 else None
        return self._to_pass == -1

    def is_reached_by(self, question: Question, stand_ins: StandIns) -> bool:
        """Whether this is the call that makes the step. It is true of one call at most."""
        if self.is_reached or question.verb != self.verb:
            return False
        match self.event:
            case Stream():
                self.is_reached = self._is_on(question.number) and self._to_pass == 0
            case Command(arguments=arguments):
                self._to_pass -= _key(question.words) == _key(stand_ins.texts(arguments))
                self.is_reached = self._to_pass < 0
            case FileChange(path=path, where=where):
                opened, line = question.words
                self.is_reached = opened == os.path.join(
                    self._workspace, stand_ins.text(path)
                ) and (self._is_edited or where.endswith(f":{line}"))
            case _:
                self.is_reached = question.number == self._connection
        return self.is_reached
