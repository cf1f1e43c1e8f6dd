"""The forwarder process: the only part of a recording that dials out. A replay has none."""

import asyncio
import os
import socket

from replay_runner.base.tasks import spawn
from replay_runner.proxy import dialing
from replay_runner.proxy import messages as m
from replay_runner.proxy.judging import Roots
from replay_runner.proxy.link import Link, report_crashes
from replay_runner.proxy.messages import Message
from replay_runner.proxy.route import TIME_TO_FINISH_SENDING, Route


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
        self._link.send(m.Ready())
        await self._finished

    def _on_message(self, message: Message) -> None:
        number = message.connection
        match message:
            case m.Lookup(name=name):
                spawn(self._look_up(number, name))
            case m.Dial(host=host, port=port):
                to = dialing.Destination(host, port, message.dialled, message.source)
                self._routes[number] = Route(self._link, number, to, self._roots, message.first)
            case m.Roots(data=data):
                self._roots.add(data)
            case m.Prepare():
                self._roots.prepare()
            case m.Sync():
                spawn(self._finish_sending())
            case m.Close() if number in self._routes:
                closing = spawn(self._routes.pop(number).close())
                self._closing.add(closing)
                closing.add_done_callback(self._closing.discard)
            case _ if number in self._routes:
                self._routes[number].handle(message)

    async def _look_up(self, number: int, name: str) -> None:
        outcome = None
        try:
            if not dialing.may_use_proxy(name, 443):
                await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            outcome = dialing.lookup_outcome(error)
        self._link.send(m.LookedUp(number, name, outcome))

    async def _finish_sending(self) -> None:
        if self._closing:
            await asyncio.wait(self._closing, timeout=TIME_TO_FINISH_SENDING)
        self._link.send(m.Synced())


async def _main(runner: socket.socket) -> None:
    await Forwarder().serve(runner)
    os._exit(0)  # without waiting for lookups that may never return


def main(runner: socket.socket) -> None:
    asyncio.run(_main(runner))
