"""Gives each request the agent's line that made it, from the init's reports and the shared page."""

import contextlib

from replay_mocks.mcp import stdio
from replay_mocks.protocols import GRPC
from replay_runner.engine.log import RunLog
from replay_runner.engine.pending_exchange import PendingExchange, carries_grpc
from replay_runner.engine.send_log import SendLog
from replay_runner.proxy import messages as m
from replay_runner.sandbox.sandbox import Sandbox


def is_known_by_content(message: m.Message) -> bool:
    """Whether this begins a call whose line is found by its method or its text."""
    return isinstance(message, m.RequestHead) and (
        carries_grpc(message) or message.scheme == stdio.SCHEME
    )


class RequestLines:
    def __init__(self, log: RunLog) -> None:
        self._lines, self._threads = log.source_lines, log.threads
        self._latest: dict[int, PendingExchange] = {}
        """For each connection, the request that began last, unless it has ended."""
        self._send_log: SendLog | None = None

    def attach(self, sandbox: Sandbox) -> None:
        sandbox.handlers["source"] = self._hear
        sandbox.handlers["send-log"] = self._open_send_log
        self._lines.on_send = self._place_request

    def _open_send_log(self, words: list[str], _data: bytes) -> None:
        with contextlib.suppress(OSError):  # until the log is read, the agent asks the init
            self._send_log = SendLog(*map(int, words))

    def _hear(self, words: list[str], file: bytes) -> None:
        self.catch_up()
        self._lines.hear(words, file)

    def catch_up(self) -> None:
        """Takes in the sends that the agent has noted on the shared page."""
        for send in self._send_log.take() if self._send_log else ():
            if send.is_new_sender:
                self._threads.note_sender(send.connection, send.at, send.thread, send.context)
            self._lines.hear_logged(send)

    def _place_request(self, number: int, where: str) -> bool:
        """Gives a line to the request that is being sent, whose head can overtake the line's report."""
        pending = self._latest.get(number)
        if not pending or pending.response or pending.head.is_http2:
            return False
        if pending.head.scheme == GRPC.scheme:  # any thread may send any call's bytes
            return False
        if pending.is_call and pending.where:  # the client sends the next without waiting
            return False
        pending.where = pending.where or where
        return True

    def begin(self, pending: PendingExchange) -> None:
        number = pending.head.connection
        pending.where = self._lines.of_request(number, is_multiplexed=pending.head.is_http2)
        self._latest[number] = pending

    def place_mcp_message(self, pending: PendingExchange, message: bytes) -> None:
        if pending.head.target == stdio.LAUNCH:
            pending.where = self._lines.of_launch(pending.head.connection)
        else:
            pending.where = self._lines.of_mcp_message(pending.origin.process, message)

    def end(self, pending: PendingExchange) -> None:
        if self._latest.get(pending.key[0]) is pending:
            del self._latest[pending.key[0]]

    def close(self) -> None:
        if self._send_log:
            self._send_log.close()
            self._send_log = None
