"""What a model was asked, by whichever convention its span follows."""

from dataclasses import dataclass, field
from typing import Any

from replay_runner.base.loose_json import Object, mapping, objects, string
from replay_runner.calls.providers.shape import Message, Tool
from replay_runner.formats.importing.spans import messages as shapes
from replay_runner.formats.importing.spans.span import MASK, Span, unwrapped
from replay_runner.verdict import conversation

_ALWAYS_REPORTED: Object = dict.fromkeys(("temperature", "top_p", "max_tokens"))
"""Instrumentation that reports parameters reports these, so their absence is seen too."""
_DEFAULTS = {"temperature": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0}
_OF_THE_CONVERSATION = (
    "model",
    "messages",
    "input",
    "instructions",
    "system",
    "tools",
    "functions",
)
_OF_THE_CLIENT = ("timeout", "extra_headers", "extra_query", "extra_body", "betas")


@dataclass
class Asked:
    messages: list[Message] | None
    """None, like `tools`, where the span does not tell."""
    tools: list[Tool] | None = None
    model: str = ""
    parameters: Object = field(default_factory=dict)
    has_every_parameter: bool = False


def _sampling(given: Any) -> Object:
    named = conversation.parameters(mapping(unwrapped(given)))
    return {
        name: value
        for name, value in named.items()
        if name in conversation.SAMPLING and isinstance(value, int | float | list) and value != []
    }


def _without_defaults(given: Any) -> Object:
    """Returns the sampling parameters less the defaults, for a source that fills those in."""
    return {name: value for name, value in _sampling(given).items() if value != _DEFAULTS.get(name)}


def _of_request(body: Object) -> Asked | None:
    turns = shapes.messages(body.get("messages") or body.get("input") or body.get("contents"))
    if turns is None:
        return None
    settings = mapping(body.get("config")) or body
    keys = ("system", "instructions", "system_instruction")
    system = shapes.system_prompt(next(filter(None, map(settings.get, keys)), None))
    tools = shapes.tools(settings.get("tools") or settings.get("functions"))
    return Asked([*system, *turns], tools or None, string(body.get("model")), _sampling(settings))


def _whole_request(span: Span) -> Asked | None:
    """Reads the request from a provider SDK's arguments, which OpenInference keeps as they were."""
    body = mapping(unwrapped(span.first("input.value")))
    if not string(body.get("model")) or not (asked := _of_request(body)):
        return None
    if "config" not in body:
        rest = {k: v for k, v in body.items() if k not in (*_OF_THE_CONVERSATION, *_OF_THE_CLIENT)}
        asked.parameters = conversation.parameters(rest | mapping(body.get("extra_body")))
        asked.has_every_parameter = True
    asked.tools = asked.tools or []
    return asked


def openinference_messages(span: Span, prefix: str) -> list[Object]:
    found = []
    for message in (mapping(item.get("message")) for item in span.tree(prefix)):
        parts = [mapping(part.get("message_content")) for part in objects(message.get("contents"))]
        blocks = [
            {"type": "image_url", "image_url": mapping(part.get("image")).get("image")}
            if part.get("type") == "image"
            else {"type": "text", "text": part.get("text")}
            for part in parts
            if part.get("type") in ("image", "text")
        ]
        calls = [call.get("tool_call") for call in objects(message.get("tool_calls"))]
        found.append(message | {"content": blocks or message.get("content"), "tool_calls": calls})
    is_masked = any(MASK in repr(message["content"]) for message in found)
    return [] if is_masked or span.has_dropped_attributes else found


def _openinference(span: Span) -> Asked | None:
    if not (turns := shapes.messages(openinference_messages(span, "llm.input_messages"))):
        return None
    given = mapping(unwrapped(span.first("llm.invocation_parameters")))
    schemas = [mapping(item.get("tool")).get("json_schema") for item in span.tree("llm.tools")]
    tools = shapes.tools(schemas or given.get("tools"))
    if "created_at" in given:  # these are the answer's, not the request's
        return Asked(turns, tools, parameters=_without_defaults(given))
    parameters = _ALWAYS_REPORTED | _sampling(given) if given else {}
    return Asked(turns, tools or None, string(given.get("model")), parameters)


def _event_messages(span: Span) -> list[Object]:
    return [
        {"role": name.split(".")[1], "tool_call_id": fields.get("id")} | fields
        for name, fields in span.events
        if name.startswith("gen_ai.") and name.endswith(".message")
    ]


def _from_genai_content(span: Span) -> list[Message] | None:
    if turns := shapes.messages(span.first("gen_ai.input.messages")):
        return [*shapes.system_prompt(span.first("gen_ai.system_instructions")), *turns]
    flat = [] if span.has_dropped_attributes else span.tree("gen_ai.prompt")
    # With content switched off, the events are still sent, and hold only roles.
    if any(message.get("content") for message in flat or _event_messages(span)):
        return shapes.messages(flat or _event_messages(span))
    in_events = (fields.get("gen_ai.prompt") for _, fields in span.events)
    return shapes.messages(span.first("gen_ai.prompt") or next(filter(None, in_events), None))


def _genai(span: Span) -> Asked | None:
    if not (turns := _from_genai_content(span)):
        return None
    prefix = "gen_ai.request."
    given = {k.removeprefix(prefix): v for k, v in span.attributes.items() if k.startswith(prefix)}
    tools = shapes.tools(
        span.first("gen_ai.tool.definitions") or span.tree("llm.request.functions")
    )
    has_schemas = any(tool.parameters for tool in tools)
    parameters = _ALWAYS_REPORTED | _sampling(given) if given else {}
    return Asked(turns, tools if has_schemas else None, string(given.get("model")), parameters)


def _google_adk(span: Span) -> Asked | None:
    return _of_request(mapping(unwrapped(span.first("gcp.vertex.agent.llm_request"))))


def _is_declaration(item: Any) -> bool:
    """Whether a message declares a tool, as Langfuse's LangChain handler lists them."""
    message = mapping(item)
    is_object = isinstance(message.get("content"), dict)
    return is_object and message.get("role") == "tool" and not message.get("tool_call_id")


def _langfuse(span: Span) -> Asked | None:
    given = unwrapped(span.first("langfuse.observation.input"))
    if isinstance(given, list):
        tools = [item["content"] for item in given if _is_declaration(item)]
        given = {"messages": [item for item in given if not _is_declaration(item)], "tools": tools}
    asked = _of_request(mapping(given)) or _of_request({"messages": given})
    if asked:
        named = span.first("gen_ai.request.model", "langfuse.observation.metadata.ls_model_name")
        asked.model = asked.model or string(named)
        asked.parameters |= _without_defaults(span.first("langfuse.observation.model.parameters"))
    return asked


def asked_in(span: Span) -> Asked:
    readers = (_whole_request, _openinference, _genai, _google_adk, _langfuse)
    found = next(filter(None, (read(span) for read in readers)), None)
    return found or Asked(None, model=string(span.first("gen_ai.request.model")))
