"""A run's model calls as serving load, in the Mooncake form that NVIDIA AIPerf reads."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from replay_runner.base.errors import InputError
from replay_runner.calls.providers.shape import Message, ModelCall
from replay_runner.calls.providers.token_ids import token_ids
from replay_runner.calls.tool_runs import end_of, model_calls
from replay_runner.formats.exporting import forcing
from replay_runner.formats.exporting.encoding import to_json
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace
from replay_runner.views import Document
from replay_runner.views.text import count

_CHARACTERS_PER_TOKEN = 4


@dataclass
class _Session:
    """An AIPerf session. Its turns are sent one after another, so overlapping calls need their own."""

    id: str
    free_at: float = 0
    history: tuple[Message, ...] = ()

    def shared_with(self, call: ModelCall) -> int:
        return sum(old == new for old, new in zip(self.history, call.messages, strict=False))


def _as_text(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else to_json(arguments or {})


def _chat_messages(message: Message) -> Iterator[Document]:
    # Gemini gives no ids, and a chat server needs one that joins a result to its call.
    for result in message.tool_results:
        call_id = result.call_id or result.name
        yield {"role": "tool", "tool_call_id": call_id, "content": result.content}
    if message.tool_calls:
        calls = [
            {
                "id": made.id or made.name,
                "type": "function",
                "function": {"name": made.name, "arguments": _as_text(made.arguments)},
            }
            for made in message.tool_calls
        ]
        yield {"role": "assistant", "content": message.text, "tool_calls": calls}
    elif message.text:
        role = {"developer": "system", "tool": "user"}.get(message.role, message.role)
        yield {"role": role, "content": message.text}


def _prompt(exchange: Http, call: ModelCall) -> Document:
    """Returns a call's prompt in the chat API's form. Chat requests stay as they were sent."""
    if call.api == "chat":
        sent = json.loads(exchange.request.body.read())
        messages, tools = sent["messages"], sent.get("tools")
    else:
        messages = [chat for message in call.messages for chat in _chat_messages(message)]
        tools = [
            {"type": "function", "function": tool.model_dump(exclude_defaults=True)}
            for tool in call.tools
        ]
    return {"messages": messages} | ({"tools": tools} if tools else {})


def _estimated_length(call: ModelCall) -> int:
    arguments = "".join(made.name + _as_text(made.arguments) for made in call.tool_calls)
    return len(call.text + call.reasoning + arguments) // _CHARACTERS_PER_TOKEN


def _timing(trace_id: str, sessions: list[_Session], exchange: Http, call: ModelCall) -> Document:
    if free := [session for session in sessions if session.free_at <= exchange.at]:
        session = max(free, key=lambda session: session.shared_with(call))
        when = {"delay": round((exchange.at - session.free_at) * 1000)}
    else:
        sessions.append(session := _Session(f"{trace_id}-{len(sessions) + 1}"))
        when = {"timestamp": round(exchange.at * 1000)}
    session.free_at, session.history = end_of(exchange), call.messages
    return {"session_id": session.id, **when}


def _counted(call: ModelCall) -> int | None:
    return call.usage.output_tokens if call.usage else None


def _answer_ids(exchange: Http, call: ModelCall) -> list[int]:
    """Returns the ids of the answer's tokens, unless the server gave only some of them."""
    ids = token_ids(exchange).answer
    return ids if _counted(call) in (None, len(ids)) else []


def write(trace: Trace, path: Path, force_answers: forcing.Server | None = None) -> Iterator[str]:
    sessions: list[_Session] = []
    failed = estimated = stripped = as_ids = as_text = 0
    with path.open("w", encoding="utf-8") as file:
        for exchange, call in sorted(model_calls(trace.of_type(Http)), key=lambda pair: pair[0].at):
            is_accepted = exchange.response and 200 <= exchange.response.status < 300
            has_answer = is_accepted or not call.error or call.text or call.tool_calls
            if not has_answer or not (prompt := _prompt(exchange, call))["messages"]:
                failed += 1
                continue
            ids = _answer_ids(exchange, call)
            if (length := len(ids) or _counted(call)) is None:
                length, estimated = _estimated_length(call), estimated + 1
            stripped += call.api != "chat" and any(m.attachments for m in call.messages)
            row = _timing(trace.id, sessions, exchange, call) | {"output_length": max(length, 1)}
            if force_answers == "llama.cpp" and ids:
                row["extra"], as_ids = forcing.by_ids(call, ids), as_ids + 1
            elif force_answers:
                row["extra"] = forcing.by_text(force_answers, call, row["output_length"])
                as_text += 1
            file.write(to_json(row | ({"output_token_ids": ids} if ids else {}) | prompt) + "\n")
    if not sessions:
        raise InputError(
            f"trace {trace.id} holds no answered model call, so it makes no load. "
            f"`replay show {trace.id}` lists its steps."
        )
    if failed:
        yield f"left out {count(failed, 'model call')} with no answer or no text"
    if estimated:
        yield f"estimated output_length for {count(estimated, 'call')} that reported no usage"
    if as_ids:
        yield f"forced {count(as_ids, 'answer')} by token ids, which need the recorded model's tokenizer"
    if as_text:
        yield f"forced {count(as_text, 'answer')} by text, cut off or filled up to the recorded length"
    if stripped:
        yield f"left out the attachments of {count(stripped, 'call')}"
