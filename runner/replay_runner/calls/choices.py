"""What a model decided in an answer, apart from the words in which it said so."""

import json
import re
from collections.abc import Callable
from typing import Any

from replay_runner.base.loose_json import parse
from replay_runner.calls.providers.shape import ModelCall

type IsWording = Callable[[str], bool]
"""Says of a field's name whether the user has declared its text to be wording."""

_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_CODE = re.compile(
    r"\A\s*(?:[{\[<]|```|(?i:select|insert|update|delete|drop|alter|create|truncate)\b)| --?[a-z]|&&"
)
_LABEL = re.compile(r"[\w-]+")
_FENCE = re.compile(r"\A```\w*\n(.*)```\Z", re.DOTALL)


def numbers_in(text: str) -> list[str]:
    return sorted(set(_NUMBER.findall(text)))


def is_prose(value: Any) -> bool:
    return isinstance(value, str) and len(value.split(None, 3)) >= 3 and not _CODE.search(value)


def facts_in(value: Any, is_wording: IsWording, name: str = "") -> Any:
    """Returns a JSON value with nothing left of its prose but the numbers."""
    if isinstance(value, dict):
        return {key: facts_in(item, is_wording, key) for key, item in value.items()}
    if isinstance(value, list):
        return [facts_in(item, is_wording, name) for item in value]
    if isinstance(value, str) and is_wording(name):
        return "…"
    return " ".join(["…", *numbers_in(value)]) if is_prose(value) else value


def tools_chosen(call: ModelCall, is_wording: IsWording) -> list[tuple[str, str]]:
    """Returns each tool's name with the facts in its arguments."""
    return sorted(
        (
            tool.name,
            json.dumps(facts_in(tool.arguments, is_wording), sort_keys=True, ensure_ascii=False),
        )
        for tool in call.tool_calls
    )


def decision(call: ModelCall, is_wording: IsWording) -> str:
    """Returns the facts in an answer that a program reads: JSON, or one bare word. Else ""."""
    text = _FENCE.sub(r"\1", call.text.strip())
    if isinstance(value := parse(text.encode(errors="replace")), dict | list):
        return json.dumps(facts_in(value, is_wording), sort_keys=True, ensure_ascii=False)
    return text.casefold() if _LABEL.fullmatch(text) else ""
