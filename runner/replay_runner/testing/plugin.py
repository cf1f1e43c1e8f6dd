"""pytest loads this in every project that has the runner installed, so it imports nothing of ours."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from replay_runner.testing.replaying import Replay


@pytest.fixture
def replay(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> "Replay":
    """Gives `replay(FILE)`, which replays a bundle on the working tree and returns the run."""
    from replay_runner.testing.replaying import Replay

    return Replay(request.path.parent, lambda: tmp_path_factory.mktemp("replay"))
