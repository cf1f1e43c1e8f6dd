"""Sits between an agent and a child that it talks to, and speaks of MCP to the runner as of HTTP.

Until the agent's first line shows that the child is an MCP server, and for ever if it does not,
bytes pass straight through. After that the agent gets only what the runner sends. In a recording
the runner learns the server's side from the messages that a forwarder would send.
"""

from collections.abc import Sequence
from typing import Literal

from replay_mocks.codecs import jsonrpc
from replay_mocks.mcp import stdio
from replay_runner.base import limits
from replay_runner.proxy import messages as m
from replay_runner.proxy.link import Link
from replay_runner.proxy.messages import Message
from replay_runner.proxy.pipes import Sink, Source

_LAUNCH = 1
_LONGEST_BANNER = 1 << 20


class StdioProxy:
    def __init__(self, number: int, ends: Sequence[int], link: Link) -> None:
        self._number, self._link, self._ends = number, link, ends
        self._state: Literal["unknown", "plain", "recorded", "mocked"] = "unknown"
        self._from_agent_so_far = bytearray()
        self._from_server_so_far = bytearray()
        self._router = stdio.Router()
        self._last_stream = _LAUNCH
        self._open: set[int] = set()
        self._unanswered: set[int] = set()
        self._already_seen = 0

    def _start(self, name: str, command: bytes, is_known: bool, is_replay: bool) -> None:
        self._name, self._command, self._is_replay = name, command, is_replay
        self._to_agent = Sink(self._ends[1], self._progress)
        self._to_server = Sink(self._ends[2], self._progress)
        self._to_server.feeder = self._from_agent = Source(self._ends[0], self._on_agent)
        self._to_agent.feeder = self._from_server = Source(self._ends[3], self._on_server)
        if is_known:
            self._begin_session()

    def _progress(self) -> None:
        self._link.sent += 1

    def _begin_session(self) -> None:
        self._state = "mocked" if self._is_replay else "recorded"
        self._to_agent.feeder = self._to_server.feeder = None
        self._from_agent.resume()
        self._from_server.resume()
        self._ask(_LAUNCH, stdio.LAUNCH, self._command)
        banner, self._from_server_so_far = bytes(self._from_server_so_far), bytearray()
        self._already_seen = len(banner)
        if self._state == "recorded":
            self._link.send(m.ResponseHead(self._number, _LAUNCH))
            if banner:
                self._link.send(m.ResponseData(self._number, _LAUNCH, banner))

    def _ask(self, stream: int, target: str, body: bytes) -> None:
        self._open.add(stream)
        number, send = self._number, self._link.send
        send(
            m.RequestHead(
                number,
                stream,
                method=stdio.METHOD,
                scheme=stdio.SCHEME,
                authority=self._name,
                target=target,
            )
        )
        send(m.RequestData(number, stream, body))
        send(m.RequestEnd(number, stream))

    def _decide(self, at_end: bool) -> None:
        text = bytes(self._from_agent_so_far).lstrip()
        line, newline, _ = text.partition(b"\n")
        if newline and any(map(stdio.is_mcp, jsonrpc.in_body(line))):
            self._begin_session()
        elif newline or at_end or text[:1] not in (b"", b"{") or len(text) > _LONGEST_BANNER:
            self._state = "plain"
            self._from_agent_so_far.clear()
            self._link.send(m.NotMcp(self._number))

    def _gather(self, line: bytearray, data: bytes) -> None:
        if len(line) > limits.BODY_BYTES:
            raise limits.body_too_large(f"a line to or from the MCP server {self._name}")
        line += data

    def _on_agent(self, data: bytes) -> None:
        self._progress()
        if self._state != "plain":
            self._gather(self._from_agent_so_far, data)
        if self._state == "unknown":
            self._decide(at_end=not data)
        if self._state in ("recorded", "mocked") and (b"\n" in data or not data):
            for line in _take_lines(self._from_agent_so_far, everything=not data):
                self._on_line_from_agent(line)
        if self._state == "mocked":
            self._report_if_done()
        elif data:
            self._to_server.write(data)
        else:
            self._to_server.close()
            if self._state == "recorded":
                self._link.send(m.ClientEnded(self._number))

    def _on_line_from_agent(self, line: bytes) -> None:
        if not line.strip():
            return
        self._last_stream = stream = self._last_stream + 1
        self._ask(stream, stdio.target_of(line), line.strip())
        if self._router.asked(stream, line):
            self._unanswered.add(stream)
        elif self._state == "recorded":
            self._link.send(m.ResponseHead(self._number, stream, 202))
            self._link.send(m.ResponseEnd(self._number, stream))

    def _on_server(self, data: bytes) -> None:
        self._progress()
        if self._state == "mocked":
            if not data:  # the agent has killed it
                self._hang_up()
        elif self._state == "recorded":
            self._gather(self._from_server_so_far, data)
            if b"\n" in data or not data:
                for line in _take_lines(self._from_server_so_far, everything=not data):
                    self._on_line_from_server(line)
            if not data:
                self._on_server_gone()
        elif data:
            if self._state == "unknown" and len(self._from_server_so_far) < _LONGEST_BANNER:
                self._from_server_so_far += data
            self._to_agent.write(data)
        else:
            self._to_agent.close()

    def _on_line_from_server(self, line: bytes) -> None:
        call, is_last = self._router.route(line)
        if call in self._unanswered:
            self._unanswered.remove(call)
            self._link.send(m.ResponseHead(self._number, call))
        self._link.send(m.ResponseData(self._number, call or _LAUNCH, line))
        if call and is_last:
            self._link.send(m.ResponseEnd(self._number, call))

    def _on_server_gone(self) -> None:
        if self._from_agent.is_closed:
            self._link.send(m.ServerEnded(self._number))
        else:
            self._link.send(m.Drop(self._number, _LAUNCH, "the server exited"))

    def _report_if_done(self) -> None:
        """Tells the runner once the client has closed its side and has no answer left to wait for."""
        if self._from_agent.is_closed and self._open == {_LAUNCH}:
            self._link.send(m.ClientEnded(self._number))

    def _hang_up(self) -> None:
        if self._open:
            self._open.clear()
            self._from_agent.close()
            self._from_server.close()
            self._to_server.close()
            self._to_agent.close()
            self._link.send(m.Close(self._number))

    def handle(self, message: Message) -> None:
        """Carries out a message from the runner."""
        match message:
            case m.WatchChild():
                self._start(message.name, message.data, message.is_known, message.is_replay)
            case m.Close():
                self._hang_up()
            case m.Drop(stream=stream) if stream == _LAUNCH:
                self._hang_up()
            case m.ResponseData(stream=stream, data=data):
                seen = min(self._already_seen, len(data)) if stream == _LAUNCH else 0
                self._already_seen -= seen
                self._to_agent.write(data[seen:])
            case m.ResponseEnd(stream=stream) | m.Drop(stream=stream):
                if stream in self._open - {_LAUNCH}:
                    self._open.remove(stream)
                    if self._state == "mocked":
                        self._report_if_done()

    def flush(self) -> None:
        pass  # pipes are written at once


def _take_lines(buffer: bytearray, *, everything: bool) -> list[bytes]:
    *lines, rest = bytes(buffer).split(b"\n")
    buffer[:] = b"" if everything else rest
    return [line + b"\n" for line in lines] + [rest] * (everything and bool(rest))
