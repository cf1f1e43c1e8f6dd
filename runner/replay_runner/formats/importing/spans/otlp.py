"""OTLP in JSON: as the collector's file exporter, protobuf's encoder and Tempo write it."""

import base64
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, Field

from replay_runner.base.loose_json import Object, mapping, objects, string
from replay_runner.formats.importing.documents import Shape, plausible_time, shaped
from replay_runner.formats.importing.spans.span import Span

_GROUPS = ("resourceSpans", "resource_spans", "batches")
_LOG_GROUPS = ("resourceLogs", "resource_logs")
_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "scopeLogs", "scope_logs")

type _Time = Annotated[float, AfterValidator(lambda nanos: plausible_time(nanos / 1e9))]


class _Attribute(Shape):
    key: str
    value: Any = None


class _Attributed(Shape):
    attributes: list[_Attribute] = []

    def values(self) -> Object:
        return {attribute.key: _value(attribute.value) for attribute in self.attributes}


class _Event(_Attributed):
    name: str = Field("", validation_alias=AliasChoices("name", "eventName", "event_name"))
    span_id: str = ""
    body: Any = None


class _Status(Shape):
    code: str = ""
    message: str = ""


class _Span(_Attributed):
    trace_id: str
    span_id: str
    parent_span_id: str = ""
    name: str = ""
    start_time_unix_nano: _Time
    end_time_unix_nano: _Time = 0
    events: list[_Event] = []
    status: _Status = Field(default_factory=_Status)
    dropped_attributes_count: int = 0


class _Scope(Shape):
    spans: list[_Span] = []
    log_records: list[_Event] = []


class _Group(Shape):
    resource: _Attributed = Field(default_factory=_Attributed)
    scopes: list[_Scope] = Field([], validation_alias=AliasChoices(*_SCOPES))


class _Export(Shape):
    groups: list[_Group] = Field([], validation_alias=AliasChoices(*_GROUPS))
    log_groups: list[_Group] = Field([], validation_alias=AliasChoices(*_LOG_GROUPS))


def _export(document: Any) -> Object:
    """Returns a document's OTLP export, which Tempo and Jaeger wrap in their APIs' answers."""
    wrappers = (mapping(mapping(document).get(key)) for key in ("trace", "result"))
    places = (mapping(document), *wrappers)
    known = {*_GROUPS, *_LOG_GROUPS, "resourceMetrics"}
    return next((place for place in places if place.keys() & known), {})


def recognises(document: Any) -> bool:
    return bool(_export(document))


def _value(wrapped: Any) -> Any:
    if not isinstance(wrapped, dict):
        return wrapped
    kind, value = next(((k, v) for k, v in wrapped.items() if v is not None), ("", None))
    if kind.startswith("array"):
        return [_value(item) for item in objects(mapping(value).get("values"))]
    if kind.startswith("kvlist"):
        pairs = objects(mapping(value).get("values"))
        return {string(pair.get("key")): _value(pair.get("value")) for pair in pairs}
    if kind.startswith("int") and re.fullmatch(r"-?[0-9]{1,20}", string(value)):
        return int(string(value))
    return value


def _hex(identifier: str) -> str:
    """Returns an id in hex, as OTLP asks. Protobuf's own encoder writes base64."""
    if identifier.endswith("="):
        with contextlib.suppress(ValueError):
            return base64.b64decode(identifier, validate=True).hex()
    return identifier.lower()


def _event(event: _Event) -> tuple[str, Object]:
    fields = event.values()
    return event.name or string(fields.get("event.name")), fields | mapping(_value(event.body))


def _error(span: _Span, attributes: Object) -> str:
    if span.status.code not in ("2", "STATUS_CODE_ERROR"):
        return ""
    raised = (event.values().get("exception.message") for event in span.events)
    told = [span.status.message, *raised, attributes.get("error.type"), "the span failed"]
    return next(filter(None, map(string, told)))


def spans(documents: Sequence[Any]) -> Iterator[Span]:
    exports = [shaped(_Export, _export(document)) for document in documents]
    logs = defaultdict(list)
    for scope in (s for export in exports for group in export.log_groups for s in group.scopes):
        for record in scope.log_records:
            logs[_hex(record.span_id)].append(_event(record))
    for group in (group for export in exports for group in export.groups):
        resource = group.resource.values()
        for span in (span for scope in group.scopes for span in scope.spans):
            attributes, span_id = span.values(), _hex(span.span_id)
            events = [*map(_event, span.events), *logs.get(span_id, ())]
            for name, fields in events:
                if name == "gen_ai.client.inference.operation.details":
                    attributes = fields | attributes
            yield Span(
                _hex(span.trace_id), span_id, _hex(span.parent_span_id), span.name,
                span.start_time_unix_nano, span.end_time_unix_nano, attributes, resource, events,
                _error(span, attributes), span.dropped_attributes_count > 0,
            )  # fmt: skip


def missing(_documents: Sequence[Any]) -> str:
    """OTLP has no pages, so nothing in it shows that a part is missing."""
    return ""
