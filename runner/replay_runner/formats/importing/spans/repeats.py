"""Keeps one span of each call, which a framework and the SDK beneath it may both report."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from replay_runner.base.loose_json import Object
from replay_runner.calls.providers.shape import ModelCall
from replay_runner.calls.tool_runs import NEAREST_SOURCE_FIRST
from replay_runner.formats.importing import limits
from replay_runner.formats.importing.spans.span import Span
from replay_runner.trace.events import Http

type _Spans = Mapping[tuple[str, str], Span]


@dataclass(eq=False)
class Report:
    """A model call, as one span reports it."""

    span: Span
    exchange: Http
    said: ModelCall | None
    last_turn: Object | None
    is_whole: bool
    has_every_parameter: bool
    obscure: str
    """What in it is not understood."""


def _above(span: Span, spans: _Spans) -> Iterator[Span]:
    outer = span
    for _ in range(limits.MOST_DEPTH):  # parents may form a circle
        parent = spans.get((outer.trace_id, outer.parent))
        if parent is None or parent is span or parent.kind == "tool":
            return
        yield (outer := parent)


def _innermost(reports: list[Report], spans: _Spans) -> list[Report]:
    """An outer span stands in for an inner one that lacks content, but never for several."""
    around_whole = {outer for r in reports if r.is_whole for outer in _above(r.span, spans)}
    around_any = {outer for report in reports for outer in _above(report.span, spans)}
    inner = [report.span for report in reports if report.span not in around_any]
    beneath = Counter(outer for span in inner for outer in _above(span, spans))
    kept = {r.span for r in reports if r.is_whole and beneath[r.span] <= 1} - around_whole
    return [
        report
        for report in reports
        if report.span in kept
        or not (report.span in around_any or kept.intersection(_above(report.span, spans)))
    ]


def _is_around(outer: Report, inner: Report) -> bool:
    """Calls that only happen to run at once come from the same code, or go to different models."""
    assert outer.said and inner.said
    shorter, longer = sorted((outer.said.model, inner.said.model), key=len)
    lasts_longer = outer.span.start <= inner.span.start and inner.span.end <= outer.span.end
    return lasts_longer and outer.span.name != inner.span.name and shorter in longer


def _without_twins(reports: list[Report]) -> list[Report]:
    """Drops a span that lasts around another with the same question and answer, and is not its parent."""
    latest: dict[str, Report] = {}
    dropped = set()
    for report in reports:
        if not (report.is_whole and report.said and report.last_turn):
            continue
        calls = [(call.name, call.arguments) for call in report.said.tool_calls]
        key = json.dumps([report.last_turn["content"], report.said.text, calls], sort_keys=True)
        earlier = latest.get(key)
        if earlier and _is_around(earlier, report):
            dropped.add(earlier)
        elif earlier and _is_around(report, earlier):  # they began in the same millisecond
            dropped.add(report)
            continue
        latest[key] = report
    return [report for report in reports if report not in dropped]


def one_of_each(reports: list[Report], spans: _Spans) -> list[Report]:
    """`reports` are in the order in which they began."""
    return _without_twins(_innermost(reports, spans))


class ToolUse(NamedTuple):
    span: Span
    name: str
    arguments: Any


def one_of_each_use(uses: list[ToolUse]) -> list[ToolUse]:
    """Drops a span whose child reports the same call. Of our own export, it keeps a tool's nearest source."""
    by_id = {(use.span.trace_id, use.span.id): use for use in uses}
    outer = {
        parent.span
        for use in uses
        if (parent := by_id.get((use.span.trace_id, use.span.parent)))
        and parent is not use
        and (parent.name, parent.arguments) == (use.name, use.arguments)
    }

    def distance(use: ToolUse) -> int:
        source = use.span.first("replay.source")
        return NEAREST_SOURCE_FIRST.index(source) if source in NEAREST_SOURCE_FIRST else 0

    nearest = {use.name: distance(use) for use in sorted(uses, key=distance, reverse=True)}
    return [use for use in uses if use.span not in outer and distance(use) == nearest[use.name]]
