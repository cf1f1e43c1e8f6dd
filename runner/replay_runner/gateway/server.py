"""Starts the gateway, keeps it going, and stops it without losing what it holds."""

import asyncio
import contextlib
import errno
import gc
import os
import resource
import signal
import socket
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from replay_runner.base.errors import InputError, MachineError
from replay_runner.gateway import authority
from replay_runner.gateway.admission import Admission
from replay_runner.gateway.client_connection import ClientConnection
from replay_runner.gateway.endpoints import Endpoints
from replay_runner.gateway.episodes import Episodes
from replay_runner.gateway.log import Log
from replay_runner.gateway.metrics import Metrics
from replay_runner.gateway.orders import WriterConfig
from replay_runner.gateway.relay import Shared
from replay_runner.gateway.settings import Settings, bracketed, is_local
from replay_runner.gateway.writer_queue import WriterQueue
from replay_runner.proxy import dialing
from replay_runner.proxy.certificates import Authority
from replay_runner.proxy.issuers import Issuers
from replay_runner.trace.seed_and_salt import salt_of_store
from replay_runner.trace.store import Store

_TICK = 0.5
_TIME_TO_DRAIN = 20
_MOST_WARNINGS = 200
_BACKLOG = 2048

type Say = Callable[[str], None]


def _listen(host: str, port: int, flag: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise InputError(
            f"cannot listen on {bracketed(host)}:{port}: {cause}. Choose another {flag} or --host."
        ) from None


def _check_for_loops(settings: Settings, ports: list[int]) -> None:
    for upstream in filter(None, (*settings.upstreams.values(), settings.agent)):
        try:
            proxy = dialing.proxy_for(upstream.scheme, upstream.host, upstream.port)
        except dialing.ProxyError as error:
            raise InputError(f"{error}.") from None
        if proxy and is_local(proxy.hostname or "") and proxy.port in ports:
            raise InputError(
                "the proxy variables name this gateway, which would forward to itself. "
                "Set them for the agent alone."
            )
        if is_local(upstream.host) and upstream.port in ports:
            raise InputError(f"{upstream.url} is the gateway itself. Choose another port for one.")


def _authority(store: Store, say: Say) -> Authority:
    """Returns the store's CA. A broken store is an error now, but a full one must not stop the traffic."""
    try:
        salt_of_store(store)
        if not os.access(store.root / "traces", os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), store.root)
        return authority.stored_authority(store.root)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
    say("the store's disk is full, so /ca.pem will change at the next start")
    return Authority(authority.NAME)


class Gateway:
    def __init__(self, settings: Settings, writer_config: WriterConfig, say: Say) -> None:
        self._settings, self._log = settings, Log(say)
        self._warned: set[str] = set()
        self._listeners = [_listen(settings.host, settings.port, "--port")]
        if settings.agent:
            self._listeners.append(_listen(settings.host, settings.agent_port, "--agent-port"))
        ports = [listener.getsockname()[1] for listener in self._listeners]
        _check_for_loops(settings, ports)
        self.urls = [f"http://{bracketed(settings.host)}:{port}" for port in ports]
        """Its own, and then the one for the agent's callers."""
        metrics, ca = Metrics(), _authority(Store(writer_config.store), say)
        self._queue = WriterQueue(writer_config, metrics, self._log.put)
        self._episodes = Episodes(settings, self._queue, metrics, self._log.put)
        self._endpoints = Endpoints(self._episodes, self._queue, metrics, ca.pem)
        self._shared = Shared(
            settings, Admission(settings, ports[0]), self._episodes, self._endpoints, metrics,
            Issuers(ca), self._warn_once,
        )  # fmt: skip

    def _warn_once(self, text: str) -> None:
        if text not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(text)
            self._log.put(text)

    def _on_error(self, _loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if isinstance(error, OSError):
            if error.errno in (errno.EMFILE, errno.ENFILE):
                self._warn_once("connections wait, as too many files are open. Raise `ulimit -n`.")
        elif error:  # without its text, which may quote the traffic
            where = traceback.extract_tb(error.__traceback__)[-1]
            self._warn_once(
                f"{type(error).__name__} at {where.filename}:{where.lineno}. "
                "This is a bug in Replay Runner. Please report it."
            )

    def _tick(self) -> None:
        self._ticking = asyncio.get_running_loop().call_later(_TICK, self._tick)
        self._queue.tend()
        self._endpoints.give_up_on_old_calls()
        self._episodes.close_quiet()

    async def _serve(self, on_ready: Callable[[], None]) -> int:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        loop.set_exception_handler(self._on_error)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop.set)
        self._tick()
        servers = [
            await loop.create_server(
                partial(ClientConnection, self._shared, agent), sock=end, backlog=_BACKLOG
            )
            for end, agent in zip(self._listeners, (None, self._settings.agent), strict=False)
        ]
        on_ready()
        await stop.wait()
        stop.clear()
        # Only to new callers: an agent that is at work still needs its upstreams.
        for server in servers[1:]:
            server.close()
        if self._episodes.is_busy:
            self._log.put(
                f"waiting up to {_TIME_TO_DRAIN} s for requests; a second signal ends them"
            )
        deadline = loop.time() + _TIME_TO_DRAIN
        while self._episodes.is_busy and not stop.is_set() and loop.time() < deadline:
            await asyncio.sleep(0.02)
        servers[0].close()
        self._ticking.cancel()
        self._episodes.close_all()
        return await self._queue.close()

    def run(self, on_ready: Callable[[], None]) -> None:
        """Serves until the process is signalled."""
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        gc.freeze()  # a full collection over the libraries would hold up every stream
        with self._log:
            unsealed = asyncio.run(self._serve(on_ready))
        if unsealed:
            raise MachineError(
                f"{unsealed} of the episodes could not be written: {self._queue.problem}. "
                "What there is of them reads as incomplete."
            )
