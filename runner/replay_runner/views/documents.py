"""A trace as the JSON that `replay show` prints. It never holds the entropy seed."""

import base64
import hashlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime

from replay_mocks.exchange import Body, Exchange
from replay_mocks.matching.fields import text_or_bytes
from replay_runner.calls.providers import audit
from replay_runner.calls.providers.embeddings import embeddings_in
from replay_runner.calls.providers.shape import ModelCall
from replay_runner.calls.tool_runs import model_calls
from replay_runner.trace.events import Command, Event, FileChange, Http, Stream
from replay_runner.trace.git import RefChange
from replay_runner.trace.reader import Trace
from replay_runner.views import Document, tools
from replay_runner.views.causes import Causes
from replay_runner.views.conversation import Conversations
from replay_runner.views.diffs import Diffs, commit_document, path_document
from replay_runner.views.file_edits import FileEdits
from replay_runner.views.flags import Watcher

# What only the user can tell us, through replay.toml or --meta.
_SUPPLIED = (
    "session_id", "user_request_id", "environment", "release_version", "agent_name",
    "prompt_version", "retrieved_context_ids", "feature_flags", "tool_manifest_version",
    "approval_required", "approval_decision", "approval_actor", "security_policy_event",
    "retention_policy", "linked_test_case", "linked_requirement", "linked_incident",
)  # fmt: skip
_RETRIED_STATUSES = (408, 409, 429)
_MOST_DIFFS = 500
_DIFF_LINES = 40
_OF_A_REPOSITORY = {"git_folder", "work_tree", "refs", "modified", "left_out"}


def utc(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def _content(body: Body) -> Document:
    content = text_or_bytes(body.read())
    if isinstance(content, str):
        return {"text": content}
    return {"base64": base64.b64encode(content).decode()}


def attempts(exchanges: list[Http]) -> dict[int, tuple[int, int]]:
    """Maps each step of a retried call to the call's first step and the attempt's number."""
    found: dict[int, tuple[int, int]] = {}
    failed: dict[object, Http] = {}
    for exchange in exchanges:
        request, response = exchange.request, exchange.response
        key = request.method, request.url, request.body.digest
        earlier = failed.pop(key, None)
        if earlier and earlier.finished_at <= exchange.at + 1:
            first, number = found.setdefault(earlier.step, (earlier.step, 1))
            found[exchange.step] = first, number + 1
        if response is None or response.status >= 500 or response.status in _RETRIED_STATUSES:
            failed[key] = exchange
    return found


def _exchange(event: Http, call: ModelCall | None, *, whole: bool) -> Document:
    request, response = event.request, event.response
    document: Document = {
        "method": request.method,
        "url": request.url,
        "status": response.status if response else None,
        "ending": event.ending,
        "duration": round(event.ended_at - event.at, 6),
        "process": event.origin.process,
        "program": event.origin.program,
        "where": event.where,
    }
    notes = "error", "answered_from", "answered_by", "borrowed", "inbound"
    document |= {name: value for name in notes if (value := getattr(event, name))}
    left_out = None if whole else {"messages", "tools"}
    if call:
        document["kind"] = "llm"
        document["llm"] = call.model_dump(exclude=left_out)
    elif event.messages and (in_session := model_calls([event])):
        document["llm_calls"] = [each.model_dump(exclude=left_out) for _, each in in_session]
    elif embedded := embeddings_in(event):
        document["embeddings"] = embedded.model_dump()
    if whole:
        document["request"] = {"headers": request.headers, **_content(request.body)}
        document["response"] = response and {
            "headers": response.headers,
            "trailers": response.trailers,
            **_content(response.body),
        }
        document["messages"] = [
            {"sender": m.sender, "type": m.type, "at": m.at, **_content(m.body)}
            for m in event.messages
        ]
    return document


def _ref_change(event: RefChange) -> Document:
    return event.model_dump(exclude={"body", "commits", "paths"}) | {
        "summary": event.summary,
        "commits": list(map(commit_document, event.commits)),
        "paths": list(map(path_document, event.paths)),
    }


def event_document(event: Event, call: ModelCall | None, *, whole: bool) -> Document:
    head = {"step": event.step, "kind": event.kind, "at": event.at}
    if isinstance(event, Http):
        return head | _exchange(event, call, whole=whole)
    if isinstance(event, Command):
        output = {"output": _content(event.output)} if whole else {}
        return (
            head
            | event.model_dump(exclude={"output", "line_writers"})
            | {"size": event.output.size}
            | output
        )
    if isinstance(event, RefChange):
        return (
            head | _ref_change(event) | (_content(event.body) if whole and event.body.size else {})
        )
    fields = head | event.model_dump(exclude={"body", "written_at", "writer", "growth"})
    if isinstance(event, Stream) or (isinstance(event, FileChange) and whole):
        return fields | _content(event.body)
    return fields | ({"size": event.body.size} if isinstance(event, FileChange) else {})


def _audit(trace: Trace, calls: Sequence[tuple[Exchange, ModelCall]]) -> Document:
    run, first = trace.run, calls[0][1] if calls else None
    errors = trace.stream_bytes("stderr").decode(errors="replace").strip().splitlines()
    fields: Document = {name: run.meta.get(name) for name in _SUPPLIED}
    if first and first.tools and not fields["tool_manifest_version"]:
        manifest = json.dumps([tool.model_dump() for tool in first.tools], sort_keys=True)
        fields["tool_manifest_version"] = hashlib.sha256(manifest.encode()).hexdigest()[:16]
    return {
        "run_id": trace.id,
        "timestamp_utc": utc(run.created),
        **fields | tools.audit_fields(trace),
        **(audit.prompt_fields(first) if first else {}),
        "tool_calls": audit.tool_fields(calls),
        "final_agent_output": trace.stream_bytes("stdout").decode(errors="replace"),
        "user_visible_error": errors[-1] if errors and trace.exit and trace.exit.status else None,
        "redaction_policy": {"built_in": True, **run.redaction},
    }


def run_document(trace: Trace) -> Document:
    hidden = {"kind", "seed", "secret_salt", "snapshot", "created", "clock_start"}
    run = trace.run
    return run.model_dump(exclude=hidden | {"seen", "readings", "repositories"}) | {
        "created": utc(run.created),
        "repositories": [each.model_dump(include=_OF_A_REPOSITORY) for each in run.repositories],
    }


def _add_causes(
    trace: Trace, documents: list[Document], calls: Sequence[tuple[Exchange, ModelCall]]
) -> None:
    events = {e.step: e for e in trace.events if isinstance(e, Command | FileChange | RefChange)}
    if effects := [document for document in documents if document["step"] in events]:
        causes = Causes(trace, calls)
        for document in effects:
            document |= causes.of(events[document["step"]])


def _add_diffs(trace: Trace, documents: list[Document], *, whole: bool) -> None:
    """Adds diffs. A list of steps has only the start of each, and none for programs' own files."""
    shown = {d["step"]: d for d in documents if whole or not d.get("housekeeping")}
    diffs = Diffs(trace)
    changes = [change for change in trace.of_type(FileChange) if change.step in shown]
    for step, diff in diffs.of_files(changes[:_MOST_DIFFS]).items():
        start = diff and "".join(f"{line}\n" for line in diff.split("\n")[:-1][:_DIFF_LINES])
        shown[step]["diff"] = diff if whole else start
    for moved in trace.of_type(RefChange) if whole else ():
        if moved.step in shown:
            shown[moved.step]["commits"] = diffs.of_commits(moved)


def _started_by(trace: Trace, step: int) -> list[Document]:
    below, found = {step}, []
    for command in trace.of_type(Command):
        if command.parent_step in below:
            below.add(command.step)
            found.append(event_document(command, None, whole=False))
    return found


def trace_document(trace: Trace, step: int | None = None) -> Document:
    """Returns a trace's document. With a step, it has that event alone, with its bodies."""
    exchanges = trace.of_type(Http)
    events, calls, retries = [], [], attempts(exchanges)
    annotations, conversations = tools.Annotations(trace), Conversations(exchanges)
    edits = FileEdits(trace.of_type(Command), trace.of_type(FileChange))
    watcher = Watcher(conversations, trace.run, edits)
    flags: list[Document] = []
    for event in trace.events:
        if step is not None and event.step > step:
            break
        added = annotations.of(event) if isinstance(event, Http) else {}
        raised = watcher.flags_at(event, added) if isinstance(event, Http) else []
        if turn := conversations.turn(event.step):
            calls.append((turn.exchange, turn.call))
        elif isinstance(event, Http) and event.messages:
            calls += model_calls([event])
        if step in (None, event.step):
            call = turn.call if turn else None
            events.append(event_document(event, call, whole=step is not None) | added)
            flags += map(vars, raised)
            if event.step in retries:
                events[-1] |= dict(zip(("call", "attempt"), retries[event.step], strict=True))
            if isinstance(event, Command) and step is not None:
                events[-1]["started"] = _started_by(trace, step)
    if trace.run.watched:
        _add_causes(trace, events, calls)
    if trace.run.watched or step is not None:
        _add_diffs(trace, events, whole=step is not None)
    document = {"id": trace.id, "complete": trace.complete, "run": run_document(trace)}
    document |= {"events": events, "flags": flags}
    document["failures"] = [fact.value for fact in trace.facts("failure")]
    document["gaps"] = [fact.value for fact in trace.facts("gap")]
    document["erasures"] = [
        {"reason": e.reason, "created": utc(e.created), "blobs": len(e.blobs)}
        for e in trace.erasures
    ]
    return document if step is not None else document | {"audit": _audit(trace, calls)}
