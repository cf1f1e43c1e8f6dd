"""Joins the init's reports of a Python agent's lines with the steps that those lines made.

A report is sent just before the call that it is about. Where it is unclear which step it belongs
to, the step gets no line.
"""

import functools
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from replay_runner.engine.send_log import Send
from replay_runner.sandbox.guest.own_code import own_path
from replay_runner.trace.events import Command

_FRAME = re.compile(r'^[ |]*File "(.+)", line (\d+)', re.MULTILINE)
_SHELLS = "sh", "bash", "dash", "zsh"
_MOST_ANNOUNCED = 4096


def _is_a_script(arguments: Sequence[str]) -> bool:
    has_script = "-c" in arguments[1:2] or "-lc" in arguments[1:2]
    return has_script and os.path.basename(arguments[0]) in _SHELLS


def _in_project(file: str, workspace: str) -> str:
    path = own_path(file and os.path.normpath(file), workspace)
    return path and os.path.relpath(path, workspace)


@dataclass
class _Announced:
    """The calls of one name whose lines have been reported, and that have yet to come."""

    line: str
    """Empty once two have differed, since they can come in any order."""
    count: int = 0
    blocked_thread: str = ""
    """If it is a single call that blocks, the thread that made it."""


class SourceLines:
    """Holds each reported line until its step takes it. A line is `agent.py:42`, or empty."""

    def __init__(self) -> None:
        self.workspace = ""
        self.on_send: Callable[[int, str], bool] = lambda _connection, _line: False
        """Returns whether a request that has begun already took the line."""
        self.outlived_traceback = False
        """Whether Python went on with the program after the last traceback that it printed."""
        self._in_project = functools.lru_cache(1024)(
            _in_project
        )  # a request waits behind each report
        self._of_output = self._of_shell = ""
        self._of_connects: dict[int, str] = {}
        self._of_opens: dict[int, str] = {}
        self._of_programs: dict[int, str] = {}
        self._of_children: dict[int, str] = {}
        self._of_commands: dict[int, str] = {}
        self._scripts: dict[int, int] = {}
        """For a command that a script ran, the shell's process."""
        self._of_sends: dict[int, dict[str, None]] = defaultdict(dict)
        self._processes_of_taps: dict[int, int] = {}
        self._announced: dict[tuple[int, str], _Announced] = {}
        """By process, and a gRPC method or the checksum of an MCP message."""

    def hear(self, words: list[str], file: bytes) -> None:
        """Takes a report. Its letters are those of `source_kind` in images/network_requests.h."""
        subject, line = int(words[1]), self._named(os.fsdecode(file), words[2])
        match words[0]:
            case "C":
                self._of_connects[subject] = line
            case "S":
                self._note_send(subject, line)
            case "M":
                self._announce((subject, words[3]), line)
            case "G":
                self._announce_grpc((subject, words[3]), line, words[4], blocks=words[5] == "1")
            case "P":
                self._of_output = line
            case "O":
                self._of_opens[subject] = line
            case "F":
                self._of_opens.pop(subject, "")
            case "X":
                self._of_programs[subject] = line
            case "W":
                self._of_children[subject] = line
            case "H":
                self._of_shell = line
            case "T":
                self.outlived_traceback = words[2] == "1"

    def hear_logged(self, send: Send) -> None:
        """Takes an entry of the shared page."""
        line = self._named(os.fsdecode(send.file), str(send.line))
        if send.connection:
            self._note_send(send.connection, line)
        else:
            self._of_connects[send.thread] = line

    def _note_send(self, connection: int, line: str) -> None:
        if line and not self.on_send(connection, line):
            self._of_sends[connection].pop(line, None)
            self._of_sends[connection][line] = None

    def _announce(self, key: tuple[int, str], line: str) -> _Announced:
        if len(self._announced) >= _MOST_ANNOUNCED:  # JSON-RPC that goes to no MCP server
            del self._announced[next(iter(self._announced))]
        calls = self._announced.setdefault(key, _Announced(line))
        calls.line, calls.count = line if line == calls.line else "", calls.count + 1
        return calls

    def _announce_grpc(self, key: tuple[int, str], line: str, thread: str, *, blocks: bool) -> None:
        # If the thread's last call has returned and still has not come, it failed before it was sent.
        self._announced = {k: c for k, c in self._announced.items() if c.blocked_thread != thread}
        calls = self._announce(key, line)
        calls.blocked_thread = thread if blocks and calls.count == 1 else ""

    def _take(self, key: tuple[int, str]) -> str:
        if not (calls := self._announced.get(key)):
            return ""
        calls.count -= 1
        if not calls.count:
            del self._announced[key]
        return calls.line

    def of_grpc_call(self, process: int, method: str) -> str:
        return self._take((process, method))

    def of_mcp_message(self, process: int, message: bytes) -> str:
        return self._take((process, str(zlib.adler32(message))))

    def of_launch(self, tap: int) -> str:
        """Returns the line that started an MCP server."""
        return self.of_process(self._processes_of_taps.get(tap, 0))

    def _named(self, file: str, number: str) -> str:
        path = self.workspace and self._in_project(file, self.workspace)
        return f"{path}:{number}" if path else ""

    def of_connect(self, thread: int) -> str:
        return self._of_connects.pop(thread, "")

    def of_request(self, connection: int, *, is_multiplexed: bool) -> str:
        lines = list(self._of_sends.pop(connection, ()))
        return lines[-1] if lines and not (is_multiplexed and lines[1:]) else ""

    def of_output(self) -> str:
        line, self._of_output = self._of_output, ""
        return line

    def of_write(self, thread: int) -> str:
        return self._of_opens.pop(thread, "")

    def of_program(self, process: int, arguments: Sequence[str]) -> str:
        """Returns the line behind a command that is starting. `os.system` names no process."""
        if process in self._of_programs or tuple(arguments[:2]) != ("sh", "-c"):
            return self._of_programs.pop(process, "")
        line, self._of_shell = self._of_shell, ""
        return line

    def of_child(self, process: int) -> str:
        """Returns the line that called posix_spawn(), which is reported after the command."""
        return self._of_children.get(process, "")

    def note_command(self, command: Command, parent: Command | None) -> None:
        """A shell's script has the line that started it. A shell that reads its commands gives none."""
        line = command.where
        self._processes_of_taps.setdefault(command.owner, command.process)
        if parent and not line and _is_a_script(parent.arguments):
            line = self.of_process(parent.process)
            self._scripts[command.process] = self._scripts.get(parent.process, parent.process)
        else:
            self._scripts.pop(command.process, None)
        self._of_commands[command.process] = line

    def of_process(self, process: int) -> str:
        # A script may run its commands before the line that spawned its shell is reported.
        shell = self._scripts.get(process, process)
        return self._of_commands.get(process) or self.of_child(process) or self.of_child(shell)

    def of_crash(self, stderr: str) -> str:
        """Returns the innermost of the agent's own lines in the last traceback."""
        frames = _FRAME.findall(stderr.rpartition("Traceback (most recent call last)")[2])
        return next(filter(None, (self._named(*frame) for frame in reversed(frames))), "")
