"""Redacts the texts of a trace entry: everything in it that is not a body."""

import contextlib
import os
from collections.abc import Callable, Iterable
from typing import Any

from pydantic import BaseModel

from replay_mocks.exchange import Body
from replay_runner.trace.events import Entry, Fact, Http
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.streams import Cue

# These hold the format's own words or digests, never the user's text.
STRUCTURAL = {"kind", "role", "code", "ending", "type", "sender", "change", "outcome", "parent",
               "stopped_by", "encoding", "method", "backend", "accepted_from", "chunks", "name",
               "image_digest", "runner_version", "answered_by", "factor", "kinds", "digest",
               "stamp"}  # fmt: skip
_WITHOUT_TEXT = int, float, Body, type(None)
"""Most fields are of these types, which are quicker to tell than a model."""
_FACTS_WITH_TEXT = (
    "hung up", "reachable", "given", "unwatched", "gap", "failure", "base url", "not held", "address",
    "certificate", "lock refused", "as recorded", "made and removed", "removed content", "time set",
    "overwritten content", "open content", "open file", "datagrams", "unseen write",
)  # fmt: skip


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, tuple):
        return tuple(_map_texts(item, change) for item in value)
    if isinstance(value, dict):
        return {change(key): _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, BaseModel):
        texts = {key: _map_texts(item, change) for key, item in value if key not in STRUCTURAL}
        return value.model_copy(update=texts)
    return value


def _collect(values: Iterable[Any], texts: list[str]) -> list[str]:
    """What `_map_texts` would visit, without the cost of copying."""
    for value in values:
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, tuple):
            _collect(value, texts)
        elif isinstance(value, dict):
            _collect(value.items(), texts)
        elif not isinstance(value, _WITHOUT_TEXT) and isinstance(value, BaseModel):
            _collect([item for key, item in vars(value).items() if key not in STRUCTURAL], texts)
    return texts


def _all_texts(entry: Entry) -> bytes:
    joined = "\0".join(_collect([entry], []))
    return os.fsencode(joined) + (b"" if joined.isascii() else joined.encode("latin-1", "replace"))


def _has_text(entry: Entry) -> bool:
    """Whether an entry can hold the user's text. Most facts cannot."""
    if not isinstance(entry, Fact) or entry.name in _FACTS_WITH_TEXT:
        return True
    return entry.name == "cue" and bool(Cue.parse(entry.value).typed)


def clean_entry(redactor: Redactor, entry: Entry, since: int = 0) -> Entry:
    """Replaces the secrets that are known so far."""
    return _cleaned(redactor, entry, _all_texts(entry), since) if _has_text(entry) else entry


def _cleaned(redactor: Redactor, entry: Entry, texts: bytes, since: int = 0) -> Entry:
    if redactor.clean(texts, since) == texts:
        return entry

    def change(text: str) -> str:
        if not text.isascii():
            with contextlib.suppress(UnicodeEncodeError):  # as a header is held
                text = redactor.clean(text.encode("latin-1"), since).decode("latin-1")
        return os.fsdecode(redactor.clean(os.fsencode(text), since))

    cleaned: Entry = _map_texts(entry, change)
    return cleaned


def redact_entry(redactor: Redactor, entry: Entry) -> Entry:
    """Redacts an entry's texts. Each body must have been through the redactor by itself."""
    redactor.scan_entry(texts := _all_texts(entry))
    if isinstance(entry, Http) and entry.messages:
        messages = list(entry.messages)
        for sender in ("agent", "server"):
            places = [n for n, message in enumerate(messages) if message.sender == sender]
            bodies = redactor.messages([messages[n].body.read() for n in places])
            for n, data in zip(places, bodies, strict=True):
                messages[n] = messages[n].model_copy(update={"body": Body(data)})
        entry = entry.model_copy(update={"messages": tuple(messages)})
    return _cleaned(redactor, entry, texts) if _has_text(entry) else entry
