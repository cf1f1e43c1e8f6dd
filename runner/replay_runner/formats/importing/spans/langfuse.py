"""Langfuse's traces and observations: downloaded from a trace's page, or taken from its API."""

from collections.abc import Iterator, Sequence
from typing import Any

from replay_runner.base.loose_json import integer, mapping, string
from replay_runner.formats.importing.documents import IsoTime, Shape, shaped
from replay_runner.formats.importing.limits import Unreadable
from replay_runner.formats.importing.spans.span import Span, unwrapped


class _Observation(Shape):
    id: str
    type: str
    start_time: IsoTime
    end_time: IsoTime = 0
    trace_id: str = ""
    parent_observation_id: str = ""
    name: str = ""
    level: str = ""
    status_message: str = ""
    model: str = ""
    provided_model_name: str = ""
    input: Any = None
    output: Any = None
    metadata: Any = None
    model_parameters: Any = None
    usage_details: Any = None
    usage: Any = None
    # From version 4, each observation has the fields of its trace.
    trace_name: str = ""
    session_id: str = ""
    release: str = ""
    environment: str = ""


class _Trace(Shape):
    observations: list[Any] = []
    name: str = ""
    session_id: str = ""
    release: str = ""
    environment: str = ""


def _is_observation(document: Any) -> bool:
    fields = mapping(document)
    return "type" in fields and ("traceId" in fields or "trace_id" in fields)


def _page(document: Any) -> list[Any]:
    data = mapping(document).get("data")
    return data if isinstance(data, list) else [document]


def recognises(document: Any) -> bool:
    is_empty_page = _page(document) == [] and "meta" in document
    return is_empty_page or any(
        _is_observation(item)
        or "observations" in item
        or "observations" in mapping(item.get("trace"))
        for item in map(mapping, _page(document)[:1])
    )


def _span(observation: _Observation, trace: _Trace) -> Span:
    """Returns an observation as a span, under the names that Langfuse's SDK uses in OpenTelemetry."""
    metadata = mapping(unwrapped(observation.metadata))
    usage = mapping(unwrapped(observation.usage_details) or observation.usage)
    own = {
        "langfuse.observation.type": observation.type,
        "langfuse.observation.input": observation.input,
        "langfuse.observation.output": observation.output,
        "langfuse.observation.model.name": observation.model or observation.provided_model_name,
        "langfuse.observation.model.parameters": observation.model_parameters,
        "langfuse.observation.usage_details": usage,
        "langfuse.observation.metadata.ls_model_name": metadata.get("ls_model_name"),
    }
    resource = {
        "service.name": trace.name or observation.trace_name,
        "service.version": trace.release or observation.release,
        "session.id": trace.session_id or observation.session_id,
        "deployment.environment.name": trace.environment or observation.environment,
    }
    has_failed = observation.level == "ERROR"
    return Span(
        observation.trace_id, observation.id, observation.parent_observation_id, observation.name,
        observation.start_time, observation.end_time,
        mapping(unwrapped(metadata.get("attributes"))) | own, resource,
        error=(observation.status_message or "the span failed") if has_failed else "",
    )  # fmt: skip


def spans(documents: Sequence[Any]) -> Iterator[Span]:
    for item in (mapping(item) for document in documents for item in _page(document)):
        fields = {"observations": [item]} if _is_observation(item) else item
        trace = shaped(_Trace, mapping(item.get("trace")) | fields)
        for number, observation in enumerate(trace.observations):
            if isinstance(observation, str):
                raise Unreadable(
                    "is a list of Langfuse traces, which holds only the ids of their observations. "
                    "Download one trace from its page, or export the observations."
                )
            yield _span(shaped(_Observation, observation, "observations", number), trace)


def missing(documents: Sequence[Any]) -> str:
    """Says what shows that the documents are only some pages of the API's reply, or returns ""."""
    pages = [document for document in documents if isinstance(mapping(document).get("data"), list)]
    about = [mapping(page.get("meta")) for page in pages]
    held = len({string(mapping(item).get("id")) for page in pages for item in page["data"]})
    total = max((integer(meta.get("totalItems")) or 0 for meta in about), default=0)
    if held < total:
        return f"it holds {held} of the reply's {total} items. Save all its pages in one file"
    if about and all(meta.get("cursor") for meta in about):
        return "it has the cursor of a further page. Save all the reply's pages in one file"
    return ""
