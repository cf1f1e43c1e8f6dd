"""Says in words how a run ended."""

from replay_runner.trace.events import Exit

_STOPPED = {
    "time": "stopped at the time limit",
    "memory": "stopped at the memory limit",
    "processes": "stopped at the process limit",
    "interrupt": "interrupted",
    "deadlock": "stopped while waiting for something that could never come",
    "replay": "ended by the replay, as it is a server",
    "end": "stopped where the minimized trace ends",
}


def outcome(event: Exit | None) -> str:
    if event is None:
        return "no exit was recorded"
    if event.stopped_by:
        return _STOPPED[event.stopped_by]
    return f"exit status {event.status}" + (f", {event.exception}" if event.exception else "")
