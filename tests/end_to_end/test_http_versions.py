import asyncio
import hashlib
import threading

import h2.config
import h2.connection
import h2.events
import pytest
from hyperframe.frame import GoAwayFrame

from tests.support.wire import http2_server, read_head, reproduce, tcp_server

LARGE = b"0123456789 abcde" * (1 << 19)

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
