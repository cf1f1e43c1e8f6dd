"""A sandbox and its proxy, set up for one run or for several in turn."""

import asyncio
import contextlib
import math
import signal
import socket
import ssl
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from pathlib import Path
from typing import Any

from replay_mocks.matching import observations
from replay_runner.base.errors import InputError, MachineError, PastLimit, ReplayError
from replay_runner.base.tasks import spawn
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.helper_processes import HelperProcesses
from replay_runner.proxy import messages as m
from replay_runner.proxy.link import Link
from replay_runner.proxy.messages import Message
from replay_runner.sandbox.backend import Backend
from replay_runner.sandbox.layout import Layout, trust_in_chromium
from replay_runner.sandbox.sandbox import Sandbox
from replay_runner.sandbox.spec import RunSpec, Start
from replay_runner.trace.events import Exit, StoppedBy

_GRACE_AFTER_INTERRUPT = 3
_RESET_TIMEOUT = 20


class Peer:
    """The runner's end of the proxy or the forwarder."""

    def __init__(
        self, name: str, channel: socket.socket, fail: Callable[[BaseException], None]
    ) -> None:
        self._name, self._channel, self._fail = name, channel, fail
        self.link = Link(self._receive, lambda: self.on_end(), name)
        self.on_end: Callable[[], None] = lambda: self._failed("it ended unexpectedly")
        self.on_message: Callable[[Message], None] = lambda _: None
        self._replies: asyncio.Queue[m.Ready] = asyncio.Queue()
        self._syncs: list[asyncio.Future[None]] = []

    async def greeting(self) -> m.Ready:
        await self.link.attach(self._channel)
        return await self._replies.get()

    def _failed(self, cause: str) -> None:
        self._fail(MachineError(f"the {self._name} failed: {cause}. Please report this."))

    def _receive(self, message: Message) -> None:
        if isinstance(message, m.Crashed):
            self._failed(message.error)
        elif isinstance(message, m.PastLimit):
            self._fail(PastLimit(message.error))
        elif isinstance(message, m.Ready):
            self._replies.put_nowait(message)
        elif isinstance(message, m.Synced):
            if not (reply := self._syncs.pop(0)).done():
                reply.set_result(None)
        else:
            self.on_message(message)

    async def sync(self, *, forgets: bool = False) -> None:
        self._syncs.append(asyncio.get_running_loop().create_future())
        self.link.send(m.Forget() if forgets else m.Sync())
        await self._syncs[-1]


class SandboxSession:
    """A sandbox with its helpers. Make it first, so that the proxy loads while files are prepared."""

    def __init__(self, *, forwarding: bool) -> None:
        self._helpers = HelperProcesses.take(forwarding=forwarding)
        self.run_folder = self._helpers.run_folder
        self.private_workspace = self._helpers.folder / "workspace"
        self.peers: dict[str, Peer] = {}
        self.layout: Layout | None = None
        """That of the sandbox, once it has been started."""
        self.has_started = False
        self._stopped_by: StoppedBy = ""
        self._backend: Backend | None = None
        self._runner = asyncio.Runner()
        self.on_signal: Callable[[int], None] | None = None
        """If set, it gets SIGINT, SIGTERM and SIGHUP once the agent has started."""

    def __enter__(self) -> "SandboxSession":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            if self.layout:
                self._runner.run(self._stop())
            self._runner.close()
        finally:
            self._helpers.close(has_strays=bool(self._backend and self._backend.has_strays))

    def wind_down(self) -> None:
        """Has the sandbox begin to go, so that `close` has less to wait for."""
        if self.layout:
            self.sandbox.hang_up()

    def complete[T](self, work: Coroutine[Any, Any, T]) -> T:
        """Runs a coroutine on the session's loop, which stands still between such calls."""
        try:
            return self._runner.run(self._leaving_no_task(work))
        except BaseException as error:
            if self.layout:  # the agent may still be running
                self.fail(error)
                self._runner.run(self._stop())
            raise

    async def _leaving_no_task[T](self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return await work
        finally:
            left = asyncio.all_tasks() - {asyncio.current_task()}
            for task in left:
                task.cancel()
            await asyncio.gather(*left, return_exceptions=True)

    def fail(self, error: BaseException) -> None:
        if not self._failure.done():
            self._failure.set_result(error)

    def _on_loop_error(self, _loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if error := context.get("exception"):
            self.fail(error)

    async def unless_failed[T](self, work: Awaitable[T]) -> T:
        task = asyncio.ensure_future(work)
        try:
            either: list[asyncio.Future[Any]] = [task, self._failure]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if self._failure.done():
                raise self._failure.result()
            return task.result()
        finally:
            task.cancel()
            await asyncio.wait([task])  # so that it has cleaned up

    @contextlib.asynccontextmanager
    async def open(
        self, backend: Backend, layout: Layout, answerer: Answerer | None = None
    ) -> AsyncIterator[None]:
        """Starts the sandbox, unless it runs already."""
        with self._catching_signals():
            if not self.layout:
                await self._start(backend, layout)
            await self.unless_failed(self.sandbox.send_files())
            if answerer:
                self._answerer = answerer
                answerer.attach(self.sandbox, self.peers["proxy"].link)
                self.peers["proxy"].on_message = answerer.on_proxy
            yield

    async def _start(self, backend: Backend, layout: Layout) -> None:
        loop = asyncio.get_running_loop()
        self._failure: asyncio.Future[BaseException] = loop.create_future()
        loop.set_exception_handler(self._on_loop_error)
        channels = {}
        self._backend = backend
        if backend.sandbox_id:
            self._helpers.start_cleanup(backend.sandbox_id)
        if backend.bridge:
            self._helpers.do_without_proxy()
            channels["proxy"] = backend.bridge.proxy
        channels |= {name: helper.channel for name, helper in self._helpers.helpers.items()}
        self.peers = {name: Peer(name, channel, self.fail) for name, channel in channels.items()}
        self.sandbox, self.layout = Sandbox(backend, layout), layout
        started = asyncio.ensure_future(self.sandbox.start())
        if bridge := backend.bridge:
            self.peers["proxy"].on_end = lambda: self.fail(bridge.lost())
            await self.unless_failed(started)  # its error says more than the proxy's end would
        greetings = (peer.greeting() for peer in self.peers.values())
        _, authority, *_ = await self.unless_failed(asyncio.gather(started, *greetings))
        assert authority
        self._publish(authority.certificate)

    async def _stop(self) -> None:
        self.fail(ReplayError("the run is over"))
        self.layout = None
        for peer in self.peers.values():
            peer.link.close()
        await self.sandbox.stop()

    async def reset(self) -> bool:
        """Readies all but the workspace for another run. False if that cannot be done."""
        self.has_started, self._stopped_by = False, ""
        proxy = self.peers["proxy"]
        proxy.on_message = lambda _: None
        with contextlib.suppress(MachineError, TimeoutError):
            async with asyncio.timeout(_RESET_TIMEOUT):
                both = asyncio.gather(self.sandbox.reset(), proxy.sync(forgets=True))
                return (await self.unless_failed(both))[0]
        return False

    def _publish(self, certificate: str) -> None:
        trust_in_chromium(self.run_folder, certificate)
        bundle = certificate.encode()
        if "forwarder" in self.peers and (system := ssl.get_default_verify_paths().cafile):
            # For TLS that begins inside another protocol, which passes through a recording as it is.
            bundle += b"".join(_certificates(Path(system).read_bytes()))
        with open(self.run_folder / "ca.pem", "r+b") as file:  # in place: it is mounted already
            file.write(bundle)

    @contextlib.contextmanager
    def _catching_signals(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        is_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main else ()
        before = {number: signal.getsignal(number) for number in numbers}
        for number in numbers:
            if number != signal.SIGHUP or before[number] != signal.SIG_IGN:
                loop.add_signal_handler(number, self._interrupt, number)
        try:
            yield
        finally:
            for number, handler in before.items():
                loop.remove_signal_handler(number)
                signal.signal(number, handler)

    def _interrupt(self, number: int) -> None:
        if not self.has_started:
            self.fail(KeyboardInterrupt())
        elif self.on_signal:
            self.on_signal(number)
        elif self._stopped_by:
            self.sandbox.kill()
        else:
            self._stopped_by = "interrupt"
            self.sandbox.signal(number)
            asyncio.get_running_loop().call_later(_GRACE_AFTER_INTERRUPT, self.sandbox.kill)

    def stop_agent(self, reason: StoppedBy) -> None:
        self._stopped_by = self._stopped_by or reason
        self.sandbox.kill()

    async def run(
        self,
        spec: RunSpec,
        timeout: float,
        beside: Sequence[Callable[[], Coroutine[Any, Any, None]]],
    ) -> Exit:
        """Returns once every request that the agent sent has been taken in. 0 is no timeout."""
        self.has_started = True
        timer = asyncio.get_running_loop().call_later(timeout or math.inf, self.stop_agent, "time")
        running = asyncio.ensure_future(self.sandbox.run(spec, self._answerer))
        companions = [spawn(start()) for start in beside]
        try:
            try:
                ended = await self.unless_failed(running)
            finally:
                timer.cancel()
                for companion in companions:
                    companion.cancel()
            at = self._answerer.log.now()
            for peer in self.peers.values() if self._answerer.attempts else ():
                await self.unless_failed(peer.sync())
            await self.unless_failed(self.sandbox.fetch_files())
        except InputError as error:
            # Or else the command could not be executed.
            self.has_started = isinstance(error, PastLimit)
            raise
        finally:
            self._answerer.finish_all()
        sandbox, is_warm = self.sandbox, spec.start == Start.FROM_TEMPLATE
        for log in (sandbox.observations, *[sandbox.observations_of_template] * is_warm):
            self._answerer.log.fact("observations", observations.packed(log))
        stopped_by = self._stopped_by or ended.limit
        left = () if stopped_by else ended.left_running
        fields = {"at": at, "status": ended.status, "signal": ended.signal, "left_running": left}
        return Exit.model_validate(fields | {"stopped_by": stopped_by})


def _certificates(bundle: bytes) -> Iterator[bytes]:
    """Yields only the certificates of a bundle file, which may hold a private key too."""
    for block in bundle.split(b"-----BEGIN CERTIFICATE-----")[1:]:
        body, end, _ = block.partition(b"-----END CERTIFICATE-----")
        yield b"-----BEGIN CERTIFICATE-----" + body + end + b"\n"
