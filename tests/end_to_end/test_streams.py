import json
import socket
import struct
import threading

import pytest

from tests.support.wire import exchanges, read_head, reproduce, tcp_server, whole

FIRST, SECOND, DONE = b'data: {"n": 1}\n\n', b'data: {"n": 2}\n\n', b"data: [DONE]\n\n"


def never_ending(server, *chunks):
    def route(request):
        request.stream(chunks, finish=False)
        server.stopping.wait()

    return route


def test_an_event_arrives_while_its_stream_is_open(project, server, backend):
    seen = threading.Event()

    def events():
        yield FIRST
        seen.wait()
        yield SECOND

    server.routes["/events"] = lambda request: request.stream(events())
    server.routes["/seen"] = lambda request: seen.set() or {}
    recording = project.record_python("""
        stream = urllib.request.urlopen(os.environ["TLS_URL"] + "/events", timeout=60)
        assert stream.read1() == b'data: {"n": 1}\\n\\n'
        call("/seen")
        assert stream.read() == b'data: {"n": 2}\\n\\n'
        print("OK")
    """)
    reproduce(project, server, recording)
    stored = whole(project, exchanges(project)[0])
    assert (stored["ending"], stored["response"]["text"]) == ("complete", (FIRST + SECOND).decode())


def test_hanging_up_on_done_is_complete_and_half_way_is_cancelled(project, server, backend):
    server.routes["/done"] = never_ending(server, FIRST, DONE)
    server.routes["/half"] = never_ending(server, FIRST)
    recording = project.record_python("""
        for path, last in (("/done", b"data: [DONE]\\n"), ("/half", b'data: {"n": 1}\\n')):
            with urllib.request.urlopen(URL + path) as stream:
                assert last in iter(stream.readline, b"")
        call("/after")
        print("OK")
    """)
    report = reproduce(project, server, recording)
    for trace in ("run", report["replay_id"]):
        assert [e["ending"] for e in exchanges(project, trace)] == [
            "complete", "cancelled", "complete"
        ]  # fmt: skip
    assert whole(project, exchanges(project)[1])["response"]["text"] == FIRST.decode()


def test_a_stream_that_never_ends_is_saved_and_gets_no_invented_end(project, server, backend):
    server.routes["/events"] = never_ending(server, FIRST)
    recording = project.record_python("""
        stream = urllib.request.urlopen(URL + "/events")
        assert stream.read1() == b'data: {"n": 1}\\n\\n'
        print("OK")
        os._exit(0)
    """)
    reproduce(project, server, recording)
    stored = whole(project, exchanges(project)[0])
    assert stored["ending"] in ("cancelled", "open")
    assert stored["response"]["text"] == FIRST.decode()

    project.edit("agent.py", 'print("OK")', 'stream.read()\nprint("it ended")')
    report = project.replay("--code", "current", status=1)
    assert report["divergences"][0]["path"] == "ending"
    assert "it ended" not in project.stdout_of(report["replay_id"])


@pytest.mark.parametrize("framing", ["chunked", "until closed"])
def test_a_large_event_survives_a_tls_server_that_closes_at_once(project, server, framing):
    event = b"data: " + b"0123456789 abcde" * (1 << 18) + b"\n\n"

    @server.route("/large")
    def large(request):
        if framing == "chunked":
            request.stream([event])
        else:
            request.head(200, {"Content-Type": "text/event-stream"})
            request.wfile.write(event)
        request.close_connection = True

    recording = project.record_python("""
        import ssl
        context = ssl.create_default_context()
        event = b"data: " + b"0123456789 abcde" * (1 << 18) + b"\\n\\n"
        url = os.environ["TLS_URL"] + "/large"
        print(sum(urllib.request.urlopen(url, context=context).read() == event for _ in range(20)))
    """)
    reproduce(project, server, recording, token="20")


def test_events_before_a_dropped_connection_come_again_and_so_does_the_drop(project, server):
    def reset(connection):
        read_head(connection)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        head = b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n"
        connection.sendall(head + FIRST + SECOND)

    server.routes["/events"] = lambda request: request.stream([FIRST, SECOND], finish=False)
    with tcp_server(reset) as port:
        recording = project.record_python(f"""
            import http.client
            for base in (URL, os.environ["TLS_URL"], *["http://127.0.0.1:{port}"] * 5):
                try:
                    urllib.request.urlopen(base + "/events").read()
                except http.client.IncompleteRead as error:
                    assert error.partial == {FIRST + SECOND!r}
                else:
                    raise SystemExit("the stream ended well")
            print("OK")
        """)
    reproduce(project, server, recording)
    assert [event["ending"] for event in exchanges(project)] == ["dropped"] * 7


def test_awkward_text_stays_intact_and_replays_chunk_for_chunk(project, server):
    def delta(text):
        choice = {"index": 0, "delta": {"content": text}}
        document = {"object": "chat.completion.chunk", "model": "m", "choices": [choice]}
        return json.dumps(document, ensure_ascii=False).encode()

    body = b": ping\r\n\r\ndata:%s\r\n\r\n: ping\r\ndata: %s\r\n\r\ndata:[DONE]\r\n\r\n" % (
        delta("naïve 🙂"),
        delta("one\u2028two"),
    )
    first, second = body.index("🙂".encode()) + 2, body.index(b"\r\n", 20) + 1
    chunks = [body[:first], body[first:second], body[second:]]
    server.routes["/v1/chat/completions"] = lambda request: request.stream(chunks)
    recording = project.record_python(f"""
        ask = {{"model": "m", "stream": True, "messages": [{{"role": "user", "content": "Hi"}}]}}
        stream = urllib.request.urlopen(URL + "/v1/chat/completions", json.dumps(ask).encode())
        assert list(iter(stream.read1, b"")) == {chunks!r}
        print("OK")
    """)
    reproduce(project, server, recording)
    stored = whole(project, exchanges(project)[0])
    assert stored["response"]["text"] == body.decode()
    assert stored["llm"]["text"] == "naïve 🙂one\u2028two"
