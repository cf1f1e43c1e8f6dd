"""Finds what can be left out, by trying to leave out much at once and halving what cannot go."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence


def needed[T](groups: Iterable[Sequence[T]], cut: Callable[[Sequence[T]], bool]) -> list[T]:
    """Returns what `cut` cannot leave out for good. Large cuts come first, should time run out."""
    kept: list[T] = []
    queue = deque(group for group in groups if group and not cut(group))
    while queue:
        group = queue.popleft()
        if len(group) == 1:
            kept += group
            continue
        first, second = group[: len(group) // 2], group[len(group) // 2 :]
        if cut(first):
            queue.append(second)  # the two together could not go
            continue
        queue.append(first)
        if not cut(second):
            queue.append(second)
    return kept
