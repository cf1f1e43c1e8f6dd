"""Logs each connection that carries no HTTP, with what its client sent."""

from replay_runner.engine.answerer import Answerer
from replay_runner.engine.sent.stream import ClientStream
from replay_runner.trace.events import Connection


class OpaqueConnections:
    """Each gets its step as it begins, and is written when the run ends."""

    def __init__(self, answerer: Answerer) -> None:
        self._answerer = answerer
        self._open: dict[int, tuple[Connection, ClientStream]] = {}
        self._ends: dict[int, float] = {}

    def begin(self, number: int, owner: int = 0) -> bool:
        """Returns False if the connection is noted already."""
        answerer = self._answerer
        if number in answerer.noted:
            return False
        answerer.noted.add(number)
        attempt, log = answerer.attempts[number], answerer.log
        # Only Python's tasks are known, so in another event loop each connection may have its own.
        is_known = attempt.blocking or attempt.task or attempt.program.startswith("python")
        connection = Connection(
            step=log.next_step(), at=log.now(), address=attempt.address, outcome="opaque",
            process=attempt.process, program=attempt.program, owner=owner,
            caller=(attempt.thread_number, attempt.task if is_known else -number),
        )  # fmt: skip
        self._open[number] = connection, ClientStream(log.redactor)
        return True

    def hear(self, number: int, data: bytes, *, may_be_tools: bool = False) -> None:
        log = self._answerer.log
        if number in self._open and not log.gap:
            with log.sparing_the_run():
                self._open[number][1].feed(data, log.now(), may_be_tools)

    def end(self, number: int) -> None:
        if number in self._open:
            self._ends.setdefault(number, self._answerer.log.now())

    def log_all(self) -> None:
        log = self._answerer.log
        for number, (connection, stream) in self._open.items():
            with log.sparing_the_run():
                ending = {
                    "sent": stream.messages(), "is_encrypted": stream.is_encrypted,
                    "ended_at": self._ends.get(number, log.now()),
                }  # fmt: skip
                log.append(connection.model_copy(update=ending))
        self._open.clear()
