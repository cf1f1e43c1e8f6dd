"""Keeps a fork's entropy in step with that of a process that imports its libraries itself.

The preload library numbers each draw, so a fork must pass over those that imports would have made.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Collection
from typing import Any

_SIZE_CLASSES = 61  # as in images/preload/entropy.c
_MOST_WORDS = 5000


class Draws:
    def __init__(self, native: Any, *, is_pinned: bool) -> None:
        self._native, self._is_pinned = native, is_pinned
        native.replay_draw_counts.restype = ctypes.POINTER(ctypes.c_uint64 * _SIZE_CLASSES)
        self._words: int | None = 0
        self._owed: dict[str, list[int]] = {}
        self._random: Any = None
        """The module, which a fork does not have in sys.modules until it imports it."""

    def _counts(self) -> Any:
        return self._native.replay_draw_counts().contents

    def mark(self) -> None:
        """Marks what has been drawn so far as coming before the agent's first line."""
        self._native.replay_mark_draws()
        self._marked, self._words = list(self._counts()), self._count_words()

    def can_follow_random(self) -> bool:
        return self._words is not None and self._words == self._count_words()

    def postpone(self, module: str) -> None:
        """Defers what has been drawn since the mark until the agent gets to this import."""
        more = [now - self._marked[index] for index, now in enumerate(self._counts())]
        if any(more):
            self._owed[module] = more
            self._native.replay_rewind_draws(False)

    def _fresh_random(self) -> Any:
        """The generator as it is when `random` has just been imported in this run."""
        self._native.replay_rewind_draws(True)
        generator = self._random.Random()
        self._native.replay_rewind_draws(False)
        return generator

    def _count_words(self) -> int | None:
        """How much the libraries have taken from `random`. None if one has seeded it."""
        self._random = sys.modules.get("random")
        if not self._random or not self._is_pinned:
            return 0
        reached, generator = self._random.getstate(), self._fresh_random()
        for count in range(_MOST_WORDS):
            if generator.getstate() == reached:
                return count
            generator.getrandbits(32)
        return None

    def reseed(self) -> None:
        if self._random:
            generator = self._fresh_random()
            for _ in range(self._words or 0):
                generator.getrandbits(32)
            self._random.setstate(generator.getstate())

    def pass_over(self, imported: Collection[str]) -> None:
        """Counts the postponed draws of these modules as made."""
        for name in [name for name in list(self._owed) if name in imported]:
            counts = self._counts()
            for index, more in enumerate(self._owed.pop(name, ())):
                counts[index] += more
