"""What a backend must do: start the init in a sandbox that has no network, and end it."""

import socket
from dataclasses import dataclass, field
from typing import Protocol

from replay_runner.base.errors import ReplayError
from replay_runner.sandbox.layout import Layout


@dataclass(frozen=True)
class Image:
    digest: str
    environment: dict[str, str] = field(default_factory=dict)


class Bridge(Protocol):
    """The way to a sandbox that shares no files or sockets with us. It has its own proxy."""

    control: socket.socket
    proxy: socket.socket

    @property
    def is_intact(self) -> bool: ...

    def lost(self) -> ReplayError: ...

    def send_files(self) -> None: ...

    def fetch_files(self) -> None: ...


class Backend(Protocol):
    """Runs one sandbox. Its methods block."""

    name: str
    sandbox_id: str
    """What its containers are labelled with."""
    has_strays: bool
    """Whether the engine may hold containers of ours that will not go by themselves."""

    @property
    def bridge(self) -> Bridge | None: ...

    def find_image(self, reference: str) -> Image: ...

    def start(self, layout: Layout) -> None: ...

    def failure(self) -> str | None:
        """Why the sandbox has ended, or None while it runs."""

    def stop(self) -> None:
        """Leaves no process or container. Safe to call at any time, and twice."""
