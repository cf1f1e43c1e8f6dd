"""Imports one file: reads it, redacts what was read, and stores that as a trace."""

import io
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from replay_mocks.exchange import Body
from replay_mocks.matching.rules import Rules
from replay_runner.base.config import Project
from replay_runner.base.errors import InputError
from replay_runner.calls.providers.decode import is_model_call
from replay_runner.calls.providers.responses_socket import calls_in
from replay_runner.engine import redactors, trust
from replay_runner.engine.foreign import why_only_viewed
from replay_runner.engine.log import RunLog
from replay_runner.engine.tracing import runner_version
from replay_runner.formats.importing import formats, limits
from replay_runner.formats.importing.bundle import packing, unpacking
from replay_runner.formats.importing.normalize import Reading
from replay_runner.trace import arrival
from replay_runner.trace.events import Http
from replay_runner.trace.outside import LACKS, outside_run
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.exchanges import redact_request, redact_response
from replay_runner.trace.redaction.patterned import patterned_data
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.store import Store
from replay_runner.views import Document
from replay_runner.views.text import count


def _redacted(redactor: Redactor, exchange: Http) -> Http:
    response = exchange.response
    return exchange.model_copy(
        update={
            "request": redact_request(redactor, exchange.request, is_inbound=exchange.inbound),
            "response": response and redact_response(redactor, response, response.pieces()),
            "messages": tuple(
                message.model_copy(update={"body": Body(redactor.data(message.body.read()))})
                for message in exchange.messages
            ),
        }
    )


def _save(project: Project, store: Store, reading: Reading, trace_id: str | None) -> Trace:
    settings = project.config.redact
    redactor, salt = redactors.for_new_trace(store, settings)
    redactor.learn_variables(os.environ.items())
    exchanges = sorted(reading.exchanges, key=lambda exchange: exchange.at)
    for exchange in exchanges:  # to learn every secret before the first byte is written
        _redacted(redactor, exchange)
    run = outside_run(
        reading.source, time.time() if reading.started is None else reading.started, salt,
        lacks=reading.lacks | {"hooks"} | ({"clock"} if reading.started is None else set()),
        meta={name: redactor.text(value) for name, value in reading.meta.items()},
        redaction=settings.model_dump(exclude_defaults=True), runner_version=runner_version(),
    )  # fmt: skip
    writer = store.create(trace_id)
    try:
        arrival.note(writer.folder, in_bundle=False)
        log = RunLog(writer, redactor)
        log.assume_scrubbed()
        log.append(run)
        for step, exchange in enumerate(exchanges, 1):
            log.append(entry := _redacted(redactor, exchange).model_copy(update={"step": step}))
            for placeholder in patterned_data(redactor, entry.request):
                log.fact("given", placeholder)
        log.close()
    except BaseException:
        store.discard(writer)
        raise
    return Trace(writer.folder)


@dataclass(frozen=True)
class Imported:
    trace: Trace
    format: str
    notes: list[str]

    def document(self) -> Document:
        trace = self.trace
        return {
            "id": trace.id,
            "format": self.format,
            "steps": trace.step_count,
            "model_calls": sum(
                is_model_call(e.request) + len(calls_in(e)) for e in trace.of_type(Http)
            ),
            "replayable": not why_only_viewed(trace),
            "lacks": {name: LACKS.get(name, name) for name in trace.run.lacks},
            "notes": self.notes,
        }

    def lines(self, has_command: bool) -> Iterator[str]:
        """Says what was imported, and what can be done with it."""
        trace, about = self.trace, self.document()
        held = f"{count(trace.step_count, 'step')}, {count(about['model_calls'], 'model call')}"
        yield f"Imported {trace.id} ({self.format}): {held if trace.step_count else 'it is empty'}"
        if about["lacks"] and trace.step_count:
            yield f"It lacks {'; '.join(about['lacks'].values())}."
        yield from (f"Note: {note}." for note in self.notes)
        if reason := why_only_viewed(trace):
            yield f"It can be viewed and not replayed, since {reason}: replay show {trace.id}"
        elif trust.is_awaited(trace):
            yield f"The {trust.what_would_run(trace)}"
            yield f"It can be replayed: replay-run {trace.id} --trust"
        else:
            command = " -- COMMAND..." if trace.run.source and not has_command else ""
            yield f"It can be replayed: replay-run {trace.id}{command}"


def _from_bundle(file: IO[bytes], project: Project, store: Store, trace_id: str | None) -> Imported:
    trace, notes = unpacking.unpack(file, store, trace_id)
    if not trace.complete:
        notes.append("the trace is incomplete, so no replay of it can pass")
    if trace.run.entropy_scheme and not trace.run.seed.size:
        notes.append(packing.SEED_NOTE)
    if trace.run.rules not in (Rules(), project.config.match):
        notes.append(
            "it was recorded with [match] rules, and a replay uses those in your replay.toml"
        )
    return Imported(trace, "bundle", notes)


def _import(
    file: io.BufferedReader, project: Project, store: Store, trace_id: str | None, only: str
) -> Imported:
    if file.seekable() and unpacking.recognises(file.peek(4)) and not only:
        return _from_bundle(file, project, store, trace_id)
    data = formats.unzipped(limits.read_whole(file))
    if unpacking.recognises(data):
        if only:
            raise formats.no_spans()
        return _from_bundle(io.BytesIO(data), project, store, trace_id)
    reading = formats.read(data, only)
    return Imported(_save(project, store, reading, trace_id), reading.source, reading.notes)


def import_file(
    path: Path, project: Project, store: Store, trace_id: str | None = None, only: str = ""
) -> Imported:
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Name one readable file.") from None
    try:
        with file:
            return _import(file, project, store, trace_id, only)
    except limits.Unreadable as error:
        raise InputError(f"{path} {error}") from None
    except UnicodeEncodeError as error:
        if sys.getfilesystemencoding() == "utf-8":
            raise
        raise InputError(
            f"{path} holds text that this locale ({error.encoding}) cannot. Set PYTHONUTF8=1."
        ) from None
