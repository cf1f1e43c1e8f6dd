"""What matching needs to know about a trace."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce

from replay_mocks.matching.observations import Observations
from replay_mocks.matching.provenance import CommandFacts, RunFacts, request_text
from replay_runner.trace.events import Command, Connection, Http, Run
from replay_runner.trace.reader import Trace
from replay_runner.trace.snapshot import Content, is_bundle
from replay_runner.verdict.own_state import own_paths, program_of
from replay_runner.verdict.replies import given_by_callers

_RANDOM_UUID = re.compile("[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")


def may_bind_secrets(run: Run) -> bool:
    """Whether secrets may bind. Not with user patterns, which may hide data that must not change."""
    return not run.redaction.get("patterns")


def observations_of(trace: Trace) -> Observations:
    """Returns a run's own log. A warm replay also has the draws that its libraries made ahead."""
    logs = [Observations.unpacked(fact.value) for fact in trace.facts("observations")]
    own = reduce(Observations.with_draws_of, logs) if logs else Observations()
    # Only pinned draws are logged, and a replay without the seed pins none.
    return own if trace.run.seed.size else replace(own, draws=None)


def _sent_by_a_browser(trace: Trace) -> Iterator[str]:
    for exchange in trace.of_type(Http):
        if exchange.origin.is_a_browser:
            yield from _RANDOM_UUID.findall(request_text(exchange).decode("latin-1"))


def facts_of(trace: Trace, files: Callable[[], Iterable[Content]] | None = None) -> RunFacts:
    """Returns a trace's facts for matching. `files` stands in for the trace's own snapshot."""
    run = trace.run

    def inputs() -> Iterator[bytes]:
        yield from map(os.fsencode, (*run.command, *run.environment.values()))
        yield trace.stream_bytes("stdin")
        yield from given_by_callers(trace)
        yield from (os.fsencode(fact.value) for fact in trace.facts("given"))
        for item, data in (files or trace.files)():
            yield os.fsencode(item.path)
            if not is_bundle(data):  # it holds every id of its run, and format 1 held it whole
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
        has_other_salt=may_bind_secrets(run)
        and any(fact.value.startswith("salt ") for fact in trace.facts("no key")),
        own_paths=own_paths(run),
        program=program_of(run),
        duration=trace.exit.at if trace.exit else 0,
        observations=observations_of(trace),
        own_ports={fact.value for fact in trace.facts("own port")},
        browsers_uuids=set(_sent_by_a_browser(trace)),
        exchanges=[(exchange.at, exchange.finished_at) for exchange in trace.of_type(Http)],
    )
