"""Cuts a trace down to what a replay on the working tree needs, for keeping in a repository."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from replay_mocks.matching import provenance, value_index
from replay_mocks.matching.made_up import values_that_may_bind
from replay_runner.trace.events import Command, Fact, FileChange, Http, Run
from replay_runner.trace.git import RefChange
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction.dotenv import is_dotenv
from replay_runner.trace.snapshot import Content


class WithoutCode(NamedTuple):
    """What a trace holds beside its steps."""

    run: Run
    files: list[Content]
    facts: list[Fact]


def _said(trace: Trace) -> Iterator[bytes]:
    yield trace.stream_bytes("stdout")
    for exchange in trace.of_type(Http):
        yield provenance.request_text(exchange)
        yield from (message.body.read() for message in exchange.messages)
        if exchange.inbound and exchange.response:
            yield exchange.response.body.read()
    for change in trace.of_type(FileChange):
        yield from (change.path.encode(errors="replace"), change.body.read())
    for command in trace.of_type(Command):
        yield from (argument.encode(errors="replace") for argument in command.arguments)
    for moved in trace.of_type(RefChange):
        texts = moved.ref, *(commit.message for commit in moved.commits)
        yield from (text.encode(errors="replace") for text in texts)


def _taken_from(files: Sequence[Content], trace: Trace) -> list[str]:
    """Returns the ids that came from these files, which must not pass for made up once those are gone."""
    pieces = {piece for data in _said(trace) for piece in re.split(rb'[\n"]', data)}
    texts = (piece.decode(errors="replace") for piece in pieces)
    values = {pair for text in texts for pair in values_that_may_bind(text, trace.run.rules)}
    given = b"\0".join(
        part for item, data in files for part in (item.path.encode(errors="replace"), data)
    ).lower()
    return sorted(v for kind, v in values if value_index.finder(v, is_time=kind == "time")(given))


def without_code(trace: Trace) -> WithoutCode:
    """Keeps the files outside the project, those that the run changed, and its `.env` files."""
    run, files = trace.run, list(trace.files())
    changed = {change.path for change in trace.of_type(FileChange)}
    kept = [
        (item, data)
        for item, data in files
        if item.is_outside or item.path in changed or (item.type == "file" and is_dotenv(item.path))
    ]
    lacks = run.lacks if run.source else tuple(dict.fromkeys((*run.lacks, "code")))
    known = {fact.value for fact in trace.facts("given")}
    given = (Fact(name="given", value=v) for v in _taken_from(files, trace) if v not in known)
    return WithoutCode(run.model_copy(update={"lacks": lacks}), kept, [*trace.facts(), *given])
