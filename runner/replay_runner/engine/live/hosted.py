"""Tells whether a model call lets its provider act. What is not known to be harmless counts."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from replay_runner.base.loose_json import Object, mapping

_HARMLESS = re.compile(
    # The agent runs these.
    r"function|custom|local_shell|apply_patch|computer(_use_preview)?"
    r"|(bash|text_editor|computer|memory|wait|computer_toolset|browser_toolset)_\d{8}"
    # These only look through the request's own tools.
    r"|tool_search|tool_search_tool_(bm25|regex)(_\d{8})?"
)
_DECLARATIONS = {"functionDeclarations", "function_declarations", "toolSpec", "cachePoint"}
_OF_COHERE = {"name", "description", "parameter_definitions"}
# A stored prompt, cache or thread can hold tools, and a conversation is changed by each call.
_FIELDS = (
    "mcp_servers", "container", "web_search_options", "search_parameters", "plugins", "data_sources",
    "prompt", "conversation", "thread", "cachedContent", "cached_content", "promptVariables",
)  # fmt: skip
_MODELS = re.compile(r"search|:online$|compound|sonar", re.IGNORECASE)


class Hosted(NamedTuple):
    """A part of a request with which the provider could act."""

    kind: str
    name: str
    """What allows it, in `allow_hosted` under [live]."""

    def __str__(self) -> str:
        return f"the {self.kind} `{self.name}`"


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _in_tools(tools: Any) -> Iterator[str]:
    for tool in _each(tools):
        fields = mapping(tool)
        kind = fields.get("type")
        if kind == "namespace":
            yield from _in_tools(fields.get("tools"))
        elif kind == "shell":
            place = mapping(fields.get("environment")).get("type")
            if place != "local":
                yield f"shell.{place}" if place else "shell"
        elif kind is not None:
            if not _HARMLESS.fullmatch(str(kind)):
                yield str(kind)
        elif not fields:
            yield str(tool)
        elif not ("input_schema" in fields or fields.keys() <= _OF_COHERE):
            yield from sorted(fields.keys() - _DECLARATIONS)


def _in_conversation(parts: Any) -> Iterator[str]:
    """Finds the tools that messages and their blocks add."""
    waiting = list(map(mapping, _each(parts)))
    while waiting:
        part = waiting.pop()
        yield from _in_tools([*_each(part.get("tools")), *_each(part.get("added_tools"))])
        if part.get("type") == "tool_addition":
            added = mapping(part.get("tool"))
            if added.get("type") == "tool_definition":
                yield from _in_tools([added.get("definition")])
            elif added.get("type") != "tool_reference":  # which names one that is checked elsewhere
                yield str(added.get("type"))
        waiting += map(mapping, (*_each(part.get("content")), *_each(part.get("tool_changes"))))


def _in_body(body: Object) -> Iterator[Hosted]:
    given = (name for name in _FIELDS if body.get(name) not in (None, []))
    # A `prompt` that is text is the prompt itself, as Ollama takes it.
    yield from (
        Hosted("field", n) for n in given if not (n == "prompt" and isinstance(body[n], str))
    )
    tools = [
        *_in_tools(body.get("tools")),
        *_in_tools(mapping(body.get("toolConfig")).get("tools")),
    ]
    for key in ("input", "messages", "system"):
        tools += _in_conversation(body.get(key))
    yield from (Hosted("tool", name) for name in tools)


def hosted_tools(body: Object, model: str, allowed: Collection[str] = ()) -> list[Hosted]:
    """Returns what the provider could act with, but for the names in `allowed`."""
    # Bedrock passes these fields to the model's own API, and a router takes a list of `models`.
    found = [*_in_body(body), *_in_body(mapping(body.get("additionalModelRequestFields")))]
    models = model, *map(str, _each(body.get("models")))
    found += (Hosted("model", name) for name in models if _MODELS.search(name))
    return [hosted for hosted in dict.fromkeys(found) if hosted.name not in allowed]
