"""Joins the init's reports of a Python agent's lines with the steps that those lines made.

A report is sent just before the call that it is about. Where it is unclear which step it belongs
to, the step gets no line.
"""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from replay_runner.sandbox.guest.own_code import own_path
from replay_runner.trace.events import Command

_FRAME = re.compile(r'^[ |]*File "(.+)", line (\d+)', re.MULTILINE)
_SHELLS = "sh", "bash", "dash", "zsh"


def _is_a_script(arguments: Sequence[str]) -> bool:
    has_script = "-c" in arguments[1:2] or "-lc" in arguments[1:2]
    return has_script and os.path.basename(arguments[0]) in _SHELLS


def _in_project(file: str, workspace: str) -> str:
    path = own_path(file and os.path.normpath(file), workspace)
    return path and os.path.relpath(path, workspace)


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
        self._of_sends: dict[int, dict[str, None]] = defaultdict(dict)

    def hear(self, words: list[str], file: bytes) -> None:
        """Takes a report. Its letters are those of `source_kind` in images/network_requests.h."""
        subject, line = int(words[1]), self._named(os.fsdecode(file), words[2])
        match words[0]:
            case "C":
                self._of_connects[subject] = line
            case "S" if line and not self.on_send(subject, line):
                self._of_sends[subject].pop(line, None)
                self._of_sends[subject][line] = None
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

    def note_command(self, process: int, line: str, parent: Command | None) -> None:
        """A shell's script has the line that started it. A shell that reads its commands gives none."""
        if parent and not line and _is_a_script(parent.arguments):
            line = self.of_process(parent.process)
        self._of_commands[process] = line

    def of_process(self, process: int) -> str:
        return self._of_commands.get(process) or self.of_child(process)

    def of_crash(self, stderr: str) -> str:
        """Returns the innermost of the agent's own lines in the last traceback."""
        frames = _FRAME.findall(stderr.rpartition("Traceback (most recent call last)")[2])
        return next(filter(None, (self._named(*frame) for frame in reversed(frames))), "")
