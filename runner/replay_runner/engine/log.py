"""Everything that a run does passes through here, and is redacted before it is written."""

import asyncio
import contextlib
import os
import re
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal, Protocol

from replay_mocks.exchange import Body
from replay_runner.base import limits
from replay_runner.base.errors import PastLimit, ReplayError
from replay_runner.engine.appends import Appends
from replay_runner.engine.lost_contents import LostContents
from replay_runner.engine.open_contents import OpenContents
from replay_runner.engine.source_lines import SourceLines
from replay_runner.engine.threads import UNKNOWN, ThreadLog
from replay_runner.sandbox.workspace.tree import Change, read_content
from replay_runner.trace.events import Entry, Exit, Fact, FactName, FileChange, Http, Run, Stream
from replay_runner.trace.redaction import dotenv
from replay_runner.trace.redaction.credential_files import cannot_be_redacted
from replay_runner.trace.redaction.entries import clean_entry, redact_entry
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.redaction.stand_ins import shapes_in
from replay_runner.trace.sqlite_pages import LOG_SUFFIX, is_log
from replay_runner.trace.writer import Cleaner, FileCleaner
from replay_runner.verdict.sequences import SEQUENCE

type StreamName = Literal["stdin", "stdout", "stderr"]

_FLUSH_DELAY = 0.5
_FLUSH_SIZE = 1 << 20
_STDERR_KEPT = 1 << 16
_SCRUB_SHARE = 20
"""Looking back for late secrets may take one part in this many of the run's time."""
_LONGEST_KEY = 16384
_TRACEBACK = re.compile(r" *+(?:\+ )?(?:Exception Group )?Traceback ")
_PYTHON_ERROR = re.compile(r"(?:  \| )?([A-Za-z_][\w.]*+)(?::|$)")
_NODE_ERROR = re.compile(r"^\[?([A-Z]\w*(?:Error|Exception)|Error)\b", re.MULTILINE)


class Writer(Protocol):
    """A `TraceWriter`, or what stands in for one where no trace is kept."""

    def append(self, entry: Entry) -> None: ...
    def scrub(
        self,
        clean: Cleaner,
        clean_file: FileCleaner,
        clean_entry: Callable[[Entry], Entry],
        reason: str,
        /,
    ) -> None: ...
    def close(self) -> None: ...


@dataclass
class _Pending:
    at: float
    data: bytearray = field(default_factory=bytearray)
    where: str = ""


class RunLog:
    """Redacts a run's events, and writes them to its trace."""

    def __init__(
        self, writer: Writer, redactor: Redactor, on_gap: Callable[[str], None] | None = None
    ) -> None:
        """`on_gap` marks a real run: where logging fails, logging stops and the run goes on."""
        self._on_gap = on_gap
        self.gap = ""
        """Why nothing more is logged."""
        self._writer = writer
        self.redactor = redactor
        self.now: Callable[[], float] = lambda: 0.0
        self.stderr_tail = b""
        self.errors_in: StreamName = "stderr"
        """It is stdout where both go to one terminal."""
        self.foreign: set[str] = set()
        """Paths that a tool has changed. They are the agent's too only if it touched them."""
        self.shapes: dict[bytes, str] = {}
        """In a replay, those of the stand-ins, which an accepted replay needs too."""
        self.source_lines, self.threads = SourceLines(), ThreadLog()
        self.lost_contents = LostContents()
        self._step = 0
        self._pending: dict[StreamName, _Pending] = {}
        self._streamed: Counter[StreamName] = Counter()
        self._timer: asyncio.TimerHandle | None = None
        self._touches: dict[str, tuple[int, int, str]] = {}
        self.appends: Appends | None = None
        self.open_contents: OpenContents | None = None
        """Both are set where the run's files are on this machine."""
        self.on_host: Callable[[str], Path] | None = None
        """Where a path, as a trace names it, can be read once the agent has ended."""
        self._written_at: dict[str, float] = {}
        self._written_from: dict[str, str] = {}
        self._facts: set[tuple[str, str]] = set()
        self._scrubbed = 0
        self._next_scrub = 0.0

    def give_up(self, reason: str) -> None:
        """Stops logging a real run. Its trace then never passes."""
        if not self.gap and self._on_gap:
            self.gap = self.redactor.text(reason)
            self._pending.clear()
            self._on_gap(self.gap)

    @contextlib.contextmanager
    def sparing_the_run(self) -> Iterator[None]:
        """Turns any failure of ours into a gap, if the run is a real one."""
        try:
            yield
        except Exception as error:
            if not self._on_gap:
                raise
            if isinstance(error, ReplayError):
                self.give_up(str(error))
            elif isinstance(error, OSError):
                self.give_up(f"the trace could not be written: {error}.")
            else:
                place = traceback.extract_tb(error.__traceback__)[-1]
                self.give_up(
                    f"{type(error).__name__} in {place.name}, line {place.lineno}. "
                    "This is a bug in Replay Runner; please report it."
                )

    def _past_limit(self, message: str) -> None:
        with self.sparing_the_run():
            raise PastLimit(message)

    def next_step(self) -> int:
        self._flush_streams()
        self._check_steps()
        self.lost_contents.note_step()
        self._step += 1
        return self._step

    def _check_steps(self) -> None:
        if self._step >= limits.STEPS:
            self._past_limit(
                f"the run is past the limit of {limits.STEPS:,} steps. "
                "Look for a loop in the agent, or record its work as several runs."
            )

    def append(self, entry: Entry) -> None:
        """Redacts an entry's texts and logs it. Bodies must have been through the redactor."""
        if self.gap:
            return
        if isinstance(entry, Run):
            self.source_lines.workspace = entry.workspace
        elif isinstance(entry, Http):
            self.lost_contents.note_request(entry.request)
        with self.sparing_the_run():
            self._writer.append(redact_entry(self.redactor, entry))
            if time.monotonic() >= self._next_scrub:
                self.scrub()

    def scrub(self) -> None:
        """Takes secrets that were recognised late out of what is already written."""
        since, known = self._scrubbed, len(self.redactor.vault.replacements)
        if known == since:
            return
        started = time.monotonic()
        self._writer.scrub(
            lambda data: self.redactor.clean_again(data, since),
            lambda path, data: self.redactor.clean_file_again(path, data, since),
            lambda entry: clean_entry(self.redactor, entry, since),
            "a secret was recognised after it had been written",
        )
        self._scrubbed = known
        self._next_scrub = started + (time.monotonic() - started) * _SCRUB_SHARE

    def assume_scrubbed(self) -> None:
        """Notes that nothing written so far can hold the secrets that are known by now."""
        self._scrubbed = len(self.redactor.vault.replacements)

    def fact(self, name: FactName, value: str = "") -> None:
        if (name, value) not in self._facts:
            self._facts.add((name, value))
            self.append(Fact(name=name, value=value, at=self.now()))

    def stream(self, name: StreamName, data: bytes, at: float | None = None) -> None:
        self._check_steps()
        self._streamed[name] += len(data)
        if self._streamed[name] > limits.STREAM_BYTES:
            self._past_limit(
                f"the agent's {name} is past the limit of {limits.megabytes(limits.STREAM_BYTES)}. "
                "Look for a loop in the agent, or use a file for that much data."
            )
        if name == self.errors_in:
            self.stderr_tail = (self.stderr_tail + data)[-_STDERR_KEPT:]
        if self.gap:
            return
        where = "" if name == "stdin" else self.source_lines.of_output()
        began = _Pending(self.now() if at is None else at, where=where)
        pending = self._pending.setdefault(name, began)
        pending.data += data
        if len(pending.data) > _FLUSH_SIZE and b"\n" in data:
            self._flush_streams()
        elif name == "stdin":
            self._flush_streams()  # each piece of input keeps its own time
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_FLUSH_DELAY, self._flush_streams)

    def end_streams(self) -> None:
        """Logs the input and output that is still pending, once no more can follow."""
        self._flush_streams(everything=True)

    def _flush_streams(self, *, everything: bool = False) -> None:
        """Writes pending input and output by whole lines, so that no secret is cut in two."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        with self.sparing_the_run():
            self._write_pending(everything)

    def _write_pending(self, everything: bool) -> None:
        for name, pending in list(self._pending.items()):
            end = len(pending.data) if everything else self._safe_end(pending.data, name)
            if not end:
                continue
            self._step += 1
            body = Body(self.redactor.data(bytes(pending.data[:end])))
            self.append(
                Stream(kind=name, step=self._step, at=pending.at, body=body, where=pending.where)
            )
            if self.gap:
                return
            del self._pending[name]
            if end < len(pending.data):
                self._pending[name] = _Pending(self.now(), pending.data[end:])

    def _safe_end(self, data: bytearray, name: StreamName) -> int:
        """Returns the offset after the last line that cannot start a secret of several lines."""
        end = max(data.rfind(b"\n"), data.rfind(b"\r") if name == "stdin" else -1) + 1
        opening = data.rfind(b"-----BEGIN", 0, end)
        if opening > data.rfind(b"-----END", 0, end) and end - opening < _LONGEST_KEY:
            end = data.rfind(b"\n", 0, opening) + 1
        for secret in self.redactor.vault.replacements:
            for newline in re.finditer(b"\n", secret) if b"\n" in secret else ():
                if data.endswith(secret[: newline.end()], 0, end):
                    end = data.rfind(b"\n", 0, end - newline.end()) + 1
        return end

    def follow_open_files(
        self,
        on_host: Callable[[str], os.PathLike[str] | str],
        *,
        is_recording: bool,
        is_confined: bool,
    ) -> None:
        """`on_host` says where this process finds a path, as a trace names it."""
        self.appends = Appends(on_host, is_recording=is_recording)
        self.open_contents = OpenContents(
            on_host, is_recording=is_recording, is_confined=is_confined
        )

    def time_write(self, path: str, process: int, program: str, thread: int) -> None:
        """Notes when a path was written. Node's main thread hands its writes to a pool."""
        is_main_thread = thread == process
        at = self.now() if is_main_thread or program == "node" else 0
        if self.appends and is_main_thread:
            self.appends.watch(path)
        self.threads.note_write(path)
        worker, plain = self.threads.writer_of(path), f"{process}.0" if is_main_thread else UNKNOWN
        if self.open_contents:
            task = worker.name if worker and worker.name != plain else ""
            self.open_contents.watch(path, process, task, is_main_thread=is_main_thread)
        self.lost_contents.note_write(path, self.now(), worker.name if worker else plain)
        # SQLite makes this journal for each transaction, and writes to a file that it holds open.
        self._written_at |= dict.fromkeys((path, path.removesuffix("-journal")), at)

    def place_write(self, path: str, thread: int) -> None:
        """Notes the agent's line that opened a path for writing."""
        if where := self.source_lines.of_write(thread):
            self._written_from[path] = where

    def touch(self, path: str, process: int, program: str) -> None:
        self._touches[path] = self._step, process, program

    def line_of_git(self, path: str) -> str:
        """Returns the agent's line that started the git which last wrote a path."""
        _, process, program = self._touches.get(path, (0, 0, ""))
        return self.source_lines.of_process(process) if program == "git" else ""

    def step_of_touch(self, path: str) -> int:
        return self._touches[path][0]

    def process_of_touch(self, path: str) -> int:
        return self._touches[path][1]

    @property
    def touched(self) -> set[str]:
        return set(self._touches)

    def file_changed(
        self, change: Change, *, only_if_touched: bool = False, written_by: str = ""
    ) -> None:
        """Logs a path's final state, unless it is a tool's, or with `only_if_touched` not the agent's."""
        item = change.item
        if item.path in self.foreign and item.path not in self._touches:
            return
        places = (item.path, *map(str, PurePosixPath(item.path).parents))
        touch = next((self._touches[place] for place in places if place in self._touches), None)
        if touch is None and only_if_touched:
            return
        if dotenv.is_dotenv(item.path):
            self.redactor.learn_dotenv(change.data)
        if is_log(change.data) and item.path.endswith(LOG_SUFFIX) and self.on_host:
            database = read_content(self.on_host(item.path.removesuffix(LOG_SUFFIX)), "file")
            self.redactor.scan_sqlite_log(change.data, database)
        self.redactor.scan_file(item.path, change.data, is_written=True)
        is_withheld = cannot_be_redacted(item.path, change.data)
        self._flush_streams(everything=True)
        after_step, process, program = (0, 0, "") if written_by else touch or (self._step, 0, "")
        self.append(
            FileChange(
                step=self.next_step(), at=self.now(), path=item.path, change=change.change,
                type=item.type, mode=0 if item.type == "link" else item.mode,
                body=Body(b"" if is_withheld else self.redactor.clean_file(change.data)),
                after_step=after_step, process=process, program=program, written_by=written_by,
                growth=self.appends.of(item.path) if self.appends and not written_by else None,
                written_at=0 if written_by else self._written_at.get(item.path, 0),
                writer=None if written_by else self.threads.writer_of(item.path),
                where="" if written_by else self._written_from.get(item.path, ""),
            )
        )  # fmt: skip

    def exit(self, event: Exit) -> None:
        self._flush_streams(everything=True)
        stderr, went_on = os.fsdecode(self.stderr_tail), self.source_lines.outlived_traceback
        exception = _exception_type(stderr, went_on=went_on) if event.status else ""
        errors = SEQUENCE.sub("", os.fsdecode(self.stderr_tail)) if exception else ""
        found = {"exception": exception, "where": self.source_lines.of_crash(errors)}
        self.append(event.model_copy(update={"step": self.next_step(), **found}))

    def close(self) -> None:
        """Seals the trace. A trace that cannot be closed stays unsealed, and so never passes."""
        self._flush_streams(everything=True)
        with self.sparing_the_run():
            self.scrub()
            if self.gap:
                self._writer.append(Fact(name="gap", value=self.gap, at=self.now()))
            for fingerprint, note in self.redactor.vault.notes.items():
                self._writer.append(Fact(name="secret", value=f"{fingerprint} {note}"))
            for placeholder, shape in (shapes_in(self.redactor.vault) | self.shapes).items():
                self._writer.append(Fact(name="shape", value=f"{placeholder.decode()} {shape}"))
            self._writer.close()
            with contextlib.suppress(OSError):  # the trace is whole without it
                self.redactor.remember_secrets()


def _exception_type(stderr: str, *, went_on: bool) -> str:
    """Returns the exception type of Python's last traceback, or else of Node's first stack.

    If the program `went_on` after that traceback, it counts only as the last thing that was said.
    """
    name, in_traceback = "", False
    for line in SEQUENCE.sub("", stderr).replace("\r\n", "\n").split("\n"):
        if _TRACEBACK.match(line):
            in_traceback = True
        elif in_traceback and (found := _PYTHON_ERROR.match(line)):
            name, in_traceback = found[1], False
        elif line[:1] not in ("", " "):
            name, in_traceback = "" if went_on else name, False
    node = _NODE_ERROR.search(stderr.rpartition("\n    at ")[0])
    return name or (node[1] if node else "")
