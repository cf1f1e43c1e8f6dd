"""Reads a JSON or JSON-lines file as its fields, and finds what differs beside them."""

import json
import re
from dataclasses import dataclass
from typing import Any

from replay_mocks.matching.fields import Number, body_fields

_TOKEN = re.compile(r'("(?:[^"\\]|\\.)*+"|[\w.+-]+)')


@dataclass(frozen=True, eq=False, repr=False)
class SpelledNumber(Number):
    """A number that equals only its own spelling, since `1250.0` is read as another type than `1250`."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Number) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)


def _spelled(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _spelled(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_spelled, value))
    return SpelledNumber(value.value, value.text) if isinstance(value, Number) else value


def document(data: bytes) -> Any:
    """Returns a JSON object or array, and None for anything else."""
    value = body_fields(data)
    return _spelled(value) if isinstance(value, dict | list) else None


def lines(data: bytes) -> list[Any] | None:
    """Returns the document on each line, or None if some line has none."""
    documents = []
    for line in data.removesuffix(b"\n").split(b"\n"):
        if (value := document(line)) is None:
            return None
        documents.append(value)
    return documents


def other_layout(recorded: str, replayed: str) -> tuple[str, str] | None:
    """Returns the first piece that two texts with the same fields space or escape differently."""
    olds, news = _TOKEN.split(recorded), _TOKEN.split(replayed)
    if len(olds) != len(news):  # a rule has ignored a field that only one of them has
        return None
    for index, (old, new) in enumerate(zip(olds, news, strict=True)):
        is_string = old.startswith('"') and new.startswith('"')
        if old != new and (not index % 2 or (is_string and json.loads(old) == json.loads(new))):
            around = slice(max(index - 2, 0), index + 3)
            return "".join(olds[around]), "".join(news[around])
    return None
