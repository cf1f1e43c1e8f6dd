"""Requests that wait for `100 Continue`, or end with trailers."""

import subprocess

import h2.config
import h2.connection
import h2.events
import pytest

from replay_runner.trace.events import Http
from tests.support import gateway
from tests.support.wire import answer, exchanges, read_head, reproduce, tcp_server

UPLOAD = (
    "head -c 3000000 /dev/zero | "
    "curl -sS -D - -H 'Content-Type: image/png' --data-binary @- {} | tr -d '\\r'"
)
H2_CLIENT = """
    import socket, h2.connection, h2.events
    wire, client = socket.create_connection(("127.0.0.1", {port})), h2.connection.H2Connection()
    client.initiate_connection()
    head = [(":method", "POST"), (":scheme", "http"), (":authority", "a"), (":path", "/")]
    client.send_headers(1, head + {headers})
    client.send_data(1, b"goods")
    client.send_headers(1, [("sum", "1")], end_stream=True)
    wire.sendall(client.data_to_send())
    while data := wire.recv(9999):
        if any(isinstance(e, h2.events.ResponseReceived) for e in client.receive_data(data)):
            print("OK")
            break
"""


def h2_talk(heard):
    """Refuses a request that expects, and answers any other at its end."""

    def talk(connection):
        server = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        server.initiate_connection()
        while data := connection.recv(65536):
            for event in server.receive_data(data):
                heard.append(event)
                if (b"expect", b"100-continue") in getattr(event, "headers", ()):
                    server.send_headers(event.stream_id, [(":status", "413")], end_stream=True)
                elif isinstance(event, h2.events.TrailersReceived):
                    server.send_headers(event.stream_id, [(":status", "200")], end_stream=True)
            connection.sendall(server.data_to_send())

    return talk


def test_a_refusal_in_place_of_100_continue_reaches_the_client(project, server):
    heads = []

    def refuse(connection):
        heads.append(read_head(connection))
        connection.sendall(answer(b"too large\n", b"413 Content Too Large"))

    with tcp_server(refuse) as port:
        project.write(
            "agent.sh", UPLOAD.format(f"--expect100-timeout 60 http://127.0.0.1:{port}/up")
        )
        recording = project.record("sh", "agent.sh")
    assert b"Expect: 100-continue" in heads[0]
    assert recording.stdout.startswith("HTTP/1.1 413")
    reproduce(project, server, recording, token="too large")
    project.edit("agent.sh", "3000000", "2000000")
    assert f"POST http://127.0.0.1:{port}/up" in [found["subject"] for found in project.diverges()]


def test_a_server_that_ignores_the_expectation_does_so_in_a_replay_too(project, server):
    def take(connection):
        read_head(connection)
        connection.sendall(answer(connection.recv(5) + b"\n"))

    with tcp_server(take) as port:
        flags = "-sS -D - --expect100-timeout 0.2 -H 'Expect: 100-continue' -d goods"
        recording = project.record(
            "sh", "-c", f"curl {flags} http://127.0.0.1:{port} | tr -d '\\r'"
        )
    assert recording.stdout.startswith("HTTP/1.1 200")
    reproduce(project, server, recording, token="goods")


def test_an_http2_refusal_comes_before_the_body(project, server):
    heard = []
    with tcp_server(h2_talk(heard)) as port:
        agent = H2_CLIENT.format(port=port, headers=[("expect", "100-continue")])
        recording = project.record_python(
            "\n".join(
                line for line in agent.splitlines() if "goods" not in line and "sum" not in line
            )
        )
    assert exchanges(project)[0]["status"] == 413
    reproduce(project, server, recording)


def test_trailers_reach_the_server_and_are_compared(project, server):
    bodies = []

    def take(connection):
        while read_head(connection):
            bodies.append(read_head(connection))
            connection.sendall(answer(b"OK"))

    with tcp_server(take) as port:
        recording = project.record_python(f"""
            import http.client
            client = http.client.HTTPConnection("127.0.0.1", {port})
            for ending in (b"Sum: 1\\r\\n", b""):
                client.putrequest("POST", "/"), client.putheader("Transfer-Encoding", "chunked")
                client.endheaders(b"5\\r\\ngoods\\r\\n0\\r\\n" + ending + b"\\r\\n")
                print(client.getresponse().read().decode())
        """)
    assert bodies == [b"5\r\ngoods\r\n0\r\nSum: 1\r\n\r\n", b"5\r\ngoods\r\n0\r\n\r\n"]
    reproduce(project, server, recording)
    project.edit("agent.py", "Sum: 1", "Sum: 2")
    assert project.replay("--code", "current", status=1)["divergences"][0]["path"] == "headers.sum"


@pytest.mark.parametrize("hosts", [[], ["b", "a"]], ids=["trailers", "two hosts"])
def test_http2_passes_trailers_on_and_refuses_a_second_host(project, server, hosts):
    heard = []
    with tcp_server(h2_talk(heard)) as port:
        headers = [("host", host) for host in hosts]
        recording = project.record_python(H2_CLIENT.format(port=port, headers=headers))
    sent = [list(event.headers) for event in heard if hasattr(event, "headers")]
    if hosts:
        assert sent == [] and "more than one Host" in recording.stderr
    else:
        assert sent[1] == [(b"sum", b"1")]
        reproduce(project, server, recording)


def test_the_gateway_leaves_the_expectation_to_the_server_too(project, server):
    def refuse(connection):
        read_head(connection)
        connection.sendall(answer(b"too large", b"413 Content Too Large"))

    with tcp_server(refuse) as port:
        upstreams = f"--upstream=full=http://127.0.0.1:{port}", f"--upstream=shop={server.url}"
        with gateway.running(project, *upstreams) as running:
            for name, status in (("full", "413"), ("shop", "100")):
                flags = f"--expect100-timeout 60 -H 'X-Replay-Run-Id: a' {running.url}/{name}/up"
                said = subprocess.check_output(UPLOAD.format(flags), shell=True, env=project.env)
                assert said.decode().startswith(f"HTTP/1.1 {status}")
            found = running.end("a").of_type(Http)[:2]
    assert [(e.response.continued, e.request.body.size) for e in found] == [
        (False, 0),
        (True, 3000000),
    ]
