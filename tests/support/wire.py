"""Loopback servers for the protocols that the main test server does not speak."""

import asyncio
import contextlib
import socket
import threading

import hypercorn.asyncio
import hypercorn.config

from replay_runner.trace.events import Http
from replay_runner.trace.store import Store


def reproduce(project, server, recording, token="OK"):
    """The agent must have printed its token, and must print the same with the server stopped."""
    assert recording.stdout.splitlines()[-1] == token, recording.stdout + recording.stderr
    server.stop()
    report = project.replay()
    assert report["verdict"] in ("identical", "equivalent")
    assert project.stdout_of(report["replay_id"]) == recording.stdout
    return report


def exchanges(project, id="run"):
    return project.events("http", "llm", id=id)


def addresses(project, id="run"):
    """Where each exchange's connection led."""
    return [exchange.address for exchange in Store(project.store).open(id).of_type(Http)]


def whole(project, event, id="run"):
    """An event with its bodies."""
    return project.show(id, step=event["step"])["events"][0]


@contextlib.contextmanager
def tcp_server(talk, address=("127.0.0.1", 0), family=socket.AF_INET):
    """Runs `talk(connection)` on a thread for each connection, and yields the port."""

    def serve(connection):
        with contextlib.suppress(OSError), connection:
            talk(connection)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(address, family=family) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (byte := connection.recv(1)):
            raise ConnectionError
        head += byte
    return head


def answer(body, status=b"200 OK"):
    return b"HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


@contextlib.contextmanager
def http2_server(handle, certificate, **settings):
    """`handle(scope, body, send)` answers each request. Yields the URL."""

    async def app(scope, receive, send):
        if scope["type"] == "http":
            parts = [await receive()]
            while parts[-1].get("more_body"):
                parts.append(await receive())
            await handle(scope, b"".join(part.get("body", b"") for part in parts), send)

    listener = socket.create_server(("127.0.0.1", 0))
    port, stopping = listener.getsockname()[1], threading.Event()
    config = hypercorn.config.Config.from_mapping(
        bind=[f"fd://{listener.detach()}"], certfile=str(certificate), keyfile=str(certificate),
        graceful_timeout=0.1, errorlog=None, **settings,
    )  # fmt: skip
    serving = hypercorn.asyncio.serve(
        app, config, shutdown_trigger=lambda: asyncio.to_thread(stopping.wait)
    )
    thread = threading.Thread(target=asyncio.run, args=[serving], daemon=True)
    thread.start()
    try:
        yield f"https://localhost:{port}"
    finally:
        stopping.set()
        thread.join(10)
