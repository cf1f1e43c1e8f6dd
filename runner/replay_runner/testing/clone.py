"""Enters the project in which a fixture is replayed."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest import mock


@contextlib.contextmanager
def entered(root: Path) -> Iterator[None]:
    """Enters the project's folder. If no environment is active, that of pytest comes first in PATH."""
    search_path = os.environ.get("PATH", os.defpath).split(":")
    beside_pytest = os.path.dirname(sys.executable)
    if beside_pytest not in search_path and "VIRTUAL_ENV" not in os.environ:
        search_path.insert(0, beside_pytest)
    with contextlib.chdir(root), mock.patch.dict(os.environ, PATH=":".join(search_path)):
        yield
