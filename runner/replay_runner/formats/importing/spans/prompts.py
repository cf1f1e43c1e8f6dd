"""What a model was asked, by whichever convention its span follows."""

from dataclasses import dataclass, field
from typing import Any

from replay_runner.base.loose_json import Object, mapping, objects, string, without
from replay_runner.calls.providers.parts import INSTRUCTING
from replay_runner.calls.providers.shape import Message, Tool
from replay_runner.formats.importing.spans import messages as shapes
from replay_runner.formats.importing.spans.span import (
    MASK,
    NotUnderstood,
    Span,
    unwrapped,
)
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
_REWRITTEN = ("contents", "function_call_name", "function_call_arguments_json")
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
    if not body.keys() & {"model", "messages", "contents"}:  # any function may have an `input`
        known = {*_OF_THE_CONVERSATION, "tool_choice", "parallel_tool_calls"}
        shapes.check_names("beside `input` the field", shapes.filled(body) - known)
    settings = mapping(body.get("config")) or body | mapping(body.get("generation_config"))
    keys = ("system", "instructions", "system_instruction", "systemInstruction")
    system = shapes.system_prompt(next(filter(None, map(settings.get, keys)), None))
    tools = shapes.tools(settings.get("tools") or settings.get("functions"))
    return Asked([*system, *turns], tools or None, string(body.get("model")), _sampling(settings))


def _whole_request(span: Span) -> Asked | None:
    """Reads the request from a provider SDK's arguments, which OpenInference keeps as they were."""
    body = mapping(unwrapped(span.first("input.value")))
    if not string(body.get("model")) or not (asked := _of_request(body)):
        return None
    if "contents" not in body:  # Google's SDKs take arguments that differ from what they send
        rest = {k: v for k, v in body.items() if k not in (*_OF_THE_CONVERSATION, *_OF_THE_CLIENT)}
        asked.parameters = conversation.parameters(rest | mapping(body.get("extra_body")))
        asked.has_every_parameter = True
    asked.tools = asked.tools or []
    return asked


def openinference_messages(span: Span, prefix: str) -> list[Object]:
    found = []
    for message in (mapping(item.get("message")) for item in span.tree(prefix)):
        parts = [mapping(part.get("message_content")) for part in objects(message.get("contents"))]
        kinds = {string(part.get("type", "text")) for part in parts}
        shapes.check_names("a block of type", kinds - {"image", "text", "reasoning", "tool_use"})
        blocks = [
            {"type": "image_url", "image_url": mapping(part.get("image")).get("image")}
            if part.get("type") == "image"
            else {"type": "text", "text": part.get("text")}
            for part in parts
            if part.get("type", "text") in ("image", "text")
        ]
        calls = [call.get("tool_call") for call in objects(message.get("tool_calls"))]
        if name := message.get("function_call_name"):
            calls.append({"name": name, "arguments": message.get("function_call_arguments_json")})
        read = {"content": blocks or message.get("content"), "tool_calls": calls}
        found.append(without(message, *_REWRITTEN) | read)
    is_masked = any(MASK in repr(message["content"]) for message in found)
    return [] if is_masked or span.has_dropped_attributes else found


def _only_prompt(prompts: Any) -> list[Message] | None:
    """Reads the list of texts that a completion was given."""
    match unwrapped(prompts):
        case None | []:
            return None
        case [str(text)]:
            return None if text == MASK else shapes.plain_prompt(text)
    raise NotUnderstood("a batch of prompts")


def _openinference(span: Span) -> Asked | None:
    turns = shapes.messages(openinference_messages(span, "llm.input_messages"))
    if not (turns := turns or _only_prompt(span.first("llm.prompts"))):
        return None
    given = mapping(unwrapped(span.first("llm.invocation_parameters")))
    schemas = [mapping(item.get("tool")).get("json_schema") for item in span.tree("llm.tools")]
    tools = shapes.tools(schemas or given.get("tools"))
    if "created_at" in given:  # these are the answer's, not the request's
        return Asked(turns, tools, parameters=_without_defaults(given))
    parameters = _ALWAYS_REPORTED | _sampling(given) if given else {}
    return Asked(turns, tools or None, string(given.get("model")), parameters)


def events_of(span: Span) -> list[tuple[str, Object]]:
    """Returns a span's events, with those that Pydantic AI puts into one attribute."""
    listed = objects(unwrapped(span.first("events")))
    return [*span.events, *((string(fields.get("event.name")), fields) for fields in listed)]


def _event_messages(span: Span) -> list[Object]:
    return [
        {"role": name.split(".")[1], "tool_call_id": fields.get("id")} | fields
        for name, fields in events_of(span)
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


def _with_schemas(definitions: Any) -> list[Tool] | None:
    tools = shapes.tools(definitions)
    return tools if any(tool.parameters for tool in tools) else None


def _genai(span: Span) -> Asked | None:
    if not (turns := _from_genai_content(span)):
        return None
    prefix = "gen_ai.request."
    given = {k.removeprefix(prefix): v for k, v in span.attributes.items() if k.startswith(prefix)}
    tools = _with_schemas(
        span.first("gen_ai.tool.definitions") or span.tree("llm.request.functions")
    )
    parameters = _ALWAYS_REPORTED | _sampling(given) if given else {}
    return Asked(turns, tools, string(given.get("model")), parameters)


def _google_adk(span: Span) -> Asked | None:
    return _of_request(mapping(unwrapped(span.first("gcp.vertex.agent.llm_request"))))


def _vercel(span: Span) -> Asked | None:
    if not (turns := shapes.messages(span.first("ai.prompt.messages"))):
        return None
    tools = shapes.tools(span.first("ai.prompt.tools"))
    return Asked(turns, tools or None, string(span.first("ai.model.id")))


def _is_declaration(item: Any) -> bool:
    """Whether a message declares a tool, as Langfuse's LangChain handler lists them."""
    message = mapping(item)
    is_object = isinstance(message.get("content"), dict)
    return is_object and message.get("role") == "tool" and not message.get("tool_call_id")


def _of_arguments(given: Object) -> Asked | None:
    """Reads the arguments of a function that takes one text, such as LlamaIndex's `complete`."""
    if shapes.filled(given) == {"args"} or shapes.filled(given) == {"prompts"}:
        return Asked(_only_prompt(given.get("args") or given["prompts"]))
    if isinstance(given.get("prompt"), str) and shapes.filled(given) <= {"prompt", "system"}:
        return _of_request(given | {"messages": given["prompt"]})
    return None


def _langfuse(span: Span) -> Asked | None:
    given = unwrapped(span.first("langfuse.observation.input"))
    if isinstance(given, list):
        tools = [item["content"] for item in given if _is_declaration(item)]
        given = {"messages": [item for item in given if not _is_declaration(item)], "tools": tools}
    asked = _of_request(mapping(given)) or _of_arguments(mapping(given))
    asked = asked or _of_request({"messages": given})
    if asked and asked.messages:
        if asked.messages[0].role not in INSTRUCTING:
            asked.messages[:0] = shapes.system_prompt(span.first("gen_ai.system_instructions"))
        asked.tools = asked.tools or _with_schemas(span.first("gen_ai.tool.definitions"))
        named = span.first("gen_ai.request.model", "langfuse.observation.metadata.ls_model_name")
        asked.model = asked.model or string(named)
        asked.parameters |= _without_defaults(span.first("langfuse.observation.model.parameters"))
    return asked


def asked_in(span: Span) -> Asked | None:
    """Returns what a span's model was asked, or None if the span does not hold the messages."""
    obscure = None
    for read in (_whole_request, _openinference, _genai, _google_adk, _vercel, _langfuse):
        try:
            if asked := read(span):
                return asked
        except NotUnderstood as error:  # a span often holds its prompt twice
            obscure = obscure or error
    if obscure:
        raise obscure
    return None
