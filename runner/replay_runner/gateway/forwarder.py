"""The forwarder process: the only part of Replay Runner that dials out. A replay has none."""

import asyncio
import os
import socket
import sys

from replay_runner.gateway import dialing
from replay_runner.gateway.judging import Roots
from replay_runner.gateway.link import Link, Message, report_crashes
from replay_runner.gateway.route import TIME_TO_FINISH_SENDING, Route
from replay_runner.tasks import spawn


class Forwarder:
    def __init__(self) -> None:
        self._finished = asyncio.get_running_loop().create_future()
        self._link = Link(self._on_message, lambda: self._finished.set_result(None))
        self._routes: dict[int, Route] = {}
        self._roots = Roots()
        self._closing: set[asyncio.Task[None]] = set()

    async def serve(self, runner: socket.socket) -> None:
        report_crashes(self._link)
        await self._link.attach(runner)
        self._link.send("ready")
        await self._finished

    def _on_message(self, message: Message) -> None:
        number, fields = message.connection, message.fields
        if message.verb == "lookup":
            spawn(self._look_up(number, fields["name"]))
        elif message.verb == "dial":
            first = fields.pop("first", "")
            destination = dialing.Destination(**fields)
            self._routes[number] = Route(self._link, number, destination, self._roots, first)
        elif message.verb == "roots":
            self._roots.add(message.data)
        elif message.verb == "sync":
            spawn(self._finish_sending())
        elif message.verb == "close" and number in self._routes:
            closing = spawn(self._routes.pop(number).close())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)
        elif number in self._routes:
            self._routes[number].handle(message)

    async def _look_up(self, number: int, name: str) -> None:
        outcome = None
        try:
            if not dialing.may_use_proxy(name, 443):
                await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            outcome = dialing.lookup_outcome(error)
        self._link.send("looked-up", number, name=name, outcome=outcome)

    async def _finish_sending(self) -> None:
        if self._closing:
            await asyncio.wait(self._closing, timeout=TIME_TO_FINISH_SENDING)
        self._link.send("synced")


async def _main(runner: socket.socket) -> None:
    await Forwarder().serve(runner)
    os._exit(0)  # without waiting for lookups that may never return


if __name__ == "__main__":
    asyncio.run(_main(socket.socket(fileno=int(sys.argv[1]))))
