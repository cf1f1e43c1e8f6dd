"""Serves the page and its API on loopback."""

import contextlib
import errno
import gc
import secrets
import socket
import sys
from collections.abc import AsyncIterator, Callable

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from replay_runner.base.errors import InputError, ReplayError
from replay_runner.calls.providers.shape import Message, ModelCall, ToolCall, ToolResult, Usage
from replay_runner.player import page, web
from replay_runner.player.api import Api
from replay_runner.player.guard import Guard
from replay_runner.player.outline import field_reader
from replay_runner.player.web import NotFound
from replay_runner.trace.events import Http, Run
from replay_runner.trace.store import Store


def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = (
            f"{error.detail.lower()}: {request.method} {request.url.path}. See docs/player.md."
        )
        return web.answer({"error": message}, error.status_code)
    if not isinstance(error, ReplayError | OSError):
        message = "this is a bug in Replay Runner. Please report it with what `replay ui` printed."
        return web.answer({"error": message}, 500)
    status = 404 if isinstance(error, NotFound) else 400 if isinstance(error, InputError) else 500
    return web.answer({"error": str(error)}, status)


def application(store: Store, token: str) -> ASGIApp:
    api, html = Api(store), page.html()

    async def index(_: Request) -> Response:
        return HTMLResponse(html)

    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        await api.jobs.close()

    routes = [Route("/", index), Mount("/api", routes=api.routes())]
    handlers = dict.fromkeys((HTTPException, ReplayError, OSError, Exception), _failure)
    return Guard(Starlette(routes=routes, exception_handlers=handlers, lifespan=lifespan), token)


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        why = "it is in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise InputError(
            f"cannot listen on port {port}: {why}. Choose another --port, or leave it out."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(store: Store, port: int, announce: Callable[[str], None]) -> None:
    """Serves the player until interrupted. `announce` gets the URL once it can be opened."""
    store.ids()  # a store that cannot be read should fail here, and not on the page
    sys.setswitchinterval(0.001)  # stepping must stay quick while a thread verifies or compares
    gc.set_threshold(200_000)  # an open trace is many objects and no garbage
    with _listen(port) as listener:
        port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
        config = uvicorn.Config(
            application(store, token), log_level="warning", access_log=False, ws="none",
            server_header=False, proxy_headers=False, timeout_graceful_shutdown=2, lifespan="on",
        )  # fmt: skip
        for model in (Run, Http, ModelCall, Message, ToolCall, ToolResult, Usage):
            model.model_rebuild()  # now, and not while the first run is being opened
        field_reader()
        announce(f"http://127.0.0.1:{port}/?token={token}")
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
