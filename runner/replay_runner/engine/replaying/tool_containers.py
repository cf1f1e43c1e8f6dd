"""Starts a replay's tool containers, and waits until each is ready."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from replay_runner.base.config import ContainerSettings
from replay_runner.base.errors import MachineError
from replay_runner.sandbox.backend import Backend
from replay_runner.sandbox.layout import Layout
from replay_runner.sandbox.sandbox import Sandbox

if TYPE_CHECKING:
    from replay_runner.sandbox.containers import ToolContainer

_RETRY = 0.05


def prepare(
    backend: Backend, declared: Sequence[ContainerSettings], root: Path
) -> list["ToolContainer"]:
    if not declared:
        return []
    from replay_runner.sandbox.containers import ToolContainer
    from replay_runner.sandbox.docker import DockerBackend

    assert isinstance(backend, DockerBackend)
    return [ToolContainer(backend, settings, root) for settings in declared]


async def _wait_for(container: "ToolContainer", sandbox: Sandbox) -> None:
    settings, problem = container.settings, "exited before it was ready"
    port = settings.port_inside
    try:
        async with asyncio.timeout(settings.timeout):
            while not await asyncio.to_thread(container.has_exited):
                if await sandbox.dial(0, port) and await asyncio.to_thread(container.passes_check):
                    sandbox.reserve_port(port)
                    return
                await asyncio.sleep(_RETRY)
    except TimeoutError:
        problem = f"was not ready on port {port} within {settings.timeout:g} s"
    said = await asyncio.to_thread(container.last_words)
    raise MachineError(
        f"the tool container for {settings.address} {problem}. Check its `command`, "
        "`container_port`, `ready` and `timeout` in replay.toml."
        + (f" It said:\n{said}" if said else "")
    )


@contextlib.asynccontextmanager
async def running(
    containers: Sequence["ToolContainer"], sandbox: Sandbox, layout: Layout
) -> AsyncIterator[None]:
    try:
        for container in containers:
            container.start(layout)  # not on a thread, so that no removal can overtake it
        for container in containers:
            await _wait_for(container, sandbox)
        yield
    finally:
        for container in containers:
            container.remove()
