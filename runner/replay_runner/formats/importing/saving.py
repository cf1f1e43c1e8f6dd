"""Redacts what was read from a file, and stores it as a trace."""

import os
import time

from replay_mocks.exchange import Body
from replay_runner.base.config import Project
from replay_runner.engine import redactors
from replay_runner.engine.log import RunLog
from replay_runner.engine.tracing import runner_version
from replay_runner.formats.importing.normalize import Reading
from replay_runner.trace import arrival
from replay_runner.trace.events import Http
from replay_runner.trace.outside import outside_run
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.exchanges import redact_request, redact_response
from replay_runner.trace.redaction.patterned import patterned_data
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.store import Store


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


def save(project: Project, store: Store, reading: Reading, trace_id: str | None) -> Trace:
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
