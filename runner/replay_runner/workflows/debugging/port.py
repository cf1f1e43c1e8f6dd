"""Lets a debugger's client in from the host's loopback, to the same port of the sandbox."""

import asyncio
import contextlib
import socket

from replay_runner.base.errors import InputError
from replay_runner.base.tasks import spawn
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.replaying.replayer import Replayer
from replay_runner.engine.replaying.sandbox_http_client import SandboxConnection

_RETRY = 0.05


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(
            f"cannot listen on 127.0.0.1:{port}: {error.strerror}. "
            "Choose another port, or let `--port 0` find one."
        ) from None
    listener.setblocking(False)
    return listener


class Relay:
    """Copies bytes between clients and the debugger, until the replay ends."""

    def __init__(self, listener: socket.socket, replayer: Answerer) -> None:
        assert isinstance(replayer, Replayer)
        self._listener, self._replayer = listener, replayer
        self.port: int = listener.getsockname()[1]

    async def serve(self) -> None:
        # A client that comes before the debugger has loaded waits in the listener's queue.
        while self.port not in await self._replayer.sandbox.listening():
            await asyncio.sleep(_RETRY)
        self._replayer.sandbox.reserve_port(self.port)  # so that it is no server of the agent's
        self.on_ready()
        while True:
            client, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            spawn(self._serve_client(client))

    def on_ready(self) -> None:
        """Called when the debugger listens."""

    def on_data(self, connection: int, data: bytes) -> None:
        """Called with each piece that the debugger sends, and with nothing at a connection's end."""

    async def _serve_client(self, client: socket.socket) -> None:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with client, contextlib.closing(self._replayer.client.new_connection()) as inner:
            if not await self._replayer.sandbox.dial(inner.number, self.port):
                return
            inwards = spawn(self._pass_inwards(client, inner))
            with contextlib.suppress(ConnectionError):
                while data := await inner.inbox.get():
                    self.on_data(inner.number, data)
                    await asyncio.get_running_loop().sock_sendall(client, data)
            self.on_data(inner.number, b"")
            inwards.cancel()
            await asyncio.wait([inwards])  # before its socket is closed

    async def _pass_inwards(self, client: socket.socket, inner: SandboxConnection) -> None:
        with contextlib.suppress(ConnectionError):
            while data := await asyncio.get_running_loop().sock_recv(client, 1 << 16):
                inner.write(data)
        inner.inbox.put_nowait(b"")
