"""An answer of Gemini's generateContent."""

from replay_runner.modelcalls.loose import Object
from replay_runner.modelcalls.rebuild.said import Events, Said


def document(said: Said) -> Object:
    given, made = said.tokens
    parts: list[Object] = []
    if said.call.reasoning:
        parts.append({"text": said.call.reasoning, "thought": True})
    if said.call.text or not said.calls:
        parts.append({"text": said.call.text})
    parts += [{"functionCall": {"name": c.name, "args": c.arguments_object}} for c in said.calls]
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
