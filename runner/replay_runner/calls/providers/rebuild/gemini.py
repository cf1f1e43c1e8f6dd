"""An answer of Gemini's generateContent."""

from replay_runner.base.loose_json import Object
from replay_runner.calls.providers.rebuild.said import Call, Events, Said


def _function_call(call: Call) -> Object:
    named = {"id": call.id} if call.has_own_id else {}
    return {"functionCall": {**named, "name": call.name, "args": call.arguments_object}}


def document(said: Said) -> Object:
    given, made = said.tokens
    parts: list[Object] = []
    if said.call.reasoning:
        parts.append({"text": said.call.reasoning, "thought": True})
    if said.call.text or not said.calls:
        parts.append({"text": said.call.text})
    parts += map(_function_call, said.calls)
    reason = said.stop_reason(done="STOP", tools="STOP", limit="MAX_TOKENS", filtered="SAFETY")
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}],
        "usageMetadata": {
            "promptTokenCount": given, "candidatesTokenCount": made, "totalTokenCount": given + made,
        },
        "modelVersion": said.model,
        "responseId": said.id,
    }  # fmt: skip


def events(said: Said) -> Events:
    yield "", document(said)
