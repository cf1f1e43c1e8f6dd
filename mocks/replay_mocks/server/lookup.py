"""Finds the recorded calls that ask the same as a live one, or else the nearest."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from replay_mocks.matching.differences import ABSENT, Difference, distance, leaves
from replay_mocks.matching.fields import Number, body_fields, by_value, path_text

REMEDY = "Record it, and give the mock that trace too."
_LONGEST_VALUE = 200
_MOST_DIFFERENCES_NAMED = 3


def tree(document: Any) -> Any:
    """JSON by value: `1` equals `1.0`, but not `true`."""
    return by_value(body_fields(json.dumps(document).encode()))


def shown(value: Any) -> str:
    def plain(other: Any) -> Any:
        return json.loads(other.text) if isinstance(other, Number) else repr(other)

    text = "nothing" if value is ABSENT else json.dumps(value, default=plain, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "…"


def contains(whole: Any, part: Any) -> bool:
    """Tables may have more keys than `part` names. All else is equal."""
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    return bool(whole == part)


class Lookup:
    """Holds what each recorded call asked. A call is known by its index."""

    def __init__(self, questions: Sequence[Any], placeholder_prefix: str) -> None:
        self.questions = questions
        self._placeholder = re.compile(re.escape(placeholder_prefix) + r"\w+", re.ASCII)
        self._turns: Counter[tuple[int, ...]] = Counter()

    def _is_other_secret(self, recorded: Any, live: Any) -> bool:
        """Whether the values differ only in a secret. The recorded secret is gone, so any may stand in."""
        if not isinstance(recorded, str) or not self._placeholder.search(recorded):
            return False
        if self._placeholder.fullmatch(recorded):
            return live is ABSENT or isinstance(live, str)
        pattern = r"\S+".join(map(re.escape, self._placeholder.split(recorded)))
        return isinstance(live, str) and bool(re.fullmatch(pattern, live))

    def differences(self, recorded: Any, live: Any) -> Iterator[Difference]:
        for found in leaves(recorded, live):
            if not (found.reason or self._is_other_secret(found.recorded, found.replayed)):
                yield found

    def is_same(self, recorded: Any, live: Any) -> bool:
        return next(self.differences(recorded, live), None) is None

    def equal(self, live: Any) -> list[int]:
        """Returns the indexes of equal calls. Exact ones win, for a client that sends placeholders."""
        recorded = self.questions
        exact = [index for index, known in enumerate(recorded) if known == live]
        return exact or [index for index, known in enumerate(recorded) if self.is_same(known, live)]

    def take_turn(self, equal: Sequence[int]) -> int:
        """Returns the next of these equal calls: each in order, and then the last again."""
        turn = self._turns[tuple(equal)]
        self._turns[tuple(equal)] += 1
        return equal[min(turn, len(equal) - 1)]

    def nearest(self, live: Any, unlike: Sequence[tuple[bool, ...]]) -> tuple[int, str]:
        """Returns the nearest call, and how it differs.

        `unlike` has, for each call, whether it differs in what counts for more than its distance.
        """
        distances = (sum(map(distance, self.differences(q, live))) for q in self.questions)
        *_, index = min(zip(unlike, distances, count()))
        return index, self.explain(self.questions[index], live)

    def explain(self, recorded: Any, live: Any) -> str:
        found = list(self.differences(recorded, live))
        named = [
            f"{path_text(d.path)}: recorded {shown(d.recorded)}, got {shown(d.replayed)}"
            for d in found[:_MOST_DIFFERENCES_NAMED]
        ]
        more = len(found) - len(named)
        return "; ".join(named) + (f"; and {more} more" if more else "")
