"""Background tasks whose failures are not lost."""

import asyncio
from collections.abc import Coroutine
from typing import Any

_running: set[asyncio.Task[None]] = set()


def _finished(task: asyncio.Task[None]) -> None:
    _running.discard(task)
    if not task.cancelled() and (error := task.exception()):
        task.get_loop().call_exception_handler({"message": "a task failed", "exception": error})


def spawn(work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """Starts a task whose error goes to the loop's exception handler at once."""
    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(_finished)
    return task
