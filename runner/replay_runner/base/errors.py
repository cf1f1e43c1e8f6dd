"""Errors that are shown to the user. Each says what is wrong and what to do about it."""


class ReplayError(Exception):
    exit_status = 3


class InputError(ReplayError):
    """Bad usage, configuration or input."""

    exit_status = 2


class PastLimit(InputError):
    """A run holds more than docs/limits.md allows."""


class MachineError(ReplayError):
    """The machine or the runner failed."""


class DamagedTrace(InputError):
    def __init__(self, trace_id: str, problem: str) -> None:
        super().__init__(
            f"trace {trace_id} is damaged: {problem}. Restore its folder from a copy, "
            "or record the run again."
        )
        self.problem = problem
