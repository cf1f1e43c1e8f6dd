"""A recording has the user's own network: each agent runs bare, recorded, and then replayed."""

import os
import queue
import socket

import pytest

from replay_runner.trace.store import Store
from tests.support.edits import causes_after, passes_after
from tests.support.own_network import bare_then_recorded, connections, python_both_ways
from tests.support.wire import addresses, answer, exchanges, read_head, reproduce, tcp_server


def unix_server(path, talk):
    return tcp_server(talk, str(path), socket.AF_UNIX)


def test_a_callback_from_outside_reaches_the_agents_port(project, server):
    @server.route("/authorize")
    def authorize(request):
        with socket.create_connection(("127.0.0.1", request.seen.json()["port"])) as browser:
            browser.sendall(b"code=granted")
        return {}

    recording = python_both_ways(project, """
        listener = socket.create_server(("127.0.0.1", 0))
        call("/authorize", {"port": listener.getsockname()[1]})
        print(listener.accept()[0].recv(99).decode())
    """)  # fmt: skip
    assert recording.stdout == "code=granted\n"


def test_only_the_agents_own_server_is_left_alone(project, server):
    recording = python_both_ways(project, """
        import http.server, threading
        own = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
        own.RequestHandlerClass.log_message = lambda *_: None
        threading.Thread(target=own.serve_forever, daemon=True).start()
        assert urllib.request.urlopen(f"http://localhost:{own.server_port}/web.py").read()
        print(call("/outside")["path"])
    """)  # fmt: skip
    assert [event["url"] for event in exchanges(project)] == [f"{server.url}/outside"]
    reproduce(project, server, recording, token="/outside")


@pytest.mark.parametrize(
    "sending",
    [
        "sendto(b'refunds:1', to)",
        "sendmsg([b'refunds', b':1'], [], 0, to)",
        "connect(to) or out.send(b'refunds:1')",
        "connect(to) or out.sendmsg([b'refunds', b':1'], [], socket.MSG_NOSIGNAL)",
        "connect(to) or os.write(out.fileno(), b'refunds:1')",
        "connect(to) or os.writev(out.fileno(), [b'refunds', b':1'])",
    ],
    ids=["sendto", "sendmsg", "connected", "connected message", "written", "in pieces"],
)
def test_a_datagram_arrives_and_goes_nowhere_in_a_replay(project, server, sending, backend):
    with socket.socket(type=socket.SOCK_DGRAM) as collector:
        collector.bind(("127.0.0.1", 0))
        collector.settimeout(10)
        port = collector.getsockname()[1]
        recording = python_both_ways(project, f"""
            out, to = socket.socket(type=socket.SOCK_DGRAM), ("127.0.0.1", {port})
            print(out.{sending})
        """)  # fmt: skip
        assert [collector.recv(99) for _ in range(2)] == [b"refunds:1"] * 2
        assert connections(project) == [(f"127.0.0.1:{port}", "udp", "opaque")]
        report = reproduce(project, server, recording, token="9")
        assert report["not_compared"] == []
        assert causes_after(project, ":1'", ":9'") == [("datagram changed", "datagrams[0]")]
        collector.setblocking(False)
        with pytest.raises(BlockingIOError):
            collector.recv(99)
    project.edit("agent.py", str(port), str(port - 1))
    assert project.diverges()


def test_made_up_values_and_metrics_in_datagrams_do_not_count(project):
    project.record_python("""
        import logging.handlers, socket, time, uuid
        out, started = socket.socket(type=socket.SOCK_DGRAM), time.time()
        log = logging.getLogger()
        log.addHandler(logging.handlers.SysLogHandler(("127.0.0.1", 5514)))
        log.warning("refund %s of 10 at %s", uuid.uuid4(), time.time())
        out.sendto(b"refund.took:20|ms|#shop:main\\nrefunds:1|c", ("127.0.0.1", 8125))
        call("/orders")
        for text in "one", "two", json.dumps({"elapsed_ms": (time.time() - started) * 1000}):
            out.sendto(text.encode(), ("127.0.0.1", 5515))
    """)
    assert causes_after(project, "of 10", "of 99") == [("datagram changed", "datagrams[0]")]
    assert ("datagram changed", "datagrams[0]") in causes_after(
        project, '"one", "two"', '"two", "one"'
    )
    project.edit("agent.py", "took:20", "took:35")
    passes_after(project, "log = ", "uuid.uuid4()\nlog = ")
    project.edit("agent.py", "1000}):", '1000}), "three":')
    assert [found["replayed"] for found in project.diverges()] == ["three"]


def test_the_datagrams_of_several_threads_may_come_in_another_order(project):
    project.record_python("""
        import socket, threading
        out = socket.socket(type=socket.SOCK_DGRAM)
        for word in b"one", b"two":
            (sender := threading.Thread(target=out.sendto, args=[word, ("127.0.0.1", 5515)])).start()
            sender.join()
    """)
    assert passes_after(project, 'b"one", b"two"', 'b"two", b"one"')["verdict"] == "equivalent"


def test_a_shells_datagram_is_compared_and_its_secret_is_not_stored(project):
    project.env["SHOP_TOKEN"] = token = "qT7vZ2xK9mWp4LbN8cRd"
    project.write("agent.sh", 'echo "pay 10 with $SHOP_TOKEN" > /dev/udp/127.0.0.1/5516')
    project.record("bash", "agent.sh")
    [fact] = Store(project.store).open("run").facts("datagrams")
    assert fact.body.read().startswith(b"pay 10 with REPLAY_SECRET_")
    assert token.encode() not in fact.body.read()
    assert project.replay()["verdict"] == "identical"
    assert causes_after(project, "10", "99", "agent.sh") == [("datagram changed", "datagrams[0]")]


def test_a_datagram_that_cannot_be_seen_passes_only_with_unchanged_code(project):
    project.record_python("""
        import socket
        out = socket.socket(type=socket.SOCK_DGRAM)
        out.connect(("127.0.0.1", 5517))
        os.write(os.dup(out.fileno()), b"pay 10")
    """)
    assert project.replay()["verdict"] == "equivalent"
    assert causes_after(project, "pay 10", "pay 99") == [
        ("write that cannot be compared", "unseen")
    ]


def test_a_datagram_to_a_named_host_is_reproduced(direct, server):
    recording = python_both_ways(direct, """
        print(socket.socket(type=socket.SOCK_DGRAM).sendto(b"up", ("statsd.test", 8125)))
    """, server.as_hosts("statsd.test"))  # fmt: skip
    assert connections(direct) == [("statsd.test:8125", "udp", "opaque")]
    reproduce(direct, server, recording, token="2")


def test_http_over_a_unix_socket_is_recorded_and_replayed(project, server, tmp_path, backend):
    heard, path = [], tmp_path / "engine.sock"

    def talk(connection):
        heard.append(None)
        heard[-1] = read_head(connection).split()[1]
        connection.sendall(answer(b"stopped"))

    project.write("agent.sh", f"curl -sS --unix-socket {path} -X POST http://engine/stop/web")
    with unix_server(path, talk):
        recording = bare_then_recorded(project, "sh", "agent.sh")
        assert [event["url"] for event in exchanges(project)] == ["http://engine/stop/web"]
        assert addresses(project) == [f"unix:{path}"]
        reproduce(project, server, recording, token="stopped")
        project.edit("agent.sh", "web", "database")
        assert project.diverges()
    assert heard == [b"/stop/web"] * 2


def test_an_upgraded_stream_can_be_ended_on_one_side(project, tmp_path):
    def talk(connection):
        read_head(connection)
        connection.sendall(b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
        connection.sendall(connection.makefile("rb").read().upper())

    with unix_server(tmp_path / "engine.sock", talk):
        recording = python_both_ways(project, f"""
            end = socket.socket(socket.AF_UNIX)
            end.connect("{tmp_path}/engine.sock")
            end.sendall(b"POST /attach HTTP/1.1\\r\\nHost: a\\r\\n")
            end.sendall(b"Connection: Upgrade\\r\\nUpgrade: tcp\\r\\n\\r\\n")
            reader = end.makefile("rb")
            while reader.readline().strip():
                pass
            end.sendall(b"input")
            end.shutdown(socket.SHUT_WR)
            print(reader.read().decode())
        """)  # fmt: skip
    assert recording.stdout == "INPUT\n"


@pytest.mark.parametrize("greeting", [b"", b"hello"], ids=["client first", "server first"])
def test_other_unix_traffic_works_with_its_descriptors(project, tmp_path, greeting):
    path, sizes = tmp_path / "service.sock", queue.Queue()

    def talk(connection):
        connection.sendall(greeting)
        _, (pipe,), _, _ = socket.recv_fds(connection, 1, 1)
        os.write(pipe, b"through the pipe")
        os.close(pipe)
        sizes.put(len(connection.makefile("rb").read()))

    with unix_server(path, talk):
        recording = python_both_ways(project, f"""
            end, (reading, writing) = socket.socket(socket.AF_UNIX), os.pipe()
            end.connect("{path}")
            assert end.getpeername() == "{path}"
            assert not {greeting!r} or end.recv(9) == {greeting!r}
            socket.send_fds(end, [b"-"], [writing])
            os.close(writing)
            print(open(reading).read())
            end.sendall(bytes(3_000_000))
        """)  # fmt: skip
        assert recording.stdout == "through the pipe\n"
        assert [sizes.get(timeout=10) for _ in range(2)] == [3_000_000] * 2
        assert connections(project) == [(f"unix:{path}", "unix", "opaque")]
        first = project.replay(status=1)["divergences"][0]
    assert (first["kind"], first["subject"]) == ("blocked", f"unix:{path}")
    assert sizes.empty()


def test_the_agents_own_unix_socket_is_left_alone(project, server):
    recording = python_both_ways(project, """
        import struct, tempfile
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            listener = socket.create_server("own.sock", family=socket.AF_UNIX)
            end = socket.socket(socket.AF_UNIX)
            end.connect(f"{folder}/own.sock")
            peer = listener.accept()[0].getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        print(struct.unpack("3i", peer)[0] == os.getpid())
    """)  # fmt: skip
    reproduce(project, server, recording, token="True")


def test_a_fetch_tool_that_refuses_loopback_sees_real_addresses(direct, server, backend):
    hosts = server.as_hosts(
        "docs.test=203.0.113.7", "wiki.test=203.0.113.7", "admin.test=127.0.0.1"
    )
    recording = python_both_ways(direct, """
        import ipaddress
        for name in ("docs.test", "admin.test", "wiki.test", "docs.test"):
            is_refused = ipaddress.ip_address(socket.gethostbyname(name)).is_loopback
            print("refused" if is_refused else call(f"https://{name}/{name}")["path"])
        print(socket.create_connection(("docs.test", 80)).getpeername())
    """, hosts)  # fmt: skip
    assert recording.stdout.split()[:4] == ["/docs.test", "refused", "/wiki.test", "/docs.test"]
    assert addresses(direct) == ["docs.test:443", "wiki.test:443", "docs.test:443"]
    reproduce(direct, server, recording, token="('203.0.113.7', 80)")


def test_a_client_that_looks_nothing_up_is_named_by_its_request(direct, server):
    direct.write("agent.sh", "curl -sS --resolve shop.test:443:203.0.113.7 https://shop.test/a")
    recording = bare_then_recorded(
        direct, "sh", "agent.sh", wrapper=server.as_hosts("a=203.0.113.7")
    )
    assert addresses(direct) == ["shop.test:443"]
    reproduce(direct, server, recording, token='{"path": "/a"}')
    direct.edit("agent.sh", "113.7", "113.8")
    assert direct.diverges()


def test_a_name_fails_only_if_all_of_its_addresses_do(direct, server):
    hosts = server.as_hosts(
        "shop.test=::1", "shop.test=203.0.113.7", "gone.test=198.51.100.1", "gone.test=198.51.100.2"
    )
    recording = python_both_ways(direct, """
        print(call("http://shop.test/a")["path"])
        try:
            call("http://gone.test/")
        except OSError as error:
            print(error.reason.strerror)
    """, hosts)  # fmt: skip
    assert connections(direct) == [("gone.test:80", "tcp", "unreachable")]
    reproduce(direct, server, recording, token="Network is unreachable")


def test_localhost_is_one_address(direct, server):
    direct.write("agent.sh", f"""
        for n in 1 2 3 4 5 6 7 8; do curl -sS http://localhost:{server.port}/$n -o $n.json & done
        wait
        curl -s http://localhost:1/ || python -c 'from web import *; print(call("http://localhost/a"))'
    """)  # fmt: skip
    direct.add_agent("web.py")
    recording = direct.record("sh", "agent.sh", wrapper=server.as_hosts("localhost=::1"))
    assert set(addresses(direct)) == {f"127.0.0.1:{server.port}", "127.0.0.1:80"}
    assert connections(direct) == [("127.0.0.1:1", "tcp", "refused")]
    reproduce(direct, server, recording, token="{'path': '/a'}")


def test_a_refusal_after_a_success_is_still_a_refusal(direct, server):
    @server.route("/last")
    def last(request):
        server.shutdown()
        server.socket.close()
        return {}

    direct.env["URL"] = f"http://shop.test:{server.port}"
    hosts = direct.write("hosts", "127.0.0.1 shop.test\n")
    own_hosts = "unshare", "-rm", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', hosts
    recording = direct.record_python("""
        call("/last")
        try:
            call("/refund")
        except OSError as error:
            print(type(error.reason).__name__)
    """, wrapper=own_hosts)  # fmt: skip
    assert connections(direct) == [(f"shop.test:{server.port}", "tcp", "refused")]
    reproduce(direct, server, recording, token="ConnectionRefusedError")


def test_a_sockets_source_address_and_timeout_are_kept(project, server):
    def talk(connection):
        read_head(connection)
        connection.sendall(answer(connection.getpeername()[0].encode()))
        connection.recv(1)

    with tcp_server(talk) as port:
        recording = python_both_ways(project, f"""
            import struct
            end = socket.socket()
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, wanted := struct.pack("ll", 40, 0))
            end.bind(("127.0.0.9", 0))
            end.connect(("127.0.0.1", {port}))
            assert end.getsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, 16) == wanted
            end.sendall(b"GET / HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n")
            print(end.makefile("rb").read(47)[-9:].decode())
        """)  # fmt: skip
    reproduce(project, server, recording, token="127.0.0.9")


def test_a_child_with_no_network_stays_cut_off(project, server):
    project.write("agent.sh", """
        curl -sS "$URL/parent"
        bwrap --dev-bind / / --unshare-user --unshare-net curl -s "$URL/child"
        echo " $?"
    """)  # fmt: skip
    recording = bare_then_recorded(project, "sh", "agent.sh")
    assert [seen.path for seen in server.requests] == ["/parent"] * 2
    assert (len(exchanges(project)), connections(project)) == (1, [])
    reproduce(project, server, recording, token='{"path": "/parent"} 7')


def test_the_datagram_of_a_program_whose_name_only_resembles_a_browsers_is_compared(project):
    project.write("chroma-sync", '#!/bin/bash\necho "pay 10" > /dev/udp/127.0.0.1/5516').chmod(
        0o755
    )
    project.record("./chroma-sync")
    assert causes_after(project, "10", "99", "chroma-sync") == [
        ("datagram changed", "datagrams[0]")
    ]
