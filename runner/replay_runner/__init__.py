"""Record an agent's run, then replay it in a sandbox. See docs/api.md.

The names in `__all__` are public, and load on first use. The modules are internal.
"""

from typing import TYPE_CHECKING

__all__ = ["Divergence", "ReplayError", "Report", "Trace", "diff", "open_trace", "record", "run"]

if TYPE_CHECKING:
    from replay_runner.api.calls import diff, open_trace, record, run
    from replay_runner.api.values import Divergence, Report, Trace
    from replay_runner.base.errors import ReplayError
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "base.errors" if name == "ReplayError" else "api.values"
        return getattr(
            import_module(f"{__name__}.{'api.calls' if name.islower() else module}"), name
        )

    def __dir__() -> list[str]:
        return __all__
