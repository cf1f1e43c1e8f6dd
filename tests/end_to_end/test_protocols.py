import asyncio
import contextlib
import hashlib
import queue
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import h2.config
import h2.connection
import h2.events
import pytest
import websockets.sync.server
from hyperframe.frame import GoAwayFrame
from websockets.exceptions import ConnectionClosed

from replay_mocks.codecs import websocket
from tests.support.wire import exchanges, http2_server, read_head, reproduce, tcp_server, whole

LARGE = b"0123456789 abcde" * (1 << 19)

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
    assert missing["path"].startswith("websocket[5]")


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
        project.env["HTTP_PROXY"] = f"http://127.0.0.1:{port}"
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


AT_ONCE = """
    import asyncio, httpx
    async def main():
        async with httpx.AsyncClient(http2=True, timeout=60) as client:
            url = os.environ["TLS_URL"]
            await client.get(url + "/warm")
            calls = (client.post(url + "/meet", content=str(n)) for n in range(20))
            replies = await asyncio.gather(*calls)
        assert {reply.http_version for reply in replies} == {"HTTP/2"}
        assert [reply.text for reply in replies] == [str(n) for n in range(20)]
        print("OK")
    asyncio.run(main())
"""


async def respond(send, body, **more):
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": body, **more})


@pytest.mark.parametrize("streams_allowed", [100, 4])
def test_twenty_http2_streams_are_open_at_once_on_an_http2_server(project, server, streams_allowed):
    everyone, versions = asyncio.Barrier(20), set()

    async def meet(scope, body, send):
        versions.add(scope["http_version"])
        if scope["path"] == "/meet":
            await everyone.wait()
        await respond(send, body)

    certificate = server.certificate_file("localhost")
    with http2_server(meet, certificate, h2_max_concurrent_streams=streams_allowed) as url:
        project.env["TLS_URL"] = url
        recording = project.record_python(AT_ONCE)
    assert versions == {"2"}
    reproduce(project, server, recording)


def test_an_http2_server_that_retires_each_connection_still_answers(project, server):
    context = server._tls("localhost")
    context.sni_callback = None
    context.set_alpn_protocols(["h2"])

    def talk(plain):
        settings = h2.config.H2Configuration(client_side=False)
        peer = h2.connection.H2Connection(settings)
        peer.initiate_connection()
        with context.wrap_socket(plain, server_side=True) as connection:
            connection.sendall(peer.data_to_send())
            while data := connection.recv(1 << 16):
                if any(isinstance(e, h2.events.StreamEnded) for e in peer.receive_data(data)):
                    peer.send_headers(1, [(":status", "200")])
                    peer.send_data(1, b"served", end_stream=True)
                    farewell = GoAwayFrame(last_stream_id=1).serialize()
                    connection.sendall(farewell + peer.data_to_send())

    with tcp_server(talk) as port:
        recording = project.record_python(f"""
            import httpx
            with httpx.Client(http2=True, timeout=30) as client:
                print(*(client.get("https://localhost:{port}").text for _ in range(3)))
        """)
    reproduce(project, server, recording, token="served served served")


def test_twenty_http2_streams_are_open_at_once_on_an_http1_server(project, server):
    everyone = threading.Barrier(20)

    @server.route("/meet")
    def meet(request):
        everyone.wait(60)
        request.reply(request.seen.body)

    reproduce(project, server, project.record_python(AT_ONCE))
    project.edit("agent.py", "content=str(n)", 'content="seven" if n == 7 else str(n)')
    assert [(d["recorded"], d["replayed"]) for d in project.diverges()] == [("7", "seven")]


@pytest.mark.parametrize("upstream", ["HTTP/1.1", "HTTP/2"])
def test_large_bodies_cross_http2_in_both_directions(project, server, upstream):
    async def mirror(scope, body, send):
        await respond(send, body[::-1])

    server.default = lambda request: request.reply(request.seen.body[::-1])
    with http2_server(mirror, server.certificate_file("localhost")) as url:
        project.env["TLS_URL"] = url if upstream == "HTTP/2" else server.tls_url
        recording = project.record_python(f"""
            import hashlib, httpx
            large = b"0123456789 abcde" * (1 << 19)
            with httpx.Client(http2=True, timeout=60) as client:
                for content in (large, iter([large[:999], large[999:]])):
                    reply = client.put(os.environ["TLS_URL"], content=content)
                    assert reply.http_version == "HTTP/2"
                    assert hashlib.sha256(reply.content).digest() == {hashlib.sha256(LARGE[::-1]).digest()}
            print("OK")
        """)
    reproduce(project, server, recording)


def test_an_http2_client_gets_all_that_came_before_a_drop(project, server):
    server.default = lambda request: request.stream([LARGE], finish=False)
    recording = project.record_python("""
        import h2.connection, h2.events, socket, ssl
        context = ssl.create_default_context()
        context.set_alpn_protocols(["h2"])
        plain = socket.create_connection(("localhost", int(URL.rpartition(":")[2])))
        wire = context.wrap_socket(plain, server_hostname="localhost")
        client = h2.connection.H2Connection()  # whose window is far smaller than the answer
        client.initiate_connection()
        head = {":method": "GET", ":scheme": "https", ":authority": "localhost", ":path": "/"}
        client.send_headers(1, list(head.items()), end_stream=True)
        size = 0
        while True:
            wire.sendall(client.data_to_send())
            for event in client.receive_data(wire.recv(1 << 16)):
                if isinstance(event, h2.events.DataReceived):
                    size += len(event.data)
                    client.acknowledge_received_data(len(event.data), 1)
                elif isinstance(event, h2.events.StreamReset):
                    print("reset after", size)
                    raise SystemExit
    """)
    reproduce(project, server, recording, token=f"reset after {len(LARGE)}")


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_client_that_expects_100_continue_is_told_to_go_on(project, server, version):
    command = f'curl -sS {version} -D - -H "Expect: 100-continue" -d goods "$TLS_URL"'
    recording = project.record("sh", "-c", command + " | tr -d '\\r' | grep -o ' [12]00'")
    assert recording.stdout == " 100\n 200\n"
    assert server.requests[0].body == b"goods"
    reproduce(project, server, recording, token=" 200")


def test_an_http_1_0_client_gets_a_stream_without_chunks(project, server):
    server.default = lambda request: request.stream([b"one ", b"two"])
    recording = project.record_python("""
        import socket
        connection = socket.create_connection(("127.0.0.1", int(URL.rpartition(":")[2])))
        connection.sendall(b"GET /old HTTP/1.0\\r\\n\\r\\n")
        head, _, body = connection.makefile("rb").read().partition(b"\\r\\n\\r\\n")
        assert b"chunked" not in head
        print(body.decode())
    """)
    reproduce(project, server, recording, token="one two")


def test_an_http_1_0_server_ends_its_answer_by_closing(project, server):
    def talk(connection):
        read_head(connection)
        connection.sendall(b'HTTP/1.0 200 OK\r\n\r\n"old"')

    with tcp_server(talk) as port:
        recording = project.record_python(f'print(call("http://127.0.0.1:{port}/"))')
    reproduce(project, server, recording, token="old")


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (b"Content-Length: many\r\n\r\n", "not valid HTTP"),
        (b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nSum: 1\r\n\r\n", "has trailers"),
    ],
    ids=["bad length", "trailers"],
)
def test_a_request_that_cannot_be_recorded_is_blocked_and_named(project, server, rest, cause):
    recording = project.record_python(f"""
        import socket
        connection = socket.create_connection(("127.0.0.1", int(URL.rpartition(":")[2])))
        connection.sendall(b"POST / HTTP/1.1\\r\\nHost: a\\r\\n" + {rest!r})
        connection.makefile("rb").read()
    """)
    assert cause in recording.stderr
    assert server.requests == []
    assert [event["outcome"] for event in project.events("connection")] == ["blocked"]


def assert_marked_then_blocked(project, recording, address, protocol, remedy):
    assert recording.stdout == "OK\n"
    assert f"the traffic to {address} is" in recording.stderr
    marks = {(e["address"], e["outcome"], e["protocol"]) for e in project.events("connection")}
    assert marks == {(address, "opaque", protocol)}
    first = project.replay(status=1)["divergences"][0]
    assert (first["kind"], first["subject"]) == ("blocked", address)
    assert remedy in first["detail"]


@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
def test_grpc_works_in_a_recording_and_is_blocked_in_a_replay(project, server, secure):
    calls = []

    def shout(request, context):
        calls.append(request)
        return request.upper()

    handlers = {
        "Shout": grpc.unary_unary_rpc_method_handler(shout),
        "Echo": grpc.stream_stream_rpc_method_handler(lambda requests, context: requests),
    }
    service = grpc.server(
        ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("T", handlers)]
    )
    if secure:
        pem = server.certificate_file("127.0.0.1").read_bytes()
        port = service.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(pem, pem)]))
    else:
        port = service.add_insecure_port("127.0.0.1:0")
    address = f"127.0.0.1:{port}"
    opening = "secure_channel(address, grpc.ssl_channel_credentials())"
    service.start()
    try:
        recording = project.record_python(f"""
            import grpc, queue
            address = "{address}"
            channel = grpc.{opening if secure else "insecure_channel(address)"}
            assert channel.unary_unary("/T/Shout")(b"hello", timeout=30) == b"HELLO"
            turns = queue.Queue()
            echoes = channel.stream_stream("/T/Echo")(iter(turns.get, None), timeout=30)
            for turn in (b"one", b"two" * 500_000):
                turns.put(turn)
                assert next(echoes) == turn
            turns.put(None)
            assert list(echoes) == []
            try:
                channel.unary_unary("/T/Absent")(b"", timeout=30)
            except grpc.RpcError as error:
                assert error.code() == grpc.StatusCode.UNIMPLEMENTED
                print("OK")
        """)
        assert_marked_then_blocked(project, recording, address, "grpc", "REST transport")
    finally:
        service.stop(0)
    assert calls == [b"hello"]


@pytest.mark.parametrize("way", ["plain", "tls", "beside a proxy"])
def test_a_server_that_speaks_first_works_and_is_blocked_in_a_replay(project, server, way):
    connections = []

    def smtp(connection):
        connections.append(connection)
        if way == "tls":
            connection = server.tls("127.0.0.1").wrap_socket(connection, server_side=True)
        with connection:
            connection.sendall(b"220 ready\r\n")
            connection.sendall(b"250 " + connection.recv(99))

    # Only 127.0.0.1 is exempt from the proxy variables.
    proxied = f"127.9.{random.randrange(256)}.{random.randrange(1, 255)}", 2525
    host, port = proxied if way == "beside a proxy" else ("127.0.0.1", 0)
    with tcp_server(smtp, (host, port)) as port:
        recording = project.record_python(f"""
            import smtplib
            client = smtplib.{"SMTP_SSL" if way == "tls" else "SMTP"}("{host}", {port}, "me", timeout=30)
            assert client.docmd("NOOP") == (250, b"NOOP")
            print("OK")
        """)
        assert_marked_then_blocked(project, recording, f"{host}:{port}", "tcp", "tool container")
    assert len(connections) == 1


@pytest.mark.parametrize(
    "opening", [b"\0\0\0\x08\x04\xd2\x16\x2f", b"PING"], ids=["binary", "word"]
)
def test_a_client_that_speaks_first_works_and_is_blocked_in_a_replay(project, server, opening):
    heard = queue.Queue()

    def talk(connection):
        heard.put(connection.recv(99))
        connection.sendall(b"N")
        connection.sendall(b"%d" % len(connection.makefile("rb").read()))

    with tcp_server(talk) as port:
        recording = project.record_python(f"""
            import socket
            connection = socket.create_connection(("127.0.0.1", {port}), timeout=30)
            connection.sendall({opening!r})
            assert connection.recv(1) == b"N"
            connection.sendall(bytes(3_000_000))
            connection.shutdown(socket.SHUT_WR)
            assert connection.makefile("rb").read() == b"3000000"
            print("OK")
        """)
        assert_marked_then_blocked(project, recording, f"127.0.0.1:{port}", "tcp", "tool container")
    assert list(heard.queue) == [opening]
