"""An answer of OpenAI's chat completions."""

from replay_runner.base.loose_json import Object
from replay_runner.calls.providers.rebuild.said import Events, Said


def _message(said: Said) -> Object:
    message: Object = {"role": "assistant", "content": said.call.text}
    if said.call.reasoning:
        message["reasoning_content"] = said.call.reasoning
    if said.calls:
        message["content"] = said.call.text or None
        message["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments_text}}
            for c in said.calls
        ]  # fmt: skip
    if said.call.refused and said.call.text:
        message |= {"content": None, "refusal": said.call.text}
    return message


def _finish(said: Said) -> str:
    return said.stop_reason(
        done="stop", tools="tool_calls", limit="length", filtered="content_filter"
    )


def _usage(said: Said) -> Object | None:
    if not said.call.usage:
        return None
    given, made = said.tokens
    return {"prompt_tokens": given, "completion_tokens": made, "total_tokens": given + made}


def document(said: Said) -> Object:
    choice = {"index": 0, "message": _message(said), "finish_reason": _finish(said)}
    return {
        "id": said.id, "object": "chat.completion", "created": 0, "model": said.model,
        "choices": [choice], "usage": _usage(said),
    }  # fmt: skip


def events(said: Said) -> Events:
    head = {"id": said.id, "object": "chat.completion.chunk", "created": 0, "model": said.model}

    def chunk(delta: Object, finish: str | None = None) -> tuple[str, Object]:
        return "", {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    message = _message(said)
    calls = message.pop("tool_calls", ())
    yield chunk(message)
    for index, call in enumerate(calls):
        yield chunk({"tool_calls": [{"index": index, **call}]})
    yield chunk({}, _finish(said))
    if said.streams_usage:  # a client that did not ask does not expect a chunk with no choice
        yield "", {**head, "choices": [], "usage": _usage(said)}
