"""What an agent's output says, as the verdict compares it."""

from replay_runner.trace.reader import Trace


def compared_output(trace: Trace) -> bytes:
    return trace.stream_bytes("stdout")
