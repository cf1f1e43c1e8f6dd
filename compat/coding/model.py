"""A scripted model behind Anthropic's Messages API and OpenAI's Responses and chat APIs.

It keeps no state: a request's own history says which turn is due. Its ids are random, as a real
model's are.
"""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tests.support.server import Handler, Server

type Document = dict[str, Any]


@dataclass(frozen=True)
class Turn:
    text: str
    tool: str = ""
    arguments: Document = field(default_factory=dict)


type Script = Callable[[Document, int], Turn]
"""From a request, and the number of tool calls that it holds, to the next turn."""


def _new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def _named_events(events: list[Document]) -> Iterator[bytes]:
    return (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events)


def _messages(request: Handler, asked: Document, script: Script) -> Document | None:
    turn = script(asked, sum(message["role"] == "assistant" for message in asked["messages"]))
    blocks: list[Document] = [{"type": "text", "text": turn.text}]
    if turn.tool:
        call = {"id": _new_id("toolu_"), "name": turn.tool, "input": turn.arguments}
        blocks.append({"type": "tool_use", **call})
    ending = {"stop_reason": "tool_use" if turn.tool else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": 100, "output_tokens": 20}
    head = {"id": _new_id("msg_"), "type": "message", "role": "assistant", "model": asked["model"]}
    if not asked.get("stream"):
        return head | ending | {"content": blocks, "usage": usage}
    events: list[Document] = [
        {"type": "message_start", "message": head | {"content": [], "usage": usage}}
    ]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            start, delta = block | {"text": ""}, {"type": "text_delta", "text": turn.text}
        else:
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(turn.arguments)}
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [{"type": "message_delta", "delta": ending, "usage": usage}, {"type": "message_stop"}]
    return request.stream(_named_events(events))


def _responses(request: Handler, asked: Document, script: Script) -> Document | None:
    turn = script(asked, sum(item.get("type") == "function_call" for item in asked["input"]))
    item: Document
    if turn.tool:
        item = {"type": "function_call", "id": _new_id("fc_"), "call_id": _new_id("call_")}
        item |= {"name": turn.tool, "arguments": json.dumps(turn.arguments)}
    else:
        item = {"type": "message", "id": _new_id("msg_"), "role": "assistant"}
        item["content"] = [{"type": "output_text", "text": turn.text, "annotations": []}]
    head = {"id": _new_id("resp_"), "object": "response", "model": asked["model"]}
    usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
    whole = head | {"status": "completed", "output": [item], "usage": usage}
    if not asked.get("stream"):
        return whole
    events: list[Document] = [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return request.stream(_named_events(events))


def _chat(request: Handler, asked: Document, script: Script) -> Document | None:
    turn = script(asked, sum(bool(message.get("tool_calls")) for message in asked["messages"]))
    message: Document = {"role": "assistant", "content": turn.text}
    if turn.tool:
        function = {"name": turn.tool, "arguments": json.dumps(turn.arguments)}
        call = {"index": 0, "id": _new_id("call_"), "type": "function", "function": function}
        message["tool_calls"] = [call]
    ending = {"index": 0, "finish_reason": "tool_calls" if turn.tool else "stop"}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    head = {"id": _new_id("chatcmpl-"), "created": int(time.time()), "model": asked["model"]}
    if not asked.get("stream"):
        choices = [ending | {"message": message}]
        return head | {"object": "chat.completion", "choices": choices, "usage": usage}
    head["object"] = "chat.completion.chunk"
    chunks = (
        json.dumps(head | {"choices": [{"index": 0, "delta": message, "finish_reason": None}]}),
        json.dumps(head | {"choices": [ending | {"delta": {}}], "usage": usage}),
        "[DONE]",
    )
    return request.stream(f"data: {chunk}\n\n".encode() for chunk in chunks)


_APIS = {"/v1/messages": _messages, "/v1/responses": _responses, "/v1/chat/completions": _chat}


def serve(server: Server, script: Script, seconds_a_call: float = 0) -> None:
    def answer(request: Handler) -> Document | None:
        time.sleep(seconds_a_call)
        return _APIS[request.path.partition("?")[0]](request, request.seen.json(), script)

    server.routes = dict.fromkeys(_APIS, answer)
    server.default = lambda request: request.reply(b'{"error": {"message": "not found"}}', 404)
