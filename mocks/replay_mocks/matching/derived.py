"""Recognises a version 5 uuid that was worked out from an id that the agent made up."""

import re
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from replay_mocks.matching.fields import Path

_UUID = "[0-9a-f]{8}-[0-9a-f]{4}-%s[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"
_DERIVED = re.compile(rf"([\w-]{{0,32}}?)({_UUID % 5})")
_RANDOM = re.compile(_UUID % "[147]")
_NAMESPACES = (uuid.NAMESPACE_OID, uuid.NAMESPACE_URL, uuid.NAMESPACE_DNS)
_MOST_TEXTS = 16


def ids_in(recorded: Any, replayed: Any) -> tuple[str, str] | None:
    """The two uuids, if each value is one, behind the same prefix."""
    if not (isinstance(recorded, str) and isinstance(replayed, str)):
        return None
    old, new = _DERIVED.fullmatch(recorded), _DERIVED.fullmatch(replayed)
    return (old[2], new[2]) if old and new and old[1] == new[1] and old[2] != new[2] else None


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _texts(member)


def texts_beside(tree: Any, path: Path) -> list[str]:
    """Returns the texts of the object that has a value at this path."""
    try:
        for key in path[:-1]:
            tree = tree[key]
    except (LookupError, TypeError):
        return []
    return [text for text, _ in zip(_texts(tree), range(_MOST_TEXTS), strict=False)]


def _derivations(source: str, texts: list[str]) -> Iterator[str]:
    spaces = [uuid.uuid5(namespace, source) for namespace in _NAMESPACES]
    yield from map(str, spaces)
    for space in (uuid.UUID(source), *spaces):
        yield from (str(uuid.uuid5(space, text.encode("utf-8", "replace"))) for text in texts)


def source_of(
    ids: tuple[str, str],
    bound: Iterable[tuple[str, str]],
    old_texts: list[str],
    new_texts: list[str],
) -> str:
    """The recorded id from whose pair both follow by the same steps, or ""."""
    for old, new in bound:
        is_random = _RANDOM.fullmatch(old) and _RANDOM.fullmatch(new)
        if is_random and ids in zip(
            _derivations(old, old_texts), _derivations(new, new_texts), strict=False
        ):
            return old
    return ""
