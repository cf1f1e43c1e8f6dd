"""Regular expressions that are compiled at their first use. A run needs few of the hundreds that we have."""

import re
from typing import Any, cast


class _Pattern:
    def __init__(self, pattern: str | bytes, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # copying and pickling look for these before any attribute is set
            raise AttributeError(name)
        vars(self)[name] = found = getattr(re.compile(self.pattern, self._flags), name)
        return found


def compile[T: (str, bytes)](pattern: T, flags: int = 0) -> re.Pattern[T]:
    """Returns what has a compiled pattern's methods. The functions of `re` do not take it."""
    return cast(re.Pattern[T], _Pattern(pattern, flags))
