"""The proxy process. It holds the agent's connections, and the kernel denies it all others."""

import asyncio
import contextlib
import os
import socket
import time
from pathlib import Path

from replay_runner.base.folders import remove
from replay_runner.base.tasks import spawn
from replay_runner.proxy import bundles, mitmproxy_layers  # noqa: F401
from replay_runner.proxy import messages as m
from replay_runner.proxy.certificates import Authority
from replay_runner.proxy.confinement import deny_network
from replay_runner.proxy.helpers import FOLDER_VARIABLE
from replay_runner.proxy.issuers import Issuers
from replay_runner.proxy.link import Link, report_crashes
from replay_runner.proxy.messages import Message
from replay_runner.proxy.plain import PlainConnection
from replay_runner.proxy.stdio_proxy import StdioProxy
from replay_runner.proxy.terminator import AgentConnection

_QUIET_TURNS = 3
_RECHECK = 0.001
_LARGEST_CA_FILE = 8 << 20

type _Connection = AgentConnection | PlainConnection | StdioProxy


class Proxy:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._finished = self._loop.create_future()
        self._link = Link(self._on_message, lambda: self._finished.set_result(None))
        self._issuers = Issuers(Authority())
        self._connections: dict[int, _Connection] = {}
        self._written: set[_Connection] = set()
        self._early: dict[int, list[Message]] = {}
        self._gone: set[int] = set()
        self._opening = 0

    async def serve(self, runner: socket.socket, listener: socket.socket) -> None:
        report_crashes(self._link)
        await self._link.attach(runner)
        self._link.send(m.Ready(certificate=self._issuers.main.pem))
        self._loop.add_reader(listener, self._accept_init, listener)
        await self._finished

    def _accept_init(self, listener: socket.socket) -> None:
        channel = listener.accept()[0]
        channel.setblocking(False)
        self._loop.remove_reader(listener)
        listener.close()
        self._loop.add_reader(channel, self._take_connections, channel)
        self._link.sent += 1

    def _take_connections(self, channel: socket.socket) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                label, descriptors, _, _ = socket.recv_fds(channel, 512, 4)
                if not label:
                    self._loop.remove_reader(channel)
                    return
                number, _, host = label.decode().partition(" ")
                if number == "trust":
                    self._opening += 1
                    spawn(self._add_stand_ins(socket.socket(fileno=descriptors[0]), host))
                    continue
                if len(descriptors) > 1:
                    self._register(int(number), StdioProxy(int(number), descriptors, self._link))
                    continue
                self._opening += 1
                spawn(self._open(int(number), host, socket.socket(fileno=descriptors[0])))

    async def _add_stand_ins(self, end: socket.socket, option: str) -> None:
        """Reads a CA file that a client is loading, and answers with what to append to it."""
        try:
            with end:
                end.setblocking(False)
                text = b""
                while len(text) < _LARGEST_CA_FILE and (
                    more := await self._loop.sock_recv(end, 1 << 20)
                ):
                    text += more
                roots = bundles.certificates_in(text)
                self._link.send(m.Roots(data=bundles.private_among(roots)))
                additions = self._issuers.additions(roots, with_public=option == "public")
                await self._loop.sock_sendall(end, additions)
        finally:
            self._opening -= 1

    async def _open(self, number: int, host: str, end: socket.socket) -> None:
        def forget() -> None:
            self._connections.pop(number, None)
            self._gone.add(number)

        connection = (
            AgentConnection(number, host, self._link, self._issuers, forget)
            if host
            else PlainConnection(number, self._link, forget)
        )
        try:
            await self._loop.connect_accepted_socket(lambda: connection, end)
        finally:
            self._opening -= 1
        self._register(number, connection)

    def _register(self, number: int, connection: _Connection) -> None:
        self._link.sent += 1
        self._connections[number] = connection
        for message in self._early.pop(number, ()):
            self._on_message(message)

    def _on_message(self, message: Message) -> None:
        if isinstance(message, m.Sync):
            spawn(self._sync())
        elif isinstance(message, m.Forget):
            spawn(self._forget())
        elif connection := self._connections.get(message.connection):
            connection.handle(message)
            if not self._written:
                self._loop.call_soon(self._flush)
            self._written.add(connection)
        elif message.connection not in self._gone:
            # A server that speaks first can be quicker than the init's hand-over.
            self._early.setdefault(message.connection, []).append(message)

    def _flush(self) -> None:
        while self._written:
            self._written.pop().flush()

    async def _sync(self) -> None:
        """Replies once all that the agent has sent is reported, and all that we were sent is out."""
        await self._fall_quiet()
        self._link.send(m.Synced())

    async def _forget(self) -> None:
        """Drops all connections between runs, since the next run numbers its own from 1 again."""
        await self._fall_quiet()
        for number, connection in list(self._connections.items()):
            connection.handle(m.Close(number))
        while any(isinstance(c, asyncio.Protocol) for c in self._connections.values()):
            await asyncio.sleep(_RECHECK)
        await self._fall_quiet()
        self._connections, self._early, self._gone = {}, {}, set()
        self._link.send(m.Synced())

    async def _fall_quiet(self) -> None:
        quiet = 0
        while quiet < _QUIET_TURNS:
            before = self._link.sent
            await asyncio.sleep(0)
            quiet = quiet + 1 if self._link.sent == before and not self._opening else 0


async def _main(runner: socket.socket, listener: socket.socket) -> None:
    deny_network()
    await Proxy().serve(runner, listener)


def _clean_up(folder: Path) -> None:
    """Removes the folder in case the runner was killed. The agent may go on writing for a moment."""
    for pause in (0.5, 2, 10):
        time.sleep(pause)
        remove(folder)
        if not folder.exists():
            return


def main(runner: socket.socket, listener: socket.socket) -> None:
    asyncio.run(_main(runner, listener))
    _clean_up(Path(os.environ[FOLDER_VARIABLE]))
    os._exit(0)
