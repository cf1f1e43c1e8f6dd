"""A model call as the span attributes of OpenTelemetry's GenAI conventions."""

from collections.abc import Iterator

from replay_runner.calls.providers.decode import APIS
from replay_runner.calls.providers.embeddings import Embeddings
from replay_runner.calls.providers.shape import Message, ModelCall
from replay_runner.verdict import conversation
from replay_runner.views import Document

_PROVIDERS = {api.provider: api.otel_name for api in APIS}


def _parts(message: Message) -> Iterator[Document]:
    for result in message.tool_results:
        yield {"type": "tool_call_response", "id": result.call_id, "response": result.content}
    if message.reasoning:
        yield {"type": "reasoning", "content": message.reasoning}
    if message.text:
        yield {"type": "text", "content": message.text}
    for attachment in message.attachments:
        about = {"modality": attachment.kind, "mime_type": attachment.media_type}
        yield {"type": "uri", **about, "uri": attachment.reference}
    for made in message.tool_calls:
        yield {"type": "tool_call", "id": made.id, "name": made.name, "arguments": made.arguments}


def attributes(call: ModelCall) -> Document:
    """Returns a call's GenAI attributes. A list is to be written as JSON text, a tuple as an array."""
    answer = Message(
        role="assistant", text=call.text, reasoning=call.reasoning, tool_calls=call.tool_calls
    )
    output = {"role": "assistant", "parts": list(_parts(answer)), "finish_reason": call.stop_reason}
    given = conversation.parameters(call.parameters)
    stop = given.get("stop")
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDERS.get(call.provider, call.provider),
        "gen_ai.request.model": call.model,
        **{f"gen_ai.request.{name}": given.get(name) for name in conversation.SAMPLING if name != "stop"},
        "gen_ai.request.stop_sequences": tuple(stop) if isinstance(stop, list) else (),
        "gen_ai.response.finish_reasons": (call.stop_reason,) if call.stop_reason else (),
        "gen_ai.usage.input_tokens": call.usage and call.usage.input_tokens,
        "gen_ai.usage.output_tokens": call.usage and call.usage.output_tokens,
        "gen_ai.tool.definitions": [{"type": "function", **t.model_dump()} for t in call.tools] or None,
        "gen_ai.input.messages": [{"role": m.role, "parts": list(_parts(m))} for m in call.messages],
        "gen_ai.output.messages": [output] if output["parts"] or not call.error else None,
    }  # fmt: skip


def embedding_attributes(embedded: Embeddings) -> Document:
    return {
        "gen_ai.operation.name": "embeddings",
        "gen_ai.request.model": embedded.model,
        "gen_ai.embeddings.dimension.count": embedded.dimensions,
        "gen_ai.usage.input_tokens": embedded.input_tokens,
    }
