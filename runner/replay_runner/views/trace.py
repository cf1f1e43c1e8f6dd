"""A trace's document, for a terminal."""

import contextlib
import json
import shlex
from collections.abc import Iterable, Iterator
from textwrap import indent

from click import style

from replay_runner.base.loose_json import mapping
from replay_runner.trace.outside import LACKS
from replay_runner.verdict.words import as_text
from replay_runner.views import Document, steps, tools
from replay_runner.views.text import count, one_line, safe, table

_MARKS = {
    "borrowed": "answer recorded for a different request",
    "inbound": "sent to the agent",
    "rolled_back": "rolled back",
}
_ROLES = {
    "recording": "recording",
    "accepted": "accepted in place of",
    "minimized": "minimized from",
}


def _call(tool_call: Document) -> str:
    return f"{tool_call['name']}({as_text(tool_call['arguments'])})"


def _model_call(llm: Document, status: int | None = None) -> str:
    said = " ".join(filter(None, [llm["text"], *map(_call, llm["tool_calls"])]))
    return f"{llm['model']} → {llm['error'] or said or status or 'no answer'}"


def _exchange(event: Document) -> str:
    marks = [] if event["ending"] == "complete" else [event["ending"]]
    if "call" in event:
        marks.append(f"attempt {event['attempt']} of the call at step {event['call']}")
    marks += [mark for field, mark in _MARKS.items() if field in event]
    text = f"{event['method']} {event['url']} → {event['status'] or 'no answer'}"
    if "subject" in event:
        sent = event[event["kind"]]
        values = list(mapping(sent.get("parameters")).values()) or sent.get("arguments", [])[1:]
        given = f" {one_line(as_text(values), 24)}" if values else ""
        text = f"{one_line(event['subject'], 70 - len(given))}{given} → {event['outcome']}"
        marks = [mark for mark in marks if mark != "cancelled" or not event["status"]]
    elif llm := event.get("llm"):
        marks += [m.replace("_", " ") for m in ("refused", "filtered", "cut_off") if llm[m]]
        text = _model_call(llm, event["status"])
    elif calls := event.get("llm_calls"):
        text = f"{count(len(calls), 'model call')} on a WebSocket, last {_model_call(calls[-1])}"
    elif (embedded := event.get("embeddings")) and embedded["vectors"]:
        size = f" of {embedded['dimensions']} dimensions" if embedded["dimensions"] else ""
        text = f"{embedded['model']} → {count(embedded['vectors'], 'embedding')}{size}"
    return one_line(text) + "".join(f" [{mark}]" for mark in marks)


def _other(event: Document) -> str:
    match event["kind"]:
        case "file":
            return one_line(f"{event['change']} {event['path']}")
        case "connection":
            outcome = "passed on, but cannot be replayed" if event["outcome"] == "opaque" else None
            return one_line(
                f"{event['protocol']} {event['address']}: {outcome or event['outcome']}"
            )
        case "command":
            return steps.command_summary(event)
        case "git":
            return one_line(event["summary"])
        case "signal":
            return steps.signal_name(event["number"])
        case "exit":
            stopped = event["stopped_by"] and f"(stopped: {event['stopped_by']})"
            return one_line(
                " ".join(filter(None, [f"status {event['status']}", event["exception"], stopped]))
            )
    return one_line(event.get("text", "(not text)").rstrip("\n"))


def summary_of(event: Document) -> str:
    if "mcp" in event or "hook" in event:
        return one_line(tools.summary(event))
    text = _exchange(event) if "method" in event else _other(event)
    maker = event.get("made_by") or event.get("written_by")
    return f"{text} [by {one_line(maker)}]" if maker else text


def lacks_in_words(lacks: Iterable[str]) -> list[str]:
    return [LACKS.get(name, name) for name in lacks]


def _flags(flags: list[Document]) -> list[str]:
    rows = [
        (f"step {flag['step']}", flag["kind"].replace("_", " "), one_line(flag["message"], 200))
        for flag in flags
    ]
    return ["", style("Flags", bold=True), *table(rows, "  ")] if rows else []


def _row(row: steps.Row) -> tuple[str, ...]:
    event, text = row.event, "  " * row.depth + row.text
    if event is None:
        return "", "", "", text
    if where := event.get("where"):
        text += style(f"  {one_line(where, 60)}", dim=True)
    return f"{event['step']:>4}", f"{event['at']:7.2f}s", event["kind"], text


def overview(document: Document, *, folded: bool = True) -> str:
    run = document["run"]
    about = [
        f"{_ROLES.get(run['role'], run['role'] + ' of')} {run['parent']}".strip(),
        run["created"][:19] + "Z",
        f"from {run['source']}" if run["source"] else run["backend"],
        *(f"#{tag}" for tag in run["tags"]),
        *([] if document["complete"] else ["INCOMPLETE"]),
    ]
    lines = [
        f"{style(one_line(document['id'], 130), bold=True)}  {one_line(', '.join(about), 200)}"
    ]
    lines += [f"$ {one_line(shlex.join(run['command']), 200)}"] if run["command"] else []
    if run["lacks"]:
        lines.append(one_line(f"It lacks {'; '.join(lacks_in_words(run['lacks']))}.", 600))
    lines += [one_line(f"It has a gap: {cause}", 300) for cause in document["gaps"]]
    lines += [*(one_line(f"It failed: {reason}", 300) for reason in document["failures"]), ""]
    shown = steps.rows(document, summary_of, folded=folded)
    rows = list(map(_row, shown))
    erased = [
        one_line(f"erased {count(erasure['blobs'], 'blob')}: {erasure['reason']}")
        for erasure in document["erasures"]
    ]
    lines += table(rows)
    if hidden := len(document["events"]) - sum(row.event is not None for row in shown):
        lines += ["", f"With --all, {count(hidden, 'more step')} would be listed."]
    lines += _flags(document["flags"]) + (["", *erased] if erased else [])
    return "\n".join(lines)


def _body(part: Document) -> str:
    if "base64" in part:
        return f"({count(len(part['base64'].rstrip('=')) * 3 // 4, 'byte')}, not text; see --json)"
    with contextlib.suppress(ValueError, RecursionError):
        return json.dumps(json.loads(part["text"]), indent=2, ensure_ascii=False)
    return str(part["text"])


def _conversation(llm: Document) -> Iterator[tuple[str, str]]:
    if llm["tools"]:
        yield "tools on offer", ", ".join(tool["name"] for tool in llm["tools"])
    messages: list[Document] = [*llm["messages"], llm | {"role": "answer"}]
    for message in messages:
        parts = [f"(reasoning) {message['reasoning']}"] if message["reasoning"] else []
        parts += [message["text"], *map(_call, message["tool_calls"])]
        parts += [result["content"] for result in message.get("tool_results", ())]
        parts += [f"({item['kind']})" for item in message.get("attachments", ())]
        yield f"{message['role']}  {message.get('path', '')}", "\n".join(filter(None, parts))
    if llm["usage"]:
        yield "usage", ", ".join(f"{v} {k.replace('_', ' ')}" for k, v in llm["usage"].items() if v)


def _command(event: Document) -> Iterator[tuple[str, str]]:
    yield "command", shlex.join(event["arguments"])
    yield "program", event["path"]
    yield "folder", event["folder"]
    if event["parent_step"]:
        yield "started by", f"step {event['parent_step']}"
    if event["size"]:
        yield "output", event["output"].get("text") or _body(event["output"])
    elif event.get("part_of"):
        yield "output", f"(what the agent read is in step {event['part_of']})"
    changed = [path for each in (event, *event["started"]) for path in each["changed"]]
    if changed:
        yield "changed", "\n".join(dict.fromkeys(changed))
    if started := [(f"step {e['step']}", steps.command_summary(e)) for e in event["started"]]:
        yield "started", "\n".join(table(started))


def _ref_change(event: Document) -> Iterator[tuple[str, str]]:
    yield "repository", event["git_folder"]
    if event["type"] == "ref":
        yield event["ref"], f"{event['before'] or '(none)'} → {event['after'] or '(none)'}"
    if event["tag"]:
        yield f"tag of {event['tag']['target']}", event["tag"]["message"]
    if event["paths"]:
        yield "staged", "\n".join(f"{each['change']} {each['path']}" for each in event["paths"])
    for commit in event["commits"]:
        parents = " ".join(parent[:12] for parent in commit["parents"]) or "(none)"
        about = f"author   {commit['author']}\nparents  {parents}"
        yield f"commit {commit['id']}", f"{about}\n\n{commit['message']}"
        for each in commit["paths"]:
            yield f"{each['change']} {each['path']}", each["diff"] or "(no diff in the trace)"
    if "text" in event or "base64" in event:
        yield "content", event.get("text") or _body(event)


def _sections(event: Document) -> Iterator[tuple[str, str]]:
    if where := event.get("where"):
        yield "where", where
    if cause := event.get("led_by"):
        asked = f"the call of {cause['name']}" if cause["name"] else "the answer"
        yield "led to by", f"{asked} at step {cause['step']}"
    if "llm" in event:
        yield "request", f"{event['method']} {event['url']}"
        yield from _conversation(event["llm"])
    elif "llm_calls" in event:
        yield "request", f"{event['method']} {event['url']}"
        for number, llm in enumerate(event["llm_calls"], 1):
            yield from ((f"call {number}: {title}", text) for title, text in _conversation(llm))
            if llm["error"]:
                yield f"call {number}: error", llm["error"]
    elif "subject" in event:
        sent = {name: value for name, value in event[event["kind"]].items() if name != "answer"}
        yield event["url"], json.dumps(sent, indent=2, ensure_ascii=False)
        yield "answer", event["response"]["text"] if event["response"] else "(none)"
    elif "method" in event:
        for name in ("request", "response"):
            if part := event[name]:
                headers = "".join(f"{key}: {value}\n" for key, value in part["headers"])
                yield name, f"{headers}\n{_body(part)}"
        for message in event["messages"]:
            yield f"{message['sender']} sent {message['type']}", _body(message)
    elif event["kind"] == "command":
        yield from _command(event)
    elif event["kind"] == "git":
        yield from _ref_change(event)
    elif event.get("diff") and event["change"] != "created":
        yield "diff", event["diff"]
    elif "text" in event or "base64" in event:
        yield "content", event.get("text") or _body(event)
    if problem := event.get("error") or event.get("detail"):
        yield "error", problem


def one_step(document: Document) -> str:
    event = document["events"][0]
    lines = [style(f"step {event['step']}: {event['kind']}", bold=True) + f"  {summary_of(event)}"]
    lines += _flags(document["flags"])
    for title, text in _sections(event):
        lines += ["", style(one_line(title).rstrip(), bold=True), indent(safe(text.rstrip()), "  ")]
    return "\n".join(lines)
