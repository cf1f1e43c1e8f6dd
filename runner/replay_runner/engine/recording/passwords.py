"""Keeps what is typed at a password prompt out of a trace."""

import re
import termios

from replay_runner.engine.cues import CueLog
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.streams import Cue, Streams
from replay_runner.verdict.sequences import PASSWORD_PROMPT, last_line

_PROMPT_SIZE = 2048
_LOCAL_FLAGS = 3
_SHORTEST = 4
_LINE = re.compile(rb"([^\r\n\x03\x04]*)(.*)", re.DOTALL)
_ERASE, _ERASE_LINE = b"\x08\x7f", 0x15


class Keyboard:
    """Logs keys. A password is held back until it is whole, and is then logged as a stand-in."""

    def __init__(self, cues: CueLog, redactor: Redactor, streams: Streams) -> None:
        self._cues, self._redactor = cues, redactor
        # The shell buffer of an editor has echo off all the time.
        self._had_echo = bool(streams.modes and streams.modes[_LOCAL_FLAGS] & termios.ECHO)
        self._output = b""
        self._hidden: bytearray | None = None
        self._began: tuple[float, Cue] | None = None
        self._is_asked_for = False

    def note_output(self, data: bytes) -> None:
        self._output = (self._output + data)[-_PROMPT_SIZE:]

    def type(self, keys: bytes, *, by_line: bool, echoes: bool) -> None:
        """Logs keys, hiding a password. A program that reads key by key never echoes, so its prompt tells."""
        is_control = keys.startswith(b"\x1b") and not keys.startswith(b"\x1b[200~")
        if self._hidden is None and not (echoes or is_control):
            prompt = last_line(self._output)
            found = [*PASSWORD_PROMPT.finditer(prompt)]
            self._is_asked_for = bool(found) and prompt.endswith(found[-1][0][-1])
            if (by_line and self._had_echo) or self._is_asked_for:
                self._hidden, self._began = bytearray(), self._cues.now()
        if self._hidden is None or is_control:
            self._cues.keys(keys)
            return
        line = _LINE.fullmatch(re.sub(rb"\x1b\[20[01]~", b"", keys))
        assert line
        for key in line[1]:
            if key == _ERASE_LINE:
                self._hidden.clear()
            elif key in _ERASE:
                self._hidden[:] = self._hidden.decode(errors="ignore")[:-1].encode()
            else:
                self._hidden.append(key)
        if line[2]:
            self.finish(line[2][:1] if by_line else b"")
            self._output = b""
            if not by_line:
                self._cues.keys(line[2])

    def finish(self, ending: bytes = b"") -> None:
        if self._hidden is None:
            return
        text, self._hidden = bytes(self._hidden), None
        if len(text) >= _SHORTEST:
            self._redactor.vault.add(text)
        if len(text) >= _SHORTEST or self._is_asked_for:
            text = self._redactor.hide(text)
        if text + ending:
            self._cues.keys(text + ending, self._began)
