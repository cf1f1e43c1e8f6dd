"""An answer of Bedrock's Converse."""

from replay_runner.base.loose_json import Object, as_text
from replay_runner.calls.providers.rebuild.said import Events, Said


def document(said: Said) -> Object:
    given, made = said.tokens
    blocks: list[Object] = []
    if said.call.reasoning:
        blocks.append({"reasoningContent": {"reasoningText": {"text": said.call.reasoning}}})
    if said.call.text:
        blocks.append({"text": said.call.text})
    blocks += [
        {"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.arguments_object}}
        for call in said.calls
    ]
    return {
        "output": {"message": {"role": "assistant", "content": blocks}},
        "stopReason": said.stop_reason(
            done="end_turn", tools="tool_use", limit="max_tokens", filtered="content_filtered"
        ),
        "usage": {"inputTokens": given, "outputTokens": made, "totalTokens": given + made},
        "metrics": {"latencyMs": 0},
    }


def events(said: Said) -> Events:
    whole = document(said)
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(whole["output"]["message"]["content"]):
        place, delta = {"contentBlockIndex": index}, block
        if call := block.get("toolUse"):
            start = {"toolUseId": call["toolUseId"], "name": call["name"]}
            yield "contentBlockStart", {**place, "start": {"toolUse": start}}
            delta = {"toolUse": {"input": as_text(call["input"])}}
        elif reasoning := block.get("reasoningContent"):
            delta = {"reasoningContent": reasoning["reasoningText"]}
        yield "contentBlockDelta", {**place, "delta": delta}
        yield "contentBlockStop", place
    yield "messageStop", {"stopReason": whole["stopReason"]}
    yield "metadata", {"usage": whole["usage"], "metrics": whole["metrics"]}
