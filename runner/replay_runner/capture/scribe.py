"""The process that redacts episodes and writes them. No traffic ever waits for it."""

import asyncio
import hashlib
import itertools
import os
import pickle
import re
import signal
import socket
import sys
import traceback

from replay_runner.capture.entries import Unreadable, to_entry
from replay_runner.capture.orders import Cover, Desk, Discard, Order, Receipt, Seal
from replay_runner.capture.passage import Passage
from replay_runner.compare.sight import callers_secrets
from replay_runner.errors import InputError
from replay_runner.framing import FramedStream
from replay_runner.redaction.entries import redact_entry
from replay_runner.redaction.patterned import patterned_data
from replay_runner.redaction.redactor import Redactor
from replay_runner.session.log import RunLog
from replay_runner.session.tracing import runner_version
from replay_runner.trace.events import Entry, Fact, FactName
from replay_runner.trace.outside import outside_run
from replay_runner.trace.store import Store
from replay_runner.trace.writer import TraceWriter

_NICENESS = 10


def _create(store: Store, run_id: str) -> TraceWriter:
    is_usable = re.fullmatch(r"(?!last\Z)[A-Za-z0-9][A-Za-z0-9._-]{0,99}", run_id)
    name = run_id if is_usable else hashlib.sha256(run_id.encode()).hexdigest()[:12]
    for number in itertools.count(1):
        trace_id = name if number == 1 else f"{name}.{number}"
        try:
            return store.create(trace_id)
        except InputError:
            if not (store.root / "traces" / trace_id).exists():
                raise
    raise AssertionError


class _Draft:
    """An episode's trace, until it is sealed."""

    def __init__(self, desk: Desk, cover: Cover, version: str) -> None:
        self._store, self._cover = Store(desk.store), cover
        salt = self._store.secret_salt()
        self._redactor = redactor = Redactor(salt, desk.redact)
        redactor.learn(desk.token.encode())
        redactor.learn_variables(desk.meta.items())
        run_id = redactor.text(cover.run_id)
        run = outside_run(
            "gateway", cover.started, salt, lacks=["traffic"], runner_version=version,
            tags=desk.tags if cover.is_labelled else (*desk.tags, "unlabelled"),
            meta=desk.meta | {"run_id": run_id},
            redaction=desk.redact.model_dump(exclude_defaults=True),
        )  # fmt: skip
        self.writer = _create(self._store, run_id)
        self._log = RunLog(self.writer, redactor)
        self._facts: set[tuple[str, str]] = set()
        self.is_unsafe = False
        """A secret that was recognised late could not be erased."""
        try:
            self._append(run)
        except BaseException:
            self.discard()
            raise
        self._log.assume_scrubbed()

    def _append(self, entry: Entry) -> None:
        self.writer.append(redact_entry(self._redactor, entry))

    def _fact(self, name: FactName, value: str) -> None:
        if value and (name, value) not in self._facts:
            self._append(Fact(name=name, value=value))
            self._facts.add((name, value))

    def _scrub(self) -> None:
        self.is_unsafe = True
        self._log.scrub()
        self.is_unsafe = False

    def write(self, passage: Passage) -> None:
        entry = to_entry(passage, self._redactor, self._cover.origin)
        self._fact("base url", passage.base_url)
        if not passage.inbound:
            self._fact("reachable", passage.address)
        for placeholder in patterned_data(self._redactor, entry.request):
            self._fact("given", placeholder)
        self._redactor.vault.pin(callers_secrets([entry]))
        self._append(entry)
        self._scrub()

    def seal(self, gaps: tuple[str, ...], failure: str) -> None:
        for gap in gaps:
            self._fact("gap", gap)
        self._fact("failure", failure)
        self._scrub()
        self._log.close()

    def discard(self) -> None:
        self._store.discard(self.writer)


class Scribe:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._version = desk, runner_version()
        self._drafts: dict[int, _Draft] = {}
        self._gaps: dict[int, dict[str, list[int]]] = {}
        """For each episode and cause, the steps that are missing."""

    def obey(self, order: Order) -> Receipt:
        serial = order.cover.serial
        try:
            return self._carry_out(order)
        except Unreadable as error:
            cause, receipt = str(error), Receipt()
        except (OSError, InputError) as error:
            cause = getattr(error, "strerror", None) or str(error)
            receipt = Receipt(error=cause)
        except Exception as error:
            # Without its text, which may quote the traffic.
            traceback.print_tb(error.__traceback__)
            cause = f"{type(error).__name__}, a bug in Replay Runner"
            receipt = Receipt(error=cause)
        gaps = self._gaps.setdefault(serial, {})
        if passage := getattr(order, "passage", None):
            gaps.setdefault(cause, []).append(passage.step)
        if serial in self._drafts and self._drafts[serial].is_unsafe:
            self._drafts.pop(serial).discard()
            gaps[
                f"its earlier steps were deleted, as a secret in them could not be erased ({cause})"
            ] = []
        return receipt

    def _carry_out(self, order: Order) -> Receipt:
        serial = order.cover.serial
        if isinstance(order, Discard):
            self._gaps.pop(serial, None)
            if discarded := self._drafts.pop(serial, None):
                discarded.discard()
            return Receipt()
        if serial not in self._drafts:
            self._drafts[serial] = _Draft(self._desk, order.cover, self._version)
        draft = self._drafts[serial]
        if isinstance(order, Seal):
            own = (_gap(cause, steps) for cause, steps in self._gaps.get(serial, {}).items())
            draft.seal(gaps := (*order.gaps, *own), order.failure)
            del self._drafts[serial]
            self._gaps.pop(serial, None)
            return Receipt(draft.writer.id, gaps=gaps)
        if order.passage:
            draft.write(order.passage)
        draft.writer.rest()
        return Receipt(draft.writer.id)


def _gap(cause: str, steps: list[int]) -> str:
    if not steps:
        return cause
    listed = ", ".join(map(str, sorted(steps)[:20])) + (" and more" if len(steps) > 20 else "")
    return f"{'step' if len(steps) == 1 else 'steps'} {listed} could not be recorded: {cause}"


async def _serve(channel: socket.socket) -> None:
    ended = asyncio.Event()
    scribe: Scribe | None = None

    def on_frame(_line: bytes, data: bytes) -> None:
        nonlocal scribe
        if scribe is None:
            scribe = Scribe(pickle.loads(data))
        else:
            stream.send(b"", pickle.dumps(scribe.obey(pickle.loads(data))))
            stream.flush()

    stream = FramedStream(on_frame, ended.set)
    await asyncio.get_running_loop().create_unix_connection(lambda: stream, sock=channel)
    await ended.wait()


if __name__ == "__main__":
    # A service manager signals every process at once, and the gateway has more for us to write.
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ignored, signal.SIG_IGN)
    os.nice(_NICENESS)
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1]))))
