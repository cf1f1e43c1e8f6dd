"""The pytest plugin of Replay Runner. It leaves all running and judging to the `replay` program.

`Replay` and `Run` are public, for annotations. The modules are internal.
"""

from replay_pytest.fixture import Replay, Run

__all__ = ["Replay", "Run"]
