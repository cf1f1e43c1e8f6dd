"""A sandbox as the runner sees it: started once, then run and reset any number of times."""

import asyncio
import contextlib
import errno
import os
import socket
import stat
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from replay_runner.base import debug_log
from replay_runner.base.errors import InputError, MachineError
from replay_runner.base.folders import listen_at
from replay_runner.base.ipc import FramedStream
from replay_runner.sandbox import host
from replay_runner.sandbox.backend import Backend
from replay_runner.sandbox.layout import Layout
from replay_runner.sandbox.observer import Observer, notify
from replay_runner.sandbox.spec import RunSpec, Start, joined

_START_TIMEOUT = 60
_NANOSECONDS = 1_000_000_000
# The runner's own system may number these differently.
_ON_LINUX = {errno.ETIMEDOUT: 110, errno.ECONNREFUSED: 111, errno.EHOSTUNREACH: 113}

type _Reply = tuple[list[str], bytes]


@dataclass(frozen=True)
class Ended:
    status: int
    limit: str = ""
    left_running: tuple[str, ...] = ()
    template_report: bytes = b""
    """If there is one, the process lives on as the sandbox's template."""
    signal: int = field(default=0, compare=False)


@dataclass(frozen=True)
class Idle:
    """Every thread in the sandbox is waiting."""

    next_timer: float | None
    """Seconds until the first of them wakes by itself."""
    unknown_timer: bool
    """A timer runs that the sandbox cannot move, so time cannot be skipped."""
    signature: int = 0
    """The same in two reports only if no thread ran between them."""


class Sandbox:
    """Drives a sandbox's init, and passes the init's reports to an observer."""

    def __init__(self, backend: Backend, layout: Layout) -> None:
        self._backend, self._bridge = backend, backend.bridge
        self._layout = layout
        self._stream = FramedStream(self._receive, self._lost)
        self._replies: dict[str, deque[asyncio.Future[_Reply]]] = defaultdict(deque)
        self._observer: Observer | None = None
        self._error: MachineError | None = None
        self._starting: asyncio.Future[None] | None = None
        self._control: socket.socket | None = None
        self._pristine: list[str] = []
        self.handlers: dict[str, Callable[[list[str], bytes], None]] = {}
        """By verb, what hears the init's reports in place of the observer. A reset empties it."""
        self.readings = b""
        """What the last run's programs read from their clocks."""
        self.observations = self.observations_of_template = b""
        """The last run's log of waits, readings and draws, and that of the run that became the template."""
        self.inputs: list[bytes | None] = []
        """The paths that the last run and its template asked about. None stands for notes with a gap."""
        self._inputs_of_template: list[bytes | None] = []
        self.agent_process = 0
        self.on_skipped: Callable[[float], None] = lambda _: None
        """Hears how far a skip went, before any report of what the agent did next."""

    async def start(self) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.ExitStack() as stack:
            if not self._bridge:
                address = self._layout.run_folder / "control.sock"
                listener = stack.enter_context(listen_at(address, socket.SOCK_STREAM))
                listener.setblocking(False)

            async def connect() -> None:
                ready, bridge = self._expect("ready"), self._bridge
                self._control = bridge.control if bridge else (await loop.sock_accept(listener))[0]
                await loop.create_unix_connection(lambda: self._stream, sock=self._control)
                await ready

            self._starting = loop.run_in_executor(None, self._backend.start, self._layout)
            await asyncio.shield(self._starting)
            connected = asyncio.ensure_future(connect())
            deadline = loop.time() + _START_TIMEOUT
            try:
                while not (await asyncio.wait([connected], timeout=0.1))[0]:
                    failure = await asyncio.to_thread(self._backend.failure)
                    if not connected.done() and (failure or loop.time() > deadline):
                        raise MachineError(f"the sandbox did not start: {failure or 'no answer'}.")
            finally:
                connected.cancel()
        connected.result()
        if self._backend.name != host.NAME:
            self._pristine = await self._empty_scratch()

    async def send_files(self) -> None:
        """Sends a remote sandbox the workspace and run folder. Call it before a run, once they are ready."""
        if self._bridge:
            await asyncio.to_thread(self._bridge.send_files)

    async def fetch_files(self) -> None:
        """Fetches a remote sandbox's changes. Call it before looking at the host's workspace."""
        if self._bridge:
            await asyncio.to_thread(self._bridge.fetch_files)

    async def run(self, spec: RunSpec, observer: Observer) -> Ended:
        """Returns when the agent has ended, and everything that it started."""
        self._observer, self._environment = observer, spec.environment
        variables = [f"{name}={value}" for name, value in spec.environment.items()]
        strings = [spec.seed.hex(), spec.workspace, spec.cwd, *spec.command, *variables]
        numbers = (len(spec.command), len(variables), int(spec.clock_start * _NANOSECONDS),
                   self._layout.processes, self._layout.memory_mb << 20, spec.umask,
                   int(spec.start))  # fmt: skip
        started, ended = self._expect("started"), self._expect("exit")
        self.readings = self.observations = b""
        self.inputs = [*self._inputs_of_template] if spec.start == Start.FROM_TEMPLATE else []
        for verb, values, data in spec.preparations():
            self.send(verb, *values, data=data)
        self.send("run", *numbers, data=joined(strings))
        (error, process), _ = await started
        self.agent_process = int(process)
        (status, signal, limit), programs = await ended
        if int(error) == errno.ECHILD:
            raise MachineError("the process that held the agent's libraries has ended.")
        if limit == "template":
            self.observations_of_template, self._inputs_of_template = self.observations, self.inputs
            return Ended(0, template_report=programs)
        if int(error):
            raise InputError(
                f"cannot start `{spec.command[0]}`: {os.strerror(int(error))}. "
                + ("Check that the image has it." if self._layout.image else
                   "Check that it, and the interpreter that its first line names, are installed.")
            )  # fmt: skip
        left = tuple(sorted(set(os.fsdecode(programs).splitlines())))
        code = 128 + int(signal) if int(signal) else int(status)
        return Ended(code, limit.strip("-"), left, signal=int(signal))

    async def reset(self) -> bool:
        """Empties the scratch folders, not the workspace. False if something of the last run stays."""
        self._observer = None
        self.handlers.clear()
        await self.fetch_files()
        is_intact = not self._bridge or self._bridge.is_intact
        return await self._empty_scratch() == self._pristine and is_intact

    async def _empty_scratch(self) -> list[str]:
        return (await self._ask("reset", "reset", data=joined(self._layout.scratch)))[0]

    async def stop(self) -> None:
        self._stream.close()
        if self._starting:
            await asyncio.wait([self._starting])
        await asyncio.to_thread(self._backend.stop)

    def hang_up(self) -> None:
        """Shuts the control socket, at which the init exits, also while our loop stands still."""
        with contextlib.suppress(OSError):
            if self._control:
                self._control.shutdown(socket.SHUT_WR)

    def write_input(self, data: bytes) -> None:
        for start in range(0, len(data), 1 << 20):
            self.send("input", data=data[start : start + (1 << 20)])

    def end_input(self) -> None:
        self.send("input-end")

    def signal(self, number: int) -> None:
        self.send("signal", number)

    def kill(self) -> None:
        self.send("stop")

    def answer_lookup(self, lookup: int, response_code: int) -> None:
        self.send("resolved", lookup, response_code)

    def decide(self, attempt_id: int, error: int = 0) -> None:
        """Fails a connect() with `error`, or with none sends the connection to the proxy."""
        self.send("connected", attempt_id, _ON_LINUX.get(error, error))

    def divert(self, attempt_id: int, port: int) -> None:
        """Connects the agent to a tool container's port, past the proxy."""
        self.send("divert", attempt_id, port)

    def reserve_port(self, port: int) -> None:
        """Says that a tool container listens here, and no server of the agent's."""
        self.send("reserve", port)

    async def dial(self, number: int, port: int) -> bool:
        """Gives the proxy a connection to a port of the sandbox. Number 0 only tries it."""
        return (await self._ask("dial", "dialed", number, port))[0] == ["1"]

    async def call(
        self, number: int, port: int, *seen: str | int
    ) -> Literal["refused", "connected", "queue full"]:
        """Gives the proxy a connection to the agent, and never waits for the agent.

        `seen` is what the agent is to see: the caller's IP address and port, and its own IP address.
        """
        data = " ".join(map(str, seen)).encode()
        (outcome,), _ = await self._ask("call", "called", number, port, data=data)
        return ("refused", "connected", "queue full")[int(outcome)]

    async def listening(self) -> set[int]:
        """The TCP ports on which the agent listens."""
        return set(map(int, (await self._ask("listening", "listening"))[1].split()))

    def stall(self, attempt_id: int) -> None:
        """Lets a non-blocking connect() return and stay in progress."""
        self.send("stall", attempt_id)

    def decide_spawn(self, spawn_id: int, mode: Literal["leave", "relay", "mock"]) -> None:
        """Lets a child start. Unless it is left alone, its input and output go through the proxy."""
        self.send("spawned", spawn_id, ("leave", "relay", "mock").index(mode))

    async def get_file(self, path: str) -> tuple[str, int, bytes]:
        """Returns a path's type (file, folder, link, absent or unreadable), mode and content."""
        (kind, mode), data = await self._ask("get", "file", data=os.fsencode(path))
        return kind, int(mode), data

    async def put_file(self, path: str, kind: str, mode: int, data: bytes) -> None:
        types = {"absent": 0, "file": stat.S_IFREG, "folder": stat.S_IFDIR, "link": stat.S_IFLNK}
        await self._ask("put", "put", types[kind], mode, data=os.fsencode(path) + b"\0" + data)

    async def catch_up(self) -> None:
        """Returns once the observer has been told all that has happened so far."""
        await self.get_file("")

    def read_waiting(self) -> None:
        """Takes in, at once, the reports that the init has sent already."""
        data = b""
        with contextlib.suppress(OSError):  # there is none, or the loop is about to see the end
            data = self._control.recv(1 << 18) if self._control else b""
        self._stream.data_received(data)

    async def idle(self) -> Idle:
        timer, unknown, signature = map(int, (await self._ask("watch", "idle", 0))[0])
        return Idle(None if timer == -1 else timer / _NANOSECONDS, bool(unknown), signature)

    async def skip(self, seconds: float) -> float | None:
        """Moves the clock, at most to the next timer. None if a thread has run since `idle`."""
        skipped = int((await self._ask("skip", "skipped", int(seconds * _NANOSECONDS)))[0][0])
        return None if skipped < 0 else skipped / _NANOSECONDS

    def advance_wall_clock(self, seconds: float) -> None:
        self.send("advance", int(seconds * _NANOSECONDS))
        self._stream.flush()

    def send(self, verb: str, *numbers: int, data: bytes = b"") -> None:
        self._stream.send(" ".join([verb, *map(str, numbers)]).encode(), data)

    async def _ask(self, verb: str, reply_verb: str, *numbers: int, data: bytes = b"") -> _Reply:
        reply = self._expect(reply_verb)
        self.send(verb, *numbers, data=data)
        return await reply

    def _expect(self, verb: str) -> asyncio.Future[_Reply]:
        if self._error:
            raise self._error
        if verb == "idle":  # a new watch takes the place of the one before
            self._replies[verb].clear()
        self._replies[verb].append(asyncio.get_running_loop().create_future())
        return self._replies[verb][-1]

    def _lost(self, cause: str = "it was killed, or its engine went away") -> None:
        self._error = self._error or MachineError(f"the sandbox ended unexpectedly: {cause}.")
        for reply in (reply for waiting in self._replies.values() for reply in waiting):
            if not reply.done():
                reply.set_exception(self._error)
                reply.exception()  # nobody may be waiting any more

    def _receive(self, line: bytes, data: bytes) -> None:
        verb, *words = line.decode().split()
        debug_log.write("from-init", f"{verb} data={len(data)}")
        if verb == "skipped":
            self.on_skipped(max(int(words[0]), 0) / _NANOSECONDS)
        if verb == "fatal":
            self._lost(data.decode(errors="replace"))
        elif self._replies[verb]:
            if not (reply := self._replies[verb].popleft()).done():
                reply.set_result((words, data))
        elif verb == "readings":
            self.readings = data
        elif verb == "observations":
            self.observations = data
        elif verb == "inputs":
            self.inputs.append(None if int(words[0]) else data)
        elif verb in self.handlers:
            self.handlers[verb](words, data)
        elif self._observer:
            notify(self._observer, verb, words, data, self._environment)
