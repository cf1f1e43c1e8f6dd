import queue
import random

import pytest

from tests.support.wire import tcp_server


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (b"Content-Length: many\r\n\r\n", "not valid HTTP"),
        (b"Host: b\r\n\r\n", "more than one Host"),
    ],
    ids=["bad length", "two hosts"],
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
