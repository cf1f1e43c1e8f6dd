"""What matching needs to know about a trace."""

import os
from collections.abc import Callable, Iterable, Iterator

from replay_mocks.matching.provenance import CommandFacts, RunFacts
from replay_runner.compare.own_state import own_paths, program_of
from replay_runner.compare.replies import given_by_callers
from replay_runner.trace.events import Command, Connection, Http
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import Content


def _is_a_bundle(data: bytes) -> bool:
    """A test's fixture holds every id of its run, and is no input of the agent's."""
    return data.startswith(b"PK\x03\x04") and data[30:57] == b'bundle.json{"replay_bundle"'


def facts_of(trace: Trace, files: Callable[[], Iterable[Content]] | None = None) -> RunFacts:
    """`files` stands in for the trace's own snapshot."""
    run = trace.run

    def inputs() -> Iterator[bytes]:
        yield from map(os.fsencode, (*run.command, *run.environment.values()))
        yield trace.stream_bytes("stdin")
        yield from given_by_callers(trace)
        yield from (os.fsencode(fact.value) for fact in trace.facts("given"))
        for item, data in (files or trace.files)():
            yield os.fsencode(item.path)
            if not _is_a_bundle(data):
                yield data

    reads_a_database = any(
        c.outcome == "opaque" for c in trace.of_type(Connection)
    ) and trace.facts("container")
    return RunFacts(
        run.clock_start,
        run.utc_offset,
        inputs,
        "a tool container" if reads_a_database else "",
        processes=dict(fact.value.partition(" ")[::2] for fact in trace.facts("process")),
        commands=[
            CommandFacts(c.arguments, c.at, c.ended_at, c.output.read, c.parallel, c.line_writers)
            for c in trace.of_type(Command)
        ],
        own_paths=own_paths(run),
        program=program_of(run),
        exchanges=[(exchange.at, exchange.finished_at) for exchange in trace.of_type(Http)],
    )
