"""An answer of Anthropic's Messages API."""

from collections.abc import Iterator

from replay_runner.base.loose_json import Object, as_text
from replay_runner.calls.providers.rebuild.said import Events, Said


def _blocks(said: Said) -> Iterator[Object]:
    if said.call.reasoning:
        yield {"type": "thinking", "thinking": said.call.reasoning, "signature": ""}
    if said.call.text:
        yield {"type": "text", "text": said.call.text}
    for call in said.calls:
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments_object}


def document(said: Said) -> Object:
    given, made = said.tokens
    reason = said.stop_reason(
        done="end_turn", tools="tool_use", limit="max_tokens", filtered="refusal"
    )
    return {
        "id": said.id, "type": "message", "role": "assistant", "model": said.model,
        "content": list(_blocks(said)), "stop_sequence": None,
        "stop_reason": "refusal" if said.call.refused else reason,
        "usage": {"input_tokens": given, "output_tokens": made},
    }  # fmt: skip


def _event(name: str, **fields: object) -> tuple[str, Object]:
    return name, {"type": name, **fields}


def events(said: Said) -> Events:
    whole = document(said)
    yield _event("message_start", message=whole | {"content": [], "stop_reason": None})
    for index, block in enumerate(whole["content"]):
        if (kind := block["type"]) == "tool_use":
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": as_text(block["input"])}
        else:
            start, delta = block | {kind: ""}, {"type": f"{kind}_delta", kind: block[kind]}
        yield _event("content_block_start", index=index, content_block=start)
        yield _event("content_block_delta", index=index, delta=delta)
        yield _event("content_block_stop", index=index)
    stop = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
    yield _event("message_delta", delta=stop, usage=whole["usage"])
    yield _event("message_stop")
