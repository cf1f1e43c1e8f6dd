"""LangSmith's runs: from its API, its SDK or its command line, or the batches that the SDK uploads."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, Field

from replay_runner.base.loose_json import Object, mapping, objects, string, without
from replay_runner.formats.importing.documents import IsoTime, Shape, plausible_time, shaped
from replay_runner.formats.importing.spans.span import Span, unwrapped

_LISTS = ("runs", "post", "patch")
_SIGNS = {"run_type", "dotted_order"}
"""The update of a run has only the second."""
_KINDS = ("llm", "tool", "retriever", "embedding")

type _Milliseconds = Annotated[float, AfterValidator(lambda count: plausible_time(count / 1000))]


class _Run(Shape):
    id: str = Field(validation_alias=AliasChoices("id", "run_id"))
    run_type: Annotated[str, AfterValidator(lambda name: name.strip().lower())]
    start_time: IsoTime | _Milliseconds
    end_time: IsoTime | _Milliseconds = 0
    trace_id: str = ""
    parent_run_id: str = ""
    name: str = ""
    error: str = ""
    inputs: Any = None
    outputs: Any = None
    extra: Any = None


def _listed(document: Any) -> list[Object]:
    fields = mapping(document)
    if fields.keys() & _SIGNS:
        return [fields]
    return [run for name in _LISTS for run in objects(fields.get(name))]


def recognises(document: Any) -> bool:
    runs = _listed(document)
    is_empty_page = mapping(document).keys() >= {"runs", "cursors"}
    return is_empty_page or any(run.keys() & _SIGNS for run in runs)


def _with_children(runs: list[Object]) -> Iterator[Object]:
    for run in runs:
        yield run
        own = {"parent_run_id": run.get("id"), "trace_id": run.get("trace_id")}
        yield from _with_children([own | child for child in objects(run.get("child_runs"))])


def _merged(documents: Sequence[Any]) -> list[Object]:
    """Returns each run once. The SDK sends a run when it starts, and the rest of it when it ends."""
    runs: dict[str, Object] = {}
    for run in _with_children([run for document in documents for run in _listed(document)]):
        own_id = string(run.get("dotted_order")).rpartition("Z")[2]
        key = string(run.get("id") or run.get("run_id")) or own_id or f"unnamed {len(runs)}"
        known = runs.setdefault(key, {})
        known.update((name, value) for name, value in run.items() if value or name not in known)
    return list(runs.values())


def _unboxed(value: Any, *names: str) -> Any:
    """The SDK puts a value that is no object into one, under such a name."""
    fields = without(mapping(value), "usage_metadata")
    return next((fields[name] for name in names if fields.keys() == {name}), value)


def _span(run: _Run) -> Span:
    extra = mapping(unwrapped(run.extra))
    metadata, settings = mapping(extra.get("metadata")), mapping(extra.get("invocation_params"))
    given = _unboxed(unwrapped(run.inputs), "input")
    made = _unboxed(unwrapped(run.outputs), "output", "outputs")
    if run.run_type == "tool" and mapping(made).get("type") == "tool":
        made = made.get("content")
    if settings.get("tools") and "messages" in mapping(given):
        given = {"tools": settings["tools"]} | given
    attributes = {
        "langfuse.observation.type": run.run_type if run.run_type in _KINDS else "span",
        "langfuse.observation.input": given,
        "langfuse.observation.output": made,
        "langfuse.observation.model.parameters": settings,
        "langfuse.observation.metadata.ls_model_name": metadata.get("ls_model_name"),
        "langfuse.observation.usage_details": _usage(mapping(run.outputs), metadata),
    }
    resource = {
        "service.name": "" if run.parent_run_id else run.name,
        "service.version": metadata.get("revision_id"),
        "session.id": metadata.get("thread_id") or metadata.get("session_id"),
    }
    return Span(
        run.trace_id, run.id, run.parent_run_id, run.name, run.start_time, run.end_time,
        attributes, resource, error=run.error,
    )  # fmt: skip


def _usage(outputs: Object, metadata: Object) -> Object:
    counts = mapping(outputs.get("usage_metadata") or metadata.get("usage_metadata"))
    older = mapping(mapping(outputs.get("llm_output")).get("token_usage"))
    return {
        "input": counts.get("input_tokens", older.get("prompt_tokens")),
        "output": counts.get("output_tokens", older.get("completion_tokens")),
    }


def spans(documents: Sequence[Any]) -> Iterator[Span]:
    for number, run in enumerate(_merged(documents)):
        yield _span(shaped(_Run, run, "runs", number))


def missing(documents: Sequence[Any]) -> str:
    """Says what shows that the documents hold only some of the runs, or returns ""."""
    cursors = [mapping(page["cursors"]) for page in map(mapping, documents) if "cursors" in page]
    if cursors and all(cursor.get("next") for cursor in cursors):
        return "it has the cursor of a further page. Save all the reply's pages in one file"
    runs = _merged(documents)
    held = {string(run.get("id") or run.get("run_id")) for run in runs}
    named = (run["child_run_ids"] for run in runs if isinstance(run.get("child_run_ids"), list))
    if absent := {string(child) for children in named for child in children} - held:
        return f"it names child runs that it does not hold ({len(absent)}). Export all of the trace"
    return ""
