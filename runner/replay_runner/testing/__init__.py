"""The pytest plugin. `Replay` and `Run` are public, for annotations, and load on first use."""

from typing import TYPE_CHECKING

__all__ = ["Replay", "Run"]

if TYPE_CHECKING:
    from replay_runner.testing.assertions import Run
    from replay_runner.testing.replaying import Replay
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "assertions" if name == "Run" else "replaying"
        return getattr(import_module(f"{__name__}.{module}"), name)
