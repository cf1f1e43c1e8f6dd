"""Puts recorded text into generated Python, where it may stand only in a literal."""

import re
from pathlib import Path

from replay_runner.base.errors import InputError


def literal(text: str) -> str:
    """Returns text as a Python literal. `repr` escapes line breaks and all else that does not print."""
    quoted = repr(text)
    return quoted if '"' in text else f'"{quoted[1:-1]}"'


def identifier(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:60]


def check_name(path: Path) -> None:
    """Refuses a file name that pytest does not collect, since such a test would never fail."""
    if not re.fullmatch(r"(test_[^.]*|[^.]*_test)\.py", path.name):
        raise InputError(
            f"pytest would not find a test in {path.name}. "
            f"Give -o a name such as test_{identifier(path.stem).removeprefix('test_')}.py."
        )
