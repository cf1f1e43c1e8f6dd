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
_SENTENCE_END = re.compile(r"\w[.!?](?:\s|\Z)|[。\uff01\uff1f]")
_FEWEST_WORDS, _MANY_WORDS = 3, 8
_LABEL = re.compile(r"\W*([\w-]+)\W*")
_THINKING = re.compile(r"\A\s*<(think(?:ing)?|reasoning)>.*?</\1>", re.DOTALL)
_LONGEST_LABEL = 60


def numbers_in(text: str) -> list[str]:
    return sorted(set(_NUMBER.findall(text)))


def is_sentence(value: Any) -> bool:
    """Whether a value reads as sentences for a person, and not as code or as a label."""
    if not isinstance(value, str) or _CODE.search(value) or not _SENTENCE_END.search(value):
        return False
    return len(value.split(None, _FEWEST_WORDS)) >= _FEWEST_WORDS or not value.isascii()


def is_prose(value: Any) -> bool:
    """Whether a value is sentences, or too long to be one of a few choices."""
    is_long = isinstance(value, str) and len(value.split(None, _MANY_WORDS)) >= _MANY_WORDS
    return is_sentence(value) or (is_long and not _CODE.search(value))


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


def _json_in(text: str) -> Any:
    """Returns the object or the list that a text holds, also in a fence or after a sentence."""
    for opening, closing in ("{}", "[]") if text[:1] != "[" else ("[]", "{}"):
        part = text[text.find(opening) : text.rfind(closing) + 1] if opening in text else ""
        value = parse(part.encode(errors="replace"))
        if isinstance(value, dict) or (
            isinstance(value, list) and part in (*text.splitlines(), text)
        ):
            return value
    return None


def decision(call: ModelCall, is_wording: IsWording) -> str:
    """Returns the facts in an answer that a program reads: JSON, one word, or none at all. Else ""."""
    text = _THINKING.sub("", call.text).strip()
    if call.refused or not (text or call.tool_calls):
        return "(a refusal)" if call.refused else "(nothing)"
    if (value := _json_in(text)) is not None:
        return json.dumps(facts_in(value, is_wording), sort_keys=True, ensure_ascii=False)
    label = _LABEL.fullmatch(text) if len(text) < _LONGEST_LABEL and not call.tool_calls else None
    return label[1].casefold() if label else ""
