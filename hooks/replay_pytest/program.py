"""Finds the `replay` program, and asks it things in lines of JSON."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from typing import Any

__tracebackhide__ = True
PROTOCOL = 1
"""Raised, here and in the runner, whenever either side could misread the other."""
_VARIABLE = "REPLAY_PROGRAM"
_SECONDS_TO_STOP = 15


class Failure(Exception):
    """The program is missing, or could not do what was asked."""


def _find(environment: Mapping[str, str], folder: str) -> list[str]:
    """Returns the words that start the program."""
    path = environment.get("PATH", os.defpath)
    if named := environment.get(_VARIABLE):
        if found := shutil.which(
            os.path.join(folder, named) if os.sep in named else named, path=path
        ):
            return [os.path.abspath(found)]
        raise Failure(f"{_VARIABLE} is {named}, which is no program. Set it to `replay`'s path.")
    if (runner := importlib.util.find_spec("replay_runner")) and runner.origin:
        return [sys.executable, "-m", "replay_runner"]
    if found := shutil.which("replay", path=path):
        return [os.path.abspath(found)]
    raise Failure(
        "the `replay` program is not on PATH. Install replay-runner in an environment of its own, "
        f"as `uv tool install --python 3.13 PATH_TO_CLONE` does, "
        f"or set {_VARIABLE} to the program's path."
    )


class Program:
    """One `replay pytest-server`, which starts at the first question."""

    def __init__(self) -> None:
        # As they are now, since a test may change both.
        self.environment, self._folder = dict(os.environ), os.getcwd()
        self._process: subprocess.Popen[bytes] | None = None
        self._resources = contextlib.ExitStack()
        self._lock = threading.Lock()

    def ask(self, job: str, **arguments: object) -> Any:
        """Returns the answer, or raises the error that the program names."""
        question = json.dumps({"job": job, "arguments": arguments}).encode() + b"\n"
        with self._lock:
            try:
                if not self._process:
                    self._start()
                answer = self._exchange(question)
            except BaseException:  # after a timeout, the late answer must not go to the next test
                self.stop()
                raise
        if "error" in answer:
            kinds = {"assertion": AssertionError, "value": ValueError}
            raise kinds.get(answer["error"], Failure)(answer["message"])
        return answer["value"]

    def _start(self) -> None:
        command = _find(self.environment, self._folder)
        self._name = " ".join(command)
        self._errors = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # These would give another Python the libraries of this one. Each run gets them back.
        foreign = () if command[0] == sys.executable else ("PYTHONPATH", "PYTHONHOME")
        own = {name: value for name, value in self.environment.items() if name not in foreign}
        try:
            self._process = subprocess.Popen(
                [*command, "pytest-server"], env=own, cwd=os.sep,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors,
            )  # fmt: skip
        except OSError as error:
            raise Failure(f"{self._name} does not start: {error}. Install it again.") from None
        assert self._process.stdout
        try:
            greeting = json.loads(self._process.stdout.readline())
            fits, found = greeting["protocol"] == PROTOCOL, f" It is {greeting['version']}."
        except (ValueError, KeyError, TypeError):
            fits, found = False, self._said()
        if not fits:
            raise Failure(
                f"{self._name} does not fit this plugin. Install replay-runner and replay-hooks "
                f"from one release, or set {_VARIABLE} to the right program.{found}"
            )

    def _exchange(self, question: bytes) -> Any:
        assert self._process and self._process.stdin and self._process.stdout
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(question)
            self._process.stdin.flush()
        line = self._process.stdout.readline()
        if not line.endswith(b"\n"):
            raise Failure(f"{self._name} ended with status {self._process.wait()}.{self._said()}")
        return json.loads(line)

    def _said(self) -> str:
        self._errors.seek(0)
        text = self._errors.read().decode(errors="replace").strip()
        return f" It said:\n{text[-4000:]}" if text else ""

    def stop(self) -> None:
        """Ends the program, and with it any run. A later question starts another."""
        process, self._process = self._process, None
        if process:
            process.send_signal(signal.SIGINT)
            try:
                process.communicate(timeout=_SECONDS_TO_STOP)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        self._resources.close()
