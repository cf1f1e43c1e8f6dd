import contextlib
import threading

import pytest
import websockets.sync.server
from websockets.exceptions import ConnectionClosed

from replay_mocks.codecs import websocket
from tests.support.wire import exchanges, read_head, reproduce, tcp_server, whole

CHAT = """
    from websockets.sync.client import connect
    with connect(os.environ["SOCKET_URL"], max_size=None, ping_interval=None) as socket:
        assert socket.recv() == "welcome"
        socket.send("héllo")
        assert socket.recv() == "héllo"
        assert socket.ping(b"there?").wait(30)
        socket.send(bytes(range(256)) * 1000)
        assert socket.recv() == bytes(range(256)) * 1000
        socket.send(["in ", "pieces"])
        assert socket.recv() == "in pieces"
    assert socket.close_code == 1000
    print("OK")
"""


@contextlib.contextmanager
def echo_socket(project, tls=None):
    def echo(connection):
        with contextlib.suppress(ConnectionClosed):
            assert connection.ping().wait(30)
            connection.send("welcome")
            for message in connection:
                connection.send(message)

    with websockets.sync.server.serve(echo, "127.0.0.1", 0, ssl=tls, max_size=None) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        port = running.socket.getsockname()[1]
        project.env["SOCKET_URL"] = f"{'wss' if tls else 'ws'}://localhost:{port}/chat"
        yield


@pytest.mark.parametrize("scheme", ["ws", "wss"])
@pytest.mark.quick
def test_a_websocket_session_is_reproduced(project, server, scheme):
    with echo_socket(project, server.tls("localhost") if scheme == "wss" else None):
        recording = project.record_python(CHAT)
    reproduce(project, server, recording)
    stored = whole(project, exchanges(project)[0])
    assert stored["ending"] == "complete"
    assert [m["type"] for m in stored["messages"] if m["sender"] == "agent"] == [
        "text", "binary", "text", "close"
    ]  # fmt: skip


def test_a_changed_extra_or_missing_websocket_message_diverges(project, server):
    with echo_socket(project):
        assert project.record_python(CHAT).stdout == "OK\n"
    original = (project.root / "agent.py").read_text()

    def first_divergence(old, new):
        project.write("agent.py", original)
        project.edit("agent.py", old, new)
        return project.diverges()[0]

    changed = first_divergence('send("héllo")', 'send("bye")')
    assert (changed["path"], changed["replayed"]) == ("websocket[1].content", "bye")
    extra = first_divergence('== "in pieces"', '== "in pieces"; socket.send("refund")')
    assert extra["path"].startswith("websocket[7]")
    missing = first_divergence('socket.send(["in ", "pieces"])', "raise SystemExit")
    assert missing["path"] == "websocket[5]"
    assert [d["path"] for d in project.diverges() if "websocket" in d["path"]] == ["websocket[5]"]


def accept_socket(connection):
    key = read_head(connection).decode().split("Sec-WebSocket-Key: ")[1].split()[0]
    head = "HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    connection.sendall(
        f"{head}Sec-WebSocket-Accept: {websocket.accept_token(key)}\r\n\r\n".encode()
    )


def test_a_plain_websocket_goes_through_the_callers_proxy_in_a_tunnel(project, server):
    def proxy(connection):
        if read_head(connection).startswith(b"CONNECT chat.test:80 "):
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            accept_socket(connection)
            connection.sendall(websocket.server_frame("text", b"tunnelled"))
            connection.recv(99)
            connection.sendall(websocket.server_frame("close", b"\x03\xe8"))

    with tcp_server(proxy) as port:
        project.env["HTTPS_PROXY"] = f"http://127.0.0.1:{port}"
        recording = project.record_python("""
            from websockets.sync.client import connect
            with connect("ws://chat.test/") as socket:
                print(socket.recv())
        """)
    reproduce(project, server, recording, token="tunnelled")


def test_a_websocket_is_dropped_at_the_recorded_point(project, server):
    may_drop = threading.Event()

    def talk(connection):
        accept_socket(connection)
        connection.sendall(websocket.server_frame("text", b"welcome"))
        may_drop.wait()

    server.routes["/drop"] = lambda request: may_drop.set() or {}
    with tcp_server(talk) as port:
        recording = project.record_python(f"""
            from websockets.exceptions import ConnectionClosedError
            from websockets.sync.client import connect
            with connect("ws://localhost:{port}") as socket:
                assert socket.recv() == "welcome"
                try:
                    socket.recv(timeout=0.5)
                except TimeoutError:
                    call("/drop")
                try:
                    socket.recv()
                except ConnectionClosedError:
                    print("OK")
        """)
    reproduce(project, server, recording)
    assert exchanges(project)[0]["ending"] == "dropped"


def test_websocket_frames_that_cannot_be_read_never_pass_as_reproduced(project, server):
    def talk(connection):
        accept_socket(connection)
        connection.sendall(websocket.server_frame("text", connection.recv(99)[2:]))

    with tcp_server(talk) as port:
        recording = project.record_python(f"""
            import socket
            connection = socket.create_connection(("127.0.0.1", {port}))
            connection.sendall(b"GET / HTTP/1.1\\r\\nHost: a\\r\\nUpgrade: websocket\\r\\n"
                               b"Connection: Upgrade\\r\\nSec-WebSocket-Key: a2V5\\r\\n\\r\\n")
            connection.recv(999)
            connection.sendall(b"\\x81\\x08unmasked")
            print(connection.recv(99)[2:].decode())
        """)
    assert recording.stdout == "unmasked\n"
    assert "blocked" in [divergence["kind"] for divergence in project.diverges()]
