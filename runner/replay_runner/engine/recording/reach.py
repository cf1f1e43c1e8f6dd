"""Tells which TLS clients of a watched run cannot be made to trust the proxy.

Their connections are passed on unread. The trace then lacks them, but the run is the user's own.
"""

import asyncio
import contextlib
import os
import stat
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path

from replay_runner.proxy import bundles
from replay_runner.proxy.standing import Standing
from replay_runner.sandbox.observer import Attempt

_LARGEST_FILE = 1 << 20
_RECHECK = 0.01
_LONGEST_WAIT = 3


def executable_of(attempt: Attempt) -> str:
    """Returns the file name of a watched client's program."""
    return Path(os.path.realpath(f"/proc/{attempt.process}/exe")).name if attempt.is_watched else ""


def _read(path: bytes) -> bytes:
    try:
        status = os.stat(path)
        is_small_file = stat.S_ISREG(status.st_mode) and status.st_size < _LARGEST_FILE
        return Path(os.fsdecode(path)).read_bytes() if is_small_file else b""
    except OSError:
        return b""


def _sleep_mark(attempt: Attempt) -> str | None:
    """Returns what stays the same while the client's thread sleeps, or None if it runs."""
    folder = Path(f"/proc/{attempt.process}/task/{attempt.thread}")
    try:
        lines = (folder / "status").read_text(errors="replace").splitlines()
    except OSError:
        return ""
    is_asleep = any(line.startswith("State:\tS") for line in lines)
    return str([line for line in lines if "ctxt_switches" in line]) if is_asleep else None


class Reach:
    def __init__(self) -> None:
        self._unread: dict[int, dict[bytes, None]] = defaultdict(dict)
        """By process, the certificate and key files that it has opened since its last handshake."""
        self._last_opened: dict[int, bytes] = {}
        self._stood_in: dict[int, set[bytes]] = defaultdict(set)
        self._reached: dict[int, set[str]] = defaultdict(set)
        self._missed: dict[int, set[str]] = defaultdict(set)
        """By process, the roots that it has read with no stand-ins beside them."""
        self._key_holders: set[int] = set()
        self._asked = 0
        self.files_heard = 0
        """How many CA files the proxy has reported."""
        self._rejections: set[tuple[str, str]] = set()

    def on_opened(self, words: list[str], path: bytes) -> None:
        process, thread = map(int, words)
        self._unread[process][path] = None
        self._last_opened[thread] = path

    def on_stood_in(self, words: list[str], _data: bytes) -> None:
        process, thread = map(int, words)
        self._asked += 1
        if path := self._last_opened.pop(thread, b""):
            self._stood_in[process].add(path)
            self._unread[process][path] = None  # another thread's handshake may have come between

    async def until_client_waits(
        self, attempt: Attempt, catch_up: Callable[[], Awaitable[None]]
    ) -> None:
        """Returns once a client has loaded its CA files, which curl does after its first message."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT):
                while True:
                    mark = _sleep_mark(attempt)
                    await asyncio.sleep(_RECHECK)
                    await asyncio.shield(catch_up())
                    if (
                        mark is not None
                        and mark == _sleep_mark(attempt)
                        and self.files_heard >= self._asked
                    ):
                        return

    def new_roots(self, process: int) -> bytes:
        """Returns the roots that the forwarder has not been told of. Call it at each handshake."""
        found: dict[str, bytes] = {}
        for path in self._unread.pop(process, ()):
            text = _read(path)
            roots = bundles.certificates_in(text)
            if b"PRIVATE KEY-----" in text:
                self._key_holders.add(process)
            if path in self._stood_in[process]:
                self._reached[process].update(roots)
            else:
                self._missed[process].update(roots)
                found |= roots
        return bundles.private_among(found)

    def has_key(self, process: int) -> bool:
        return process in self._key_holders

    def note_rejection(self, attempt: Attempt, standing: Standing) -> None:
        """Remembers a client that refused a certificate which it had reason to take."""
        has_root = standing.scope == "public" or standing.anchor in self._missed[attempt.process]
        if attempt.is_watched and has_root and standing.flaw == "-":
            self._rejections.add((attempt.program, attempt.address))

    def obstacle(self, attempt: Attempt, standing: Standing) -> str:
        """Returns why this handshake must be left to the client and its server, or ""."""
        if executable_of(attempt) == "java":
            return "Java has a trust store of its own"
        if (attempt.program, attempt.address) in self._rejections:
            return "it has rejected the proxy's certificate"
        missed = self._missed[attempt.process] - self._reached[attempt.process]
        if standing.scope != "public" and standing.anchor in missed:
            return "it reads its CA file by itself"
        return ""
