"""Says what a place in a model request is, so that a divergence can name its cause."""

import re
from typing import Any

from replay_runner.base.loose_json import Object, mapping, objects, string
from replay_runner.calls.providers.decode import HISTORY_KEYS
from replay_runner.calls.providers.parts import role_of

_SYSTEM = "system prompt"
_USER = "user input"
_SCHEMA = "tool schema"
_PARAMETERS = "model or parameters"
_ARGUMENTS = "tool arguments"
_RESULT = "tool result"
_ASSISTANT = "assistant message"

_STEP = re.compile(r"""\[(\d{1,9})\]|([^.\[\]"']+)""")
_BY_ROLE = {
    "system": _SYSTEM,
    "developer": _SYSTEM,
    "user": _USER,
    "assistant": _ASSISTANT,
    "tool": _RESULT,
}
_BY_TYPE = {
    "system_input": _SYSTEM,
    **dict.fromkeys(("mcp_list_tools", "additional_tools"), _SCHEMA),
    **dict.fromkeys(
        ("reasoning", "item_reference", "compaction", "model_output", "thought"), _ASSISTANT
    ),
}
_BY_KEY = {
    "toolcalls": _ARGUMENTS,
    "functioncall": _ARGUMENTS,
    "tooluse": _ARGUMENTS,
    "executablecode": _ARGUMENTS,
    "functionresponse": _RESULT,
    "toolresult": _RESULT,
    "codeexecutionresult": _RESULT,
}


def describe_field(path: str, request_json: dict[str, Any]) -> str:
    """What `path`, such as `messages[0].content`, is in a request to any of the model APIs.

    Where the path leads past what the request holds, the nearest part that it does hold decides.
    """
    steps = [int(index) if index else key for index, key in _STEP.findall(path)]
    match [_folded(step) for step in steps]:
        case ["prompt", "variables", *_] | ["promptvariables", *_]:
            return _USER
        case ["prompt" | "message"] if isinstance(request_json.get(str(steps[0])), str):
            return _USER
        case ["images" | "suffix", *_]:
            return _USER
        case ["system" | "systeminstruction" | "instructions" | "prompt" | "preamble", *_]:
            return _SYSTEM
        case ["toolresults", *_]:
            return _RESULT
        case ["tools" | "functions", *_] | ["toolconfig", "tools", *_]:
            return _SCHEMA
        case ["toolconfig"] if "tools" in mapping(request_json.get("toolConfig")):
            return _SCHEMA
        case [key, *_] if key in HISTORY_KEYS or key == "chathistory":
            message, rest = _enter(request_json.get(str(steps[0])), steps[1:])
            return _describe_in_message(message, rest)
    return _PARAMETERS


def _describe_in_message(message: Object, steps: list[int | str]) -> str:
    speaker = _by_type(message) or _BY_ROLE[role_of(message.get("role"))]
    if speaker not in (_USER, _ASSISTANT) or steps == ["role"]:
        return speaker
    if steps and steps[0] not in ("content", "parts"):
        return _BY_KEY.get(_folded(steps[0]), speaker)
    blocks = message.get("content") or message.get("parts")
    block, rest = _enter(blocks, steps[1:])
    if rest and _folded(rest[0]) in _BY_KEY:
        return _BY_KEY[_folded(rest[0])]
    if block:
        return _by_content(block) or speaker
    if not blocks:
        return speaker if steps else _by_content(message) or speaker
    kinds = {_by_content(block) or speaker for block in objects(blocks)}
    return kinds.pop() if len(kinds) == 1 else speaker


def _enter(items: Any, steps: list[int | str]) -> tuple[Object, list[int | str]]:
    """The object at the first step, or the lone one that stands for a list, and the rest."""
    if steps and isinstance(index := steps[0], int):
        exists = isinstance(items, list) and index < len(items)
        return mapping(items[index]) if exists else {}, steps[1:]
    return mapping(items), steps


def _by_type(item: Object) -> str:
    kind = string(item.get("type"))
    if kind in _BY_TYPE:
        return _BY_TYPE[kind]
    if kind.endswith(("_call", "tool_use", "approval_request")):
        return _ARGUMENTS
    return _RESULT if kind.endswith(("_output", "_result")) and kind != "search_result" else ""


def _by_content(item: Object) -> str:
    kinds = (_BY_KEY.get(_folded(key), "") for key, value in item.items() if value)
    return _by_type(item) or next(filter(None, kinds), "")


def _folded(step: int | str) -> str:
    """One spelling for camelCase and snake_case."""
    return str(step).replace("_", "").lower()
