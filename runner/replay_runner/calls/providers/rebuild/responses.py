"""An answer of OpenAI's Responses API."""

from collections.abc import Iterator

from replay_runner.base.loose_json import Object
from replay_runner.calls.providers.rebuild.said import Events, Said

_EMPTIED: dict[str, Object] = {"message": {"content": []}, "function_call": {"arguments": ""}}


def _items(said: Said) -> Iterator[Object]:
    if said.call.reasoning:
        summary = [{"type": "summary_text", "text": said.call.reasoning}]
        yield {"type": "reasoning", "id": f"rs_{said.id}", "summary": summary}
    if said.call.text or not said.calls:
        part: Object = {"type": "output_text", "text": said.call.text, "annotations": []}
        if said.call.refused and said.call.text:
            part = {"type": "refusal", "refusal": said.call.text}
        yield {
            "type": "message", "id": f"msg_{said.id}", "role": "assistant", "status": "completed",
            "content": [part],
        }  # fmt: skip
    for call in said.calls:
        yield {
            "type": "function_call", "id": f"fc_{call.id}", "call_id": call.id, "name": call.name,
            "arguments": call.arguments_text, "status": "completed",
        }  # fmt: skip


def document(said: Said) -> Object:
    given, made = said.tokens
    reason = said.stop_reason(
        done="", tools="", limit="max_output_tokens", filtered="content_filter"
    )
    return {
        "id": said.id, "object": "response", "created_at": 0, "model": said.model,
        "status": "incomplete" if reason else "completed", "error": None,
        "incomplete_details": {"reason": reason} if reason else None,
        "output": list(_items(said)), "tools": [], "tool_choice": "auto", "parallel_tool_calls": True,
        "usage": {
            "input_tokens": given, "output_tokens": made, "total_tokens": given + made,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }  # fmt: skip


def _item_events(index: int, item: Object) -> Events:
    place = {"output_index": index, "item_id": item["id"]}
    yield (
        "output_item.added",
        {"output_index": index, "item": item | _EMPTIED.get(item["type"], {})},
    )
    if item["type"] == "message":
        part, place = item["content"][0], place | {"content_index": 0}
        kind = part["type"]
        key = "refusal" if kind == "refusal" else "text"
        more: Object = {} if kind == "refusal" else {"logprobs": []}
        yield "content_part.added", {**place, "part": part | {key: ""}}
        yield f"{kind}.delta", {**place, "delta": part[key], **more}
        yield f"{kind}.done", {**place, key: part[key], **more}
        yield "content_part.done", {**place, "part": part}
    elif item["type"] == "function_call":
        yield "function_call_arguments.delta", {**place, "delta": item["arguments"]}
        whole = {"name": item["name"], "arguments": item["arguments"]}
        yield "function_call_arguments.done", place | whole
    yield "output_item.done", {"output_index": index, "item": item}


def events(said: Said) -> Events:
    whole = document(said)
    begun: Object = whole | {"status": "in_progress", "output": [], "usage": None}
    steps: list[tuple[str, Object]] = [("created", {"response": begun})]
    for index, item in enumerate(whole["output"]):
        steps += _item_events(index, item)
    steps.append((whole["status"], {"response": whole}))
    for number, (name, fields) in enumerate(steps):
        yield f"response.{name}", {"type": f"response.{name}", "sequence_number": number, **fields}
