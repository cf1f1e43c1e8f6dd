"""Puts the recorded id of a git object in the place of a replayed one that means the same."""

import re
from collections import defaultdict
from collections.abc import Mapping

from replay_mocks.matching.variations import Explained

_SHORTEST = 7
_ID = re.compile(rf"(?<![0-9a-f])[0-9a-f]{{{_SHORTEST},64}}(?![0-9a-f])")
_REASON = "the id of a git object that means the same in each run"


class ObjectIds:
    def __init__(self, same: Mapping[str, str]) -> None:
        """`same` maps each replayed id to the recorded id."""
        self._pairs: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for new, old in same.items():
            self._pairs[new[:_SHORTEST]].append((new, old))

    def as_recorded(self, recorded: str, replayed: str) -> Explained:
        """Puts in each recorded id, whole or short, but only where the recorded text has that id."""
        explained = Explained(replayed)

        def replaced(found: re.Match[str]) -> str:
            short = found[0]
            for new, old in self._pairs.get(short[:_SHORTEST], ()):
                if new.startswith(short) and (was := old[: len(short)]) in recorded:
                    explained.differences.append((was, short, _REASON))
                    return was
            return short

        if self._pairs:
            explained.replayed = _ID.sub(replaced, replayed)
        return explained
