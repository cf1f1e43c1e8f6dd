"""What the init reports of a running agent, without being asked."""

import ipaddress
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

UNIX = "unix:"


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified


def address_of(host: str, port: int) -> str:
    """Returns `host:port`. A Unix socket has no port, and its host is `unix:` and its path."""
    if host.startswith(UNIX):
        return host
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    is_whole = address.startswith(UNIX) or not port.isdecimal()
    return (address, 0) if is_whole else (host.strip("[]"), int(port))


def plain_host(host: str) -> str:
    """Spells a host as a sandbox reports it, where `localhost` has one address."""
    host = host.lower().removesuffix(".")
    return "127.0.0.1" if host in ("localhost", "::1") else host


@dataclass(frozen=True)
class Attempt:
    """A connect() that waits for `Sandbox.decide`."""

    id: int
    host: str
    port: int
    process: int
    thread: int
    program: str
    blocking: bool
    task: int = 0
    is_watched: bool = False
    """It was made on the host, to a real address."""
    dialled: str = ""
    """The IP address, or the Unix socket's path."""
    way: str = ""
    """The address to which the socket is bound. For a Unix socket, the name of a listener that leads
    to the connection which the init has made."""
    thread_number: int = 0
    """The thread's turn among those of its process; 0 for the main one."""
    where: str = ""
    """The agent's own line that made it, which the answerer adds."""

    @property
    def address(self) -> str:
        return address_of(self.host, self.port)


@dataclass(frozen=True)
class Spawn:
    """A child whose parent will talk to it. Its execve() waits for `Sandbox.decide_spawn`."""

    id: int
    parent: int
    command: tuple[str, ...]
    variables: dict[str, str]
    """Those in which its environment differs from the agent's."""
    exists: bool


class Observer(Protocol):
    def on_output(self, stream: int, data: bytes) -> None: ...
    def on_input_taken(self) -> None: ...
    def on_lookup(self, lookup: int, name: str) -> None: ...
    def on_connect(self, attempt: Attempt) -> None: ...
    def on_abandoned(self, attempt_id: int) -> None: ...
    def on_own_port(self, port: int) -> None: ...
    def on_blocked(self, address: str, protocol: str, process: int, program: str) -> None: ...
    def on_touch(self, path: str, process: int, program: str, thread: int) -> None: ...
    def on_spawn(self, child: Spawn) -> None: ...
    def on_owner(self, process: int, tap: int) -> None: ...


def notify(
    observer: Observer, verb: str, words: list[str], data: bytes, environment: Mapping[str, str]
) -> None:
    if verb == "output":
        observer.on_output(int(words[0]), data)
        return
    program, _, subject = os.fsdecode(data).rpartition("\0")
    match verb:
        case "input-taken":
            observer.on_input_taken()
        case "resolve":
            observer.on_lookup(int(words[0]), subject)
        case "connect":
            attempt_id, process, thread, port, blocking, task, is_watched, turn = map(int, words)
            program, host, dialled, way = os.fsdecode(data).split("\0")
            attempt = Attempt(
                attempt_id, host, port, process, thread, program, bool(blocking), task,
                bool(is_watched), dialled, way, turn,
            )  # fmt: skip
            observer.on_connect(attempt)
        case "spawn":
            spawn_id, parent, exists, count = map(int, words)
            strings = os.fsdecode(data).split("\0")[:-1]
            pairs = (entry.partition("=")[::2] for entry in strings[count:])
            variables = {name: value for name, value in pairs if environment.get(name) != value}
            observer.on_spawn(
                Spawn(spawn_id, parent, tuple(strings[:count]), variables, bool(exists))
            )
        case "owner":
            observer.on_owner(int(words[0]), int(words[1]))
        case "abandoned":
            observer.on_abandoned(int(words[0]))
        case "own-port":
            observer.on_own_port(int(words[0]))
        case "blocked":
            address = subject if words[2] == "0" else f"{subject}:{words[2]}"
            observer.on_blocked(address, words[1], int(words[0]), program)
        case "touch":
            observer.on_touch(subject, int(words[0]), program, int(words[1]))
