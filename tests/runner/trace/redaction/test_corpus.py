"""Real traffic loses its credentials and nothing else."""

import re

import pytest

from replay_mocks.matching.differences import leaves
from replay_mocks.matching.fields import body_fields, header_fields, path_text
from replay_runner.base.config import RedactSettings
from replay_runner.trace.events import Http
from replay_runner.trace.redaction.entries import redact_entry
from replay_runner.trace.redaction.exchanges import redact_request, redact_response
from replay_runner.trace.redaction.redactor import Redactor
from tests.support import corpus

CREDENTIAL = re.compile(
    r"(?i)(authorization|cookie|api[-_]?key|security-token|secret|password)(\[\d+\])?\"?\]?$"
)
DOCUMENTS = sorted(
    path
    for name in ("atif", "langfuse", "langsmith", "mcp-schema", "misread", "otlp")
    for path in (corpus.FOLDER.parent / name).glob("*.json")
)


def lost(before, after):
    return [
        (path_text(leaf.path), leaf.recorded, leaf.replayed)
        for leaf in leaves(before, after)
        if not CREDENTIAL.search(path_text(leaf.path))
    ]


def fields(message):
    url = getattr(message, "url", "")
    return {
        "url": url,
        "headers": header_fields(message.headers),
        "body": body_fields(message.body.read()),
    }


@corpus.required
@pytest.mark.parametrize("name", corpus.CASSETTES)
def test_a_cassette_keeps_every_ordinary_field(name):
    redactor = Redactor(b"salt", RedactSettings())
    for exchange in corpus.exchanges(name):
        request, response = exchange.request, exchange.response
        asked = redact_request(redactor, request)
        answered = redact_response(redactor, response, response.pieces())
        stored = redact_entry(redactor, Http(step=1, at=0, request=asked, response=answered))
        assert not lost(fields(request), fields(stored.request))
        assert not lost(fields(response), fields(stored.response))
        for data in (message.body.read() for message in exchange.messages):
            assert not lost(body_fields(data), body_fields(redactor.data(data)))


@corpus.required
@pytest.mark.parametrize("path", DOCUMENTS, ids=lambda path: path.name)
def test_an_exported_run_keeps_every_ordinary_field(path):
    data = path.read_bytes()
    assert not lost(body_fields(data), body_fields(Redactor(b"salt", RedactSettings()).data(data)))
