"""Finds the line at which a saved baseline is no longer what was written.

The checks cover values and not their layout, so other line ends, a formatter or a comment do no harm.
"""

import base64
import hashlib
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from replay_runner.base.errors import InputError
from replay_runner.base.locations import SAVED_DETAILS

_CONFLICT = re.compile(r"^(?:<{7}|>{7})(?: |$)", re.MULTILINE)
_DEEPEST = 100
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def problem(path: Path, line: int, what: str) -> InputError:
    name = path.name.removesuffix(".yaml").removesuffix(SAVED_DETAILS)
    folder = path.parent.name
    return InputError(
        f"{folder}/{path.name}:{line}: {what}. Take both of its files from one commit, as in "
        f"`git checkout HEAD -- {folder}/{name}.yaml {folder}/{name}{SAVED_DETAILS}`. To change a "
        "baseline, change the agent, and run `replay sweep` and `replay accept`."
    )


def text_of(path: Path, data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeError:
        raise problem(path, 1, "the file is not UTF-8") from None
    if conflict := _CONFLICT.search(text.replace("\r", "")):
        line = conflict.string.count("\n", 0, conflict.start()) + 1
        raise problem(path, line, "a merge left a conflict here")
    return text


def digest_of(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=repr, skipkeys=True).encode()).hexdigest()[:24]


def _marks(path: Path, text: str) -> Iterator[tuple[int, int]]:
    """Yields the line and a byte of checksum for each line of each value, and for each collection."""
    depth = 0
    for event in yaml.parse(text, _LOADER):
        assert event.start_mark and event.end_mark
        line, last = event.start_mark.line + 1, event.end_mark.line + 1
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if isinstance(event, yaml.AliasEvent) or depth > _DEEPEST:
            raise problem(path, line, "this line was edited by hand")
        pieces = [str(depth)]
        if isinstance(event, yaml.ScalarEvent):
            line, pieces = line + (event.style == "|"), event.value.split("\n")
        for number, piece in enumerate(pieces):
            yield min(line + number, last), zlib.crc32(piece.encode()) & 0xFF


def of_text(path: Path, text: str) -> dict[str, str]:
    marks = bytes(mark for _, mark in _marks(path, text))
    digest = digest_of(yaml.load(text, _LOADER))
    return {"digest": digest, "marks": base64.b64encode(marks).decode()}


def checked_text(path: Path, text: str, checks: dict[str, str]) -> Any:
    """Returns the document in the text, if it is the one that these checks were made for."""
    try:
        found = list(_marks(path, text))
        document = yaml.load(text, _LOADER)
    except (yaml.YAMLError, ValueError) as error:
        mark, position = getattr(error, "problem_mark", None), getattr(error, "position", 0)
        line = mark.line if mark else text.count("\n", 0, position)
        why = getattr(error, "problem", "") or str(error).partition("\n")[0]
        raise problem(path, line + 1, f"this is not YAML ({why})") from None
    if digest_of(document) != checks["digest"]:
        pairs = zip(found, base64.b64decode(checks["marks"]), strict=False)
        line = next((line for (line, mark), written in pairs if mark != written), 1)
        raise problem(path, line, "this line was edited by hand, or merged from another version")
    return document


def checked_details(path: Path, text: str) -> dict[str, Any]:
    try:
        details: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise problem(path, getattr(error, "lineno", 1), "this is not JSON") from None
    checks = details.get("checks") if isinstance(details, dict) else None
    if not isinstance(checks, dict):
        raise problem(path, 1, "these are not the details of a baseline")
    for name in dict.fromkeys([*details, *checks]):
        if name != "checks" and checks.get(name) != digest_of(details.get(name)):
            line = text.count("\n", 0, max(text.find(f'"{name}":'), 0)) + 1
            raise problem(
                path, line, "this line was edited by hand, or merged from another version"
            )
    return details
