"""A scripted model behind each provider's wire format, and the shop that its tool asks.

The model turns the first call away with a 429, then asks for two orders at once, then words its
answer from the tool results that it was sent. So the right answer shows that the tools really ran.
"""

import json
import re
import uuid
from dataclasses import dataclass

from replay_mocks.codecs import eventstream

TOOL = "order_status"
ORDERS = {"1042": "shipped", "1043": "delayed"}
ANSWER = "Order 1042 is shipped. Order 1043 is delayed."
INPUT_TOKENS, OUTPUT_TOKENS = 120, 17
_TOOL_RESULT = re.compile(rf"\d+ is (?:{'|'.join(ORDERS.values())})")


@dataclass
class Turn:
    text: str
    calls: list
    """The arguments of each tool call."""

    @property
    def words(self):
        return re.findall(r"\S+\s*", self.text)


def _turn(request):
    if results := sorted(set(_TOOL_RESULT.findall(request.seen.body.decode()))):
        return Turn(" ".join(f"Order {result}." for result in results), [])
    return Turn("", [{"order_id": order} for order in ORDERS])


def _id(prefix):
    return prefix + uuid.uuid4().hex[:24]


def _halves(arguments):
    text = json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


def _data(document):
    return f"data: {json.dumps(document)}\n\n".encode()


def _event(kind, **fields):
    return f"event: {kind}\n".encode() + _data({"type": kind, **fields})


def openai_chat(request, *, call_ids=True):
    turn, asked = _turn(request), request.seen.json()
    head = {"id": _id("chatcmpl-"), "created": 1_790_000_000, "model": asked["model"]}
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    finish = "tool_calls" if turn.calls else "stop"

    def call(arguments):
        function = {"name": TOOL, "arguments": arguments}
        return {"id": _id("call_") if call_ids else "", "type": "function", "function": function}

    if not asked.get("stream"):
        message = {"role": "assistant", "content": turn.text or None}
        if turn.calls:
            message["tool_calls"] = [call(json.dumps(arguments)) for arguments in turn.calls]
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}

    deltas = [{"role": "assistant"}, *({"content": word} for word in turn.words)]
    for index, (start, rest) in enumerate(map(_halves, turn.calls)):
        deltas.append({"tool_calls": [{"index": index, **call(start)}]})
        deltas.append({"tool_calls": [{"index": index, "function": {"arguments": rest}}]})
    chunks = [{"choices": [{"index": 0, "delta": d, "finish_reason": None}]} for d in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    chunks.append({"choices": [], "usage": usage})
    events = [_data({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    return request.stream([*events, b"data: [DONE]\n\n"])


def openai_responses(request):
    turn = _turn(request)
    text = {"type": "output_text", "text": turn.text, "annotations": []}
    output = [
        {"type": "function_call", "id": _id("fc_"), "call_id": _id("call_"), "name": TOOL,
         "arguments": json.dumps(arguments), "status": "completed"}
        for arguments in turn.calls
    ] or [
        {"type": "message", "id": _id("msg_"), "role": "assistant", "content": [text],
         "status": "completed"}
    ]  # fmt: skip
    return {
        "id": _id("resp_"),
        "object": "response",
        "created_at": 1_790_000_000,
        "status": "completed",
        "model": request.seen.json()["model"],
        "output": output,
        "usage": {
            "input_tokens": INPUT_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def anthropic_stream(request):
    turn = _turn(request)
    blocks = [
        (
            {"type": "tool_use", "id": _id("toolu_"), "name": TOOL, "input": {}},
            [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)],
        )
        for arguments in turn.calls
    ] or [({"type": "text", "text": ""}, [{"type": "text_delta", "text": w} for w in turn.words])]
    message = {
        "id": _id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": request.seen.json()["model"],
        "content": [],
        "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1},
    }
    events = [_event("message_start", message=message), _event("ping")]
    for index, (block, deltas) in enumerate(blocks):
        events.append(_event("content_block_start", index=index, content_block=block))
        events += [_event("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(_event("content_block_stop", index=index))
    stop = {"stop_reason": "tool_use" if turn.calls else "end_turn"}
    events.append(_event("message_delta", delta=stop, usage={"output_tokens": OUTPUT_TOKENS}))
    request.stream([*events, _event("message_stop")])


def gemini_stream(request):
    turn = _turn(request)
    calls = [{"functionCall": {"name": TOOL, "args": arguments}} for arguments in turn.calls]
    pieces = [calls] if calls else [[{"text": word}] for word in turn.words]
    chunks = [{"candidates": [{"content": {"role": "model", "parts": parts}}]} for parts in pieces]
    chunks[-1]["candidates"][0]["finishReason"] = "STOP"
    chunks[-1]["usageMetadata"] = {
        "promptTokenCount": INPUT_TOKENS,
        "candidatesTokenCount": OUTPUT_TOKENS,
    }
    request.stream(map(_data, chunks))


def bedrock_stream(request):
    def frame(kind, **fields):
        headers = {
            ":event-type": kind,
            ":content-type": "application/json",
            ":message-type": "event",
        }
        return eventstream.encode(eventstream.frame(headers, json.dumps(fields).encode()))

    turn, frames = _turn(request), [frame("messageStart", role="assistant")]
    for index, arguments in enumerate(turn.calls):
        start = {"toolUse": {"toolUseId": _id("tooluse_"), "name": TOOL}}
        frames.append(frame("contentBlockStart", contentBlockIndex=index, start=start))
        for half in _halves(arguments):
            delta = {"toolUse": {"input": half}}
            frames.append(frame("contentBlockDelta", contentBlockIndex=index, delta=delta))
        frames.append(frame("contentBlockStop", contentBlockIndex=index))
    if turn.text:
        for word in turn.words:
            frames.append(frame("contentBlockDelta", contentBlockIndex=0, delta={"text": word}))
        frames.append(frame("contentBlockStop", contentBlockIndex=0))
    frames.append(frame("messageStop", stopReason="tool_use" if turn.calls else "end_turn"))
    usage = {"inputTokens": INPUT_TOKENS, "outputTokens": OUTPUT_TOKENS}
    frames.append(frame("metadata", usage=usage, metrics={"latencyMs": 5}))
    request.stream(frames, {"Content-Type": "application/vnd.amazon.eventstream"})


def shop(request):
    order = request.seen.json()["order_id"]
    return {"summary": f"{order} is {ORDERS[order]}"}


def limited_once(route):
    refusals = [json.dumps({"error": {"code": 429, "message": "Slow down."}}).encode()]

    def answer(request):
        if refusals:
            return request.reply(refusals.pop(), 429, {"Retry-After": "1"})
        return route(request)

    return answer


def serve(server):
    models = {
        "/v1/chat/completions": openai_chat,
        # Gemini's compatible endpoint leaves tool-call ids for the client to make up.
        "/v1beta/openai/chat/completions": lambda request: openai_chat(request, call_ids=False),
        "/v1/responses": openai_responses,
        "/v1/messages": anthropic_stream,
        "/v1/models/gemini-2.5-flash:streamGenerateContent": gemini_stream,
        "/model/us.amazon.nova-pro-v1%3A0/converse-stream": bedrock_stream,
    }
    server.routes |= {path: limited_once(route) for path, route in models.items()}
    server.routes["/v1/responses/input_tokens"] = lambda _: {"input_tokens": INPUT_TOKENS}
    server.routes["/orders/status"] = shop
    server.default = lambda request: request.reply(b'{"error": "not scripted"}', 404)
