"""Leaves out of a request what earlier ones held, so that a conversation is written once.

The text gets a marker for its reader. The notes say where the markers are and what they stand for,
so no text of the run can be taken for one. Folding and unfolding must see the same requests in the
same order.
"""

import json
import os
from collections.abc import Callable
from itertools import groupby
from typing import Any

type Notes = dict[str, list[Any]]
type _Path = list[str | int]

_SMALLEST_REPEAT = 100
_SHORTEST_BEGINNING = 400
_BEGINS = "(begins as before) "


def _with_texts(value: Any, path: _Path, change: Callable[[str, _Path], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_texts(item, [*path, key], change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts(item, [*path, n], change) for n, item in enumerate(value)]
    return change(value, path) if isinstance(value, str) else value


def _field(path: _Path) -> tuple[str, ...]:
    return tuple(part for part in path if isinstance(part, str))


def _runs(numbers: list[int]) -> list[list[int]]:
    """Returns each run of consecutive numbers as its start and its length."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and sum(runs[-1]) == number:
            runs[-1][1] += 1
        else:
            runs.append([number, 1])
    return runs


class Folding:
    """Folds the requests of one run."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._count = 0
        self._last_texts: dict[tuple[str, ...], str] = {}

    def fold(self, document: Any) -> tuple[Any, Notes]:
        self._notes: Notes = {}
        if not isinstance(document, dict):
            return _with_texts(document, [], self._shortened), self._notes
        return {key: self._field(key, value) for key, value in document.items()}, self._notes

    def _field(self, key: str, value: Any) -> Any:
        is_list = isinstance(value, list)
        texts = list(map(json.dumps, value if is_list else [value]))
        may_fold = sum(map(len, texts)) >= _SMALLEST_REPEAT
        known = [self._numbers.get(text) if may_fold else None for text in texts]
        shown: list[Any] = []
        items = zip(value if is_list else [value], texts, known, strict=True)
        for is_new, group in groupby(items, key=lambda item: item[2] is None):
            if is_new:
                for item, text, _ in group:
                    self._numbers[text], self._count = self._count, self._count + 1
                    path: _Path = [key, len(shown)] if is_list else [key]
                    shown.append(_with_texts(item, path, self._shortened))
            else:
                numbers = [number for _, _, number in group if number is not None]
                self._notes.setdefault("repeats", []).append([key, len(shown), _runs(numbers)])
                shown.append(f"({len(numbers)} as before)" if is_list else "(as before)")
        return shown if is_list else shown[0]

    def _shortened(self, text: str, path: _Path) -> str:
        if len(text) < _SHORTEST_BEGINNING:
            return text
        last, self._last_texts[_field(path)] = self._last_texts.get(_field(path), ""), text
        size = len(os.path.commonprefix([last, text]))  # noqa: RUF071 (texts, not paths)
        if size < max(_SHORTEST_BEGINNING, len(last) // 2):
            return text
        self._notes.setdefault("continues", []).append([path, size])
        return _BEGINS + text[size:]


class Unfolding:
    """Gives back the requests that a `Folding` was given."""

    def __init__(self) -> None:
        self._values: list[Any] = []
        self._last_texts: dict[tuple[str, ...], str] = {}

    def unfold(self, shown: Any, notes: Notes) -> Any:
        self._repeats = {(key, place): runs for key, place, runs in notes.get("repeats", ())}
        self._continues = {tuple(path): size for path, size in notes.get("continues", ())}
        if not isinstance(shown, dict):
            return _with_texts(shown, [], self._whole)
        return {key: self._field(key, value) for key, value in shown.items()}

    def _field(self, key: str, shown: Any) -> Any:
        is_list, items = isinstance(shown, list), list[Any]()
        for place, item in enumerate(shown if is_list else [shown]):
            if runs := self._repeats.get((key, place)):
                items += (v for start, size in runs for v in self._values[start : start + size])
            else:
                items.append(_with_texts(item, [key, place] if is_list else [key], self._whole))
                self._values.append(items[-1])
        return items if is_list else items[0]

    def _whole(self, text: str, path: _Path) -> str:
        if size := self._continues.get(tuple(path)):
            text = self._last_texts[_field(path)][:size] + text.removeprefix(_BEGINS)
        if len(text) >= _SHORTEST_BEGINNING:
            self._last_texts[_field(path)] = text
        return text
