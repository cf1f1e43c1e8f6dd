"""The types of what images/preload/guest.c puts among a guest's globals."""

from collections.abc import Callable

ask_runner: Callable[[bytes], bytes]
tell_runner: Callable[[bytes], None]
set_aside: Callable[[int], int]
"""Takes an `enum aside` for this thread, and returns the one that it had."""
await_step: Callable[[int], int]
"""Takes the `enum source_kind` of the calls that are to ask whether they make the step, or 0."""
