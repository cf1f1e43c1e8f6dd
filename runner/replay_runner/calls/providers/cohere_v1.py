"""Version 1 of Cohere's chat API, which its SDK's `Client` still speaks."""

import re
from collections.abc import Iterator
from typing import Any

from replay_runner.base.loose_json import (
    Object,
    as_text,
    located,
    mapping,
    objects,
    string,
    without,
)
from replay_runner.calls.providers import cohere, parts, writing
from replay_runner.calls.providers.parts import Answer, Api, Content, Prompt
from replay_runner.calls.providers.shape import Message
from replay_runner.calls.providers.writing import Reply

_CONVERSATION = ("preamble", "chat_history", "message", "tool_results", "tools")
# A chat service may have this path too, so a request may hold no other field. That also leaves out
# `connectors` and `conversation_id`, with which a call reaches other services or stores something.
_FIELDS = {
    *_CONVERSATION, "model", "stream", "documents", "prompt_truncation", "search_queries_only",
    "citation_quality", "temperature", "max_tokens", "max_input_tokens", "k", "p", "seed", "stop_sequences",
    "frequency_penalty", "presence_penalty", "raw_prompting", "force_single_step", "response_format",
    "safety_mode",
}  # fmt: skip


def _accepts(body: Object) -> bool:
    given = {name for name, value in body.items() if value is not None}
    has_model = string(body.get("model")).startswith(("command", "c4ai"))
    return has_model and isinstance(body.get("message"), str) and given <= _FIELDS


def _add_calls(content: Content, calls: Any) -> None:
    for call in objects(calls):
        content.add_call("", call.get("name"), call.get("parameters") or {})


def _message(role: Any, turn: Object, path: str) -> Message:
    content = Content(texts=[string(turn.get("message"))])
    _add_calls(content, turn.get("tool_calls"))
    for result in objects(turn.get("tool_results")):
        name = mapping(result.get("call")).get("name")
        content.add_result("", name, "\n".join(map(as_text, objects(result.get("outputs")))))
    return content.message(role, path)


def _read_prompt(body: Object) -> Prompt:
    preamble = string(body.get("preamble"))
    messages = [Message(role="system", text=preamble, path="preamble")] if preamble else []
    for path, turn in located(body.get("chat_history"), "chat_history"):
        messages.append(_message(turn.get("role"), turn, path))
    for role, name in (("user", "message"), ("tool", "tool_results")):
        if body.get(name):
            messages.append(_message(role, {name: body[name]}, name))
    tools = [parts.tool(t, t.get("parameter_definitions")) for t in objects(body.get("tools"))]
    return Prompt(messages, tools, without(body, "model", "stream", *_CONVERSATION))


def _read_answer(document: Object) -> Answer:
    answer = Answer(texts=[string(document.get("text"))])
    _add_calls(answer, document.get("tool_calls"))
    cohere.add_ending(answer, document, document.get("meta"))
    answer.hit_limit |= document.get("is_finished") is False  # a stream's first line, and no more
    return answer


def _read_stream(events: list[Object]) -> Answer:
    answer = Answer()
    for event in events:
        match event.get("event_type"):
            case "text-generation":
                answer.texts.append(string(event.get("text")))
            case "tool-calls-generation":
                _add_calls(answer, event.get("tool_calls"))
            case "stream-end":
                reason = {"finish_reason": event.get("finish_reason")}
                return _read_answer(mapping(event.get("response")) | reason)
    return answer


def _write_answer(reply: Reply) -> Object:
    calls = [{"name": call.name, "parameters": call.arguments_object} for call in reply.calls]
    reason = reply.stop_reason(
        done="COMPLETE", tools="COMPLETE", limit="MAX_TOKENS", filtered="ERROR_TOXIC"
    )
    return {
        "text": reply.call.text, "response_id": reply.id, "generation_id": reply.id,
        "finish_reason": reason, "meta": cohere.write_usage(reply),
        **({"tool_calls": calls} if calls else {}),
    }  # fmt: skip


def _lines(reply: Reply) -> Iterator[Object]:
    whole, unfinished = _write_answer(reply), {"is_finished": False}
    yield unfinished | {"event_type": "stream-start", "generation_id": reply.id}
    if whole["text"]:
        yield unfinished | {"event_type": "text-generation", "text": whole["text"]}
    if reply.calls:
        yield unfinished | {
            "event_type": "tool-calls-generation",
            "tool_calls": whole["tool_calls"],
        }
    ending = {"finish_reason": whole["finish_reason"], "response": whole}
    yield {"is_finished": True, "event_type": "stream-end", **ending}


def _with_prompt(body: Object, prompt: str) -> Object:
    turns = objects(body.get("chat_history"))
    rest = [turn for turn in turns if string(turn.get("role")).upper() != "SYSTEM"]
    return body | {"preamble": prompt} | ({"chat_history": rest} if turns else {})


API = Api(
    provider="cohere",
    name="cohere_v1",
    path=re.compile(r"/v1/chat$"),
    accepts=_accepts,
    read_prompt=_read_prompt,
    read_answer=_read_answer,
    read_stream=_read_stream,
    write_answer=_write_answer,
    write_stream=lambda reply, _url: writing.as_json_lines(_lines(reply)),
    with_prompt=_with_prompt,
    history_key="message",
    streams_unasked=False,
    otel_name="cohere",
)
