"""Reads a tool's reply: its error, its shape, and the ids that it hands out."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from replay_mocks.codecs import jsonrpc
from replay_mocks.codecs.jsonrpc import Message
from replay_runner.base.loose_json import mapping
from replay_runner.workflows.contracts.format import Failure, Json, Shape

_ID = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{8,}", re.ASCII)
_RANDOM_KEY = re.compile(r"[0-9a-fA-F-]{32,}")
_VALUES = "content", "structuredContent"
_DEEPEST = 64
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def failure_of(reply: Message) -> Failure | None:
    if "error" in reply:
        error = mapping(reply["error"])
        code = error.get("code")
        return Failure(code=code if isinstance(code, int) else 0, message=str(error.get("message")))
    if jsonrpc.result(reply).get("isError") is not True:
        return None
    blocks = map(mapping, as_list(jsonrpc.result(reply).get("content")))
    return Failure(message="\n".join(str(block["text"]) for block in blocks if "text" in block))


def _step(key: str) -> str:
    if _RANDOM_KEY.fullmatch(key):
        return ".*"
    return f".{key}" if re.fullmatch(r"[\w-]+", key) else f"[{json.dumps(key)}]"


def _walk(path: str, value: Any, depth: int = 0) -> Iterator[tuple[str, str, Any]]:
    yield path, _TYPES.get(type(value), "number"), value
    if depth < _DEEPEST:
        for key, member in mapping(value).items():
            yield from _walk(path + _step(key), member, depth + 1)
        for member in as_list(value):
            yield from _walk(f"{path}[]", member, depth + 1)


def _unpacked(text: Any) -> Any:
    """Parses a text that is a JSON object or array, since most servers return their JSON as text."""
    try:
        value = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return text
    return value if isinstance(value, dict | list) else text


def _fields(result: Json) -> Iterator[tuple[str, str, Any]]:
    for block in map(mapping, as_list(result.get("content"))):
        yield "content[]", str(block.get("type")), None
        if "text" in block:
            yield from _walk("content[].text", _unpacked(block["text"]))
    if result.get("structuredContent") is not None:
        yield from _walk("structuredContent", result["structuredContent"])


def merged(shapes: Iterable[Shape]) -> Shape:
    types: dict[str, set[str]] = defaultdict(set)
    for shape in shapes:
        for path, found in shape.items():
            types[path].update(found)
    return {path: tuple(sorted(types[path])) for path in sorted(types)}


def values_of(result: Json) -> Json:
    return {key: result[key] for key in _VALUES if result.get(key) is not None}


def shape_of(result: Json) -> Shape:
    return merged({path: (kind,)} for path, kind, _ in _fields(result))


def ids_in(result: Json) -> dict[str, list[str]]:
    """The words that might be ids, by path."""
    found: dict[str, list[str]] = defaultdict(list)
    for path, _, value in _fields(result):
        if isinstance(value, str):
            found[path] += _ID.findall(value)
    return found


def words_like_ids(value: Any) -> set[str]:
    texts = (leaf for _, _, leaf in _walk("", value) if isinstance(leaf, str))
    return {word for text in texts for word in _ID.findall(text)}


def substituted(value: Any, replacements: Mapping[str, str]) -> Any:
    """Replaces whole words, in every text of a JSON value."""
    if isinstance(value, dict):
        return {key: substituted(member, replacements) for key, member in value.items()}
    if isinstance(value, list):
        return [substituted(member, replacements) for member in value]
    if not (isinstance(value, str) and replacements):
        return value
    words = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(rf"(?<![\w-])(?:{words})(?![\w-])", lambda word: replacements[word[0]], value)
