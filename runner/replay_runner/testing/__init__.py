"""What the pytest plugin asks of the runner. `Replay` and `Run` are the plugin's, for annotations."""

from typing import TYPE_CHECKING

__all__ = ["Replay", "Run"]

if TYPE_CHECKING:
    from replay_pytest import Replay, Run
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        import replay_pytest  # it needs pytest, which the runner does not

        return getattr(replay_pytest, name)
