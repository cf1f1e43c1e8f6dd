"""pytest's entry point: the options, the marker and the `replay` fixture."""

from __future__ import annotations

import pytest

from replay_pytest.fixture import Replay
from replay_pytest.program import Program

_PROGRAM = pytest.StashKey[Program]()


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_PROGRAM] = program = Program()
    config.add_cleanup(program.stop)


@pytest.fixture
def replay(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Replay:
    """Gives `replay(FILE)`, which replays a bundle on the working tree and returns the run."""
    program = request.config.stash[_PROGRAM]
    return Replay(program, request.path.parent, lambda: tmp_path_factory.mktemp("replay"))
