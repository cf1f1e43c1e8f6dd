"""Tells whether a model call lets its provider act. What is not known to be harmless counts."""

import re
from collections.abc import Iterator
from typing import Any

from replay_runner.base.loose_json import Object, mapping

_RUN_BY_THE_AGENT = re.compile(
    r"function|custom|local_shell|apply_patch|computer(_use_preview)?"
    r"|(bash|text_editor|computer|memory)_\d{8}"
)
_DECLARATIONS = {"functionDeclarations", "function_declarations", "toolSpec", "cachePoint"}
# A stored prompt or cache can hold tools, and a conversation is changed by each call.
_FIELDS = (
    "mcp_servers", "container", "web_search_options", "search_parameters", "plugins", "data_sources",
    "prompt", "conversation", "cachedContent", "cached_content", "promptVariables",
)  # fmt: skip
_MODELS = re.compile(r"search|:online$|compound|sonar", re.IGNORECASE)


def _hosted_in(tools: Any) -> Iterator[str]:
    for tool in tools if isinstance(tools, list) else [tools] if tools else []:
        fields = mapping(tool)
        if "type" in fields:
            if not _RUN_BY_THE_AGENT.fullmatch(str(fields["type"])):
                yield f"a tool of type {fields['type']}"
        elif not (fields and ("input_schema" in fields or fields.keys() <= _DECLARATIONS)):
            yield f"the tool {min(fields.keys() - _DECLARATIONS, default=tool)}"


def hosted_tools(body: Object, model: str) -> list[str]:
    found = [f"`{name}`" for name in _FIELDS if body.get(name) not in (None, [])]
    found += _hosted_in(body.get("tools"))
    items = body.get("input")
    for item in map(mapping, items if isinstance(items, list) else ()):
        found += _hosted_in(item.get("tools"))  # the Responses API takes tools among its input too
    found += _hosted_in(mapping(body.get("toolConfig")).get("tools"))
    found += _hosted_in(mapping(body.get("additionalModelRequestFields")).get("tools"))
    fallbacks = body.get("models")  # as a router takes them
    models = model, *map(str, fallbacks if isinstance(fallbacks, list) else ())
    return found + [f"the model {name}" for name in models if _MODELS.search(name)]
