"""Where two trees of values differ."""

import enum
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import takewhile
from operator import eq
from typing import Any

from replay_mocks.matching.fields import MapEntries, Path


class _Absent(enum.Enum):
    ABSENT = enum.auto()


ABSENT = _Absent.ABSENT
_MOST_ALIGNED = 2000
_MAP_ORDER = "the entries have the form of a protobuf map, which has no order"
_PASSES_A_DESCRIPTOR = ["/proc/self/exe", "--codex-run-as-process-setup"]


@dataclass(frozen=True)
class Difference:
    path: Path
    recorded: Any
    replayed: Any
    reason: str = ""
    """Why it is tolerated, or why it cannot be."""
    replayed_without_noise: str | None = None
    """The replayed text with its tolerated values put back, so that only the change shows."""


def _opcodes(old: list[str], new: list[str]) -> list[tuple[str, int, int, int, int]]:
    """Returns difflib's opcodes. It is quadratic, so of long lists it gets only a short middle."""
    head = tail = 0
    if max(len(old), len(new)) > _MOST_ALIGNED:
        head = sum(takewhile(bool, map(eq, old, new)))
        tail = sum(takewhile(bool, map(eq, reversed(old[head:]), reversed(new[head:]))))
    old_end, new_end = len(old) - tail, len(new) - tail
    middle: Sequence[tuple[str, int, int, int, int]] = [
        ("replace", 0, old_end - head, 0, new_end - head)
    ]
    if max(old_end, new_end) - head <= _MOST_ALIGNED:
        middle = SequenceMatcher(None, old[head:old_end], new[head:new_end]).get_opcodes()
    return [
        ("equal", 0, head, 0, head),
        *((kind, a + head, b + head, c + head, d + head) for kind, a, b, c, d in middle),
        ("equal", old_end, len(old), new_end, len(new)),
    ]


def _align(recorded: list[Any], replayed: list[Any]) -> Iterator[tuple[int, Any, Any]]:
    """Pairs the items of two lists. A dropped item keeps its recorded index."""
    in_place = sum(map(eq, recorded, replayed))
    codes = [("equal", 0, len(recorded), 0, len(replayed))]
    if len(recorded) != len(replayed) or len(recorded) - in_place > 2:
        found = _opcodes(list(map(repr, recorded)), list(map(repr, replayed)))
        # Lists of one length are paired in place, unless one item was dropped and another added.
        shared = sum(end - start for kind, start, end, *_ in found if kind == "equal")
        if len(recorded) != len(replayed) or shared > in_place + 1:
            codes = found
    for _, old_start, old_end, new_start, new_end in codes:
        for offset in range(max(old_end - old_start, new_end - new_start)):
            old, new = old_start + offset, new_start + offset
            yield (
                old if old < old_end else new,
                recorded[old] if old < old_end else ABSENT,
                replayed[new] if new < new_end else ABSENT,
            )


def _is_reordered_required_list(path: Path, recorded: list[Any], replayed: list[Any]) -> bool:
    return (
        path[-1:] == ("required",)
        and all(isinstance(name, str) for name in recorded + replayed)
        and sorted(recorded) == sorted(replayed)
    )


def descriptor_place(items: list[Any]) -> int | None:
    """Returns the index of the argument that tells a self-restarting program a descriptor's number."""
    is_one = len(items) > 2 and items[:2] == _PASSES_A_DESCRIPTOR and str(items[2]).isdigit()
    return 2 if is_one else None


def leaves(
    recorded: Any, replayed: Any, path: Path = (), *, equal_too: bool = False
) -> Iterator[Difference]:
    """Yields each pair of values that differ, in the order of the recorded tree."""
    if not equal_too and recorded == replayed:
        return
    if isinstance(recorded, OrderedDict) and isinstance(replayed, OrderedDict):
        orders = [k for k in recorded if k in replayed], [k for k in replayed if k in recorded]
        if orders[0] != orders[1]:
            yield Difference(path, *orders, _MAP_ORDER if isinstance(recorded, MapEntries) else "")
    if isinstance(recorded, dict) and isinstance(replayed, dict):
        for key in recorded | replayed:
            old, new = recorded.get(key, ABSENT), replayed.get(key, ABSENT)
            if (
                "properties" in recorded
                and isinstance(old, list)
                and isinstance(new, list)
                and old != new
                and _is_reordered_required_list((*path, key), old, new)
            ):
                yield Difference((*path, key), old, new, "a schema's required names are a set")
            else:
                yield from leaves(old, new, (*path, key), equal_too=equal_too)
    elif isinstance(recorded, list) and isinstance(replayed, list):
        for index, old, new in _align(recorded, replayed):
            if old != new and index == descriptor_place(recorded) == descriptor_place(replayed):
                yield Difference((*path, index), old, new, "the number of a file descriptor")
            else:
                yield from leaves(old, new, (*path, index), equal_too=equal_too)
    else:
        yield Difference(path, recorded, replayed)


def distance(difference: Difference) -> int:
    """Roughly how many characters changed."""
    old, new = difference.recorded, difference.replayed
    if not (isinstance(old, str) and isinstance(new, str)):
        return sum(len(repr(side)) for side in (old, new) if side is not ABSENT)
    changed = set(old.split()) ^ set(new.split())
    return 1 + sum(map(len, changed)) + abs(len(old) - len(new))
