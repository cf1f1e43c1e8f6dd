"""A real terminal, with a program on it and a user who waits and types."""

import contextlib
import os
import re
import select
import signal
import subprocess
import termios
import time

_PATIENCE = 60


class Terminal:
    """The program leads a session of its own, in the terminal's foreground."""

    def __init__(self, command, *, cwd, env, size=(24, 80)):
        self._ends = list(os.openpty())
        self.master, slave = self._ends
        self.resize(*size)
        self.modes_at_start = self.modes()
        self.output, self._read_up_to = b"", 0
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)], cwd=cwd, env=env, **streams
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        if self.process.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(5)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def hang_up(self):
        """As when its window is closed."""
        while self._ends:
            os.close(self._ends.pop())

    def read(self, seconds):
        """Returns whether anything came."""
        if select.select([self.master], [], [], seconds)[0]:
            self.output += os.read(self.master, 65536)
            return True
        return False

    def expect(self, pattern):
        """Waits for output after that of the last call."""
        deadline, wanted = time.monotonic() + _PATIENCE, re.compile(pattern.encode())
        while not (found := wanted.search(self.output, self._read_up_to)):
            may_come = self.process.poll() is None and time.monotonic() < deadline
            assert self.read(0.1) or may_come, f"no {pattern!r} in {self.output[-3000:]!r}"
            assert time.monotonic() < deadline + 1, f"no {pattern!r} in {self.output[-3000:]!r}"
        self._read_up_to = found.end()
        return found

    def type(self, keys):
        os.write(self.master, keys.encode())

    def answer(self, prompt, keys):
        self.expect(prompt)
        self.type(keys)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.master, (rows, columns))

    def modes(self):
        return termios.tcgetattr(self.master)

    def wait(self):
        deadline = time.monotonic() + _PATIENCE
        while self.read(0.05) or self.process.poll() is None:
            assert time.monotonic() < deadline, f"no end after {self.output[-3000:]!r}"
        while self.read(0):
            pass
        return self.process.returncode

    @property
    def agents_output(self):
        """Without Replay Runner's own remarks."""
        return re.sub(rb"replay: .*\r\n", b"", self.output).decode()
