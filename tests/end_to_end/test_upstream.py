"""The far side of a recording: certificates, proxies, and the life of connections."""

import base64
import contextlib
import json
import queue
import re
import shutil
import socket
import threading
import time
from pathlib import Path

import pytest

from tests.support.wire import addresses, answer, exchanges, read_head, reproduce, tcp_server, whole

PASSWORD = "pr0xy-Pa55@word-7Hq2"


def test_an_untrusted_server_is_refused_with_the_remedy(project, server):
    server.distrust(project.env)
    recording = project.record_python("""
        import ssl
        try:
            call(os.environ["TLS_URL"], {"card": "4242"})
        except OSError as error:
            assert isinstance(error.reason, ssl.SSLCertVerificationError)
            print("OK")
    """)
    assert server.requests == []
    assert "`python` rejected the certificate" in recording.stderr
    assert "$SSL_CERT_FILE" in recording.stderr
    reproduce(project, server, recording)


def test_a_certificate_for_another_name_is_refused(project, server):
    context = server._tls("other.test")
    context.sni_callback = None
    heard = []

    def talk(connection):
        heard.append(context.wrap_socket(connection, server_side=True).recv(99))

    with tcp_server(talk) as port:
        recording = project.record_python(f'call("https://localhost:{port}/")', status=1)
    assert not any(heard)
    assert "Hostname mismatch" in recording.stderr


def test_a_client_that_rejects_our_authority_is_named(project, server):
    recording = project.record_python("""
        import ssl
        trusts_nobody = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            urllib.request.urlopen(os.environ["TLS_URL"], context=trusts_nobody)
        except OSError as error:
            assert isinstance(error.reason, ssl.SSLCertVerificationError)
            print("OK")
    """)
    assert "`python` rejected the certificate" in recording.stderr
    assert "$SSL_CERT_FILE" in recording.stderr
    reproduce(project, server, recording)
    assert [event["outcome"] for event in project.events("connection")] == ["certificate rejected"]


def test_nothing_reaches_a_client_between_the_handshake_and_its_request(project, server):
    """Session tickets at that moment make a client with a reading thread lose its request."""
    recording = project.record_python("""
        import http.client, select
        client = http.client.HTTPSConnection(os.environ["TLS_URL"].split("/")[2])
        client.connect()
        assert client.sock.version() == "TLSv1.3" and not select.select([client.sock], [], [], 0.3)[0]
        client.request("GET", "/")
        assert client.getresponse().status and client.sock.session.has_ticket
        print("OK")
    """)
    reproduce(project, server, recording)


def test_a_broken_handshake_is_not_blamed_on_our_certificate_nor_quoted(project, server):
    recording = project.record_python("""
        import socket, urllib.parse
        with socket.create_connection(("localhost", urllib.parse.urlsplit(os.environ["TLS_URL"]).port)) as s:
            s.sendall(b"\\x16\\x03\\x01\\x00\\x0b\\x01\\x00\\x00\\x07private")
            assert s.recv(1) == b""
    """)
    assert "its handshake was not valid TLS" in recording.stderr
    (event,) = project.events("connection")
    assert event["outcome"] == "blocked" and b"private".hex() not in str(event) + recording.stderr


def test_a_client_that_hangs_up_on_our_authority_without_a_word_is_named(project, server):
    recording = project.record_python("""
        import socket, ssl
        plain = socket.create_connection(("localhost", int(URL.rpartition(":")[2])))
        ssl.create_default_context().wrap_socket(plain, server_hostname="localhost").close()
        print("OK")
    """)
    assert "`python` began TLS with" in recording.stderr
    assert "$SSL_CERT_FILE" in recording.stderr
    reproduce(project, server, recording)


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
def test_node_is_named_when_it_rejects_our_authority(project, server):
    project.write(
        "agent.js",
        """
        require("https")
          .get(process.env.TLS_URL, { ca: require("tls").rootCertificates[0] })
          .on("error", (error) => console.log(error.code));
        """,
    )
    recording = project.record("node", "agent.js")
    assert "`node` " in recording.stderr and "$SSL_CERT_FILE" in recording.stderr
    reproduce(project, server, recording, token="UNABLE_TO_VERIFY_LEAF_SIGNATURE")


@contextlib.contextmanager
def guarded_proxy(server):
    """Asks for a password, then answers for every host itself. Yields its port and what it saw."""
    expected, heads = base64.b64encode(f"clerk:{PASSWORD}".encode()), []

    def talk(connection):
        heads.append(head := read_head(connection))
        if b"Proxy-Authorization: Basic " + expected not in head:
            connection.sendall(answer(b"", b"407 Proxy Authentication Required"))
        elif head.startswith(b"CONNECT"):
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with server.tls("shop.test").wrap_socket(connection, server_side=True) as tunnel:
                heads.append(read_head(tunnel))
                tunnel.sendall(answer(b'"tunnelled"'))
        else:
            connection.sendall(answer(b'"relayed"'))

    with tcp_server(talk) as port:
        yield port, heads


def use_proxy(project, address):
    project.env |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "http_proxy"], address)


def test_an_agent_uses_the_callers_proxy_and_replays_with_none(project, server):
    with guarded_proxy(server) as (port, heads):
        use_proxy(project, f"http://clerk:{PASSWORD.replace('@', '%40')}@127.0.0.1:{port}")
        recording = project.record_python("""
            assert call("/direct") == {"path": "/direct"}
            print(call("http://shop.test/a"), call("https://shop.test/b"))
        """)
    assert [head.partition(b" HTTP/")[0] for head in heads] == [
        b"GET http://shop.test/a", b"CONNECT shop.test:443", b"GET /b"
    ]  # fmt: skip
    assert b"proxy-authorization" not in heads[2].lower()
    reproduce(project, server, recording, token="relayed tunnelled")
    shown = json.dumps([project.show(), *(whole(project, event) for event in exchanges(project))])
    assert addresses(project)[1:] == ["shop.test:80", "shop.test:443"]
    assert "pr0xy" not in shown and "proxy-authorization" not in shown.lower()


def test_a_proxys_refusal_reaches_the_agent_and_is_a_refusal_in_the_replay(project, server):
    with guarded_proxy(server) as (port, _):
        use_proxy(project, f"http://clerk:wrong-pr0xy@127.0.0.1:{port}")
        recording = project.record_python("""
            try:
                call("https://shop.test/")
            except OSError as error:
                assert "407" in str(error) or "HTTPS_PROXY" not in os.environ
                print("OK")
        """)
    assert "pr0xy" not in recording.stderr
    (event,) = project.events("connection")
    assert (event["address"], event["detail"]) == ("shop.test:443", "the proxy answered 407")
    reproduce(project, server, recording)


def test_a_client_may_give_its_proxy_the_password_only_when_asked(project, server):
    def talk(connection):
        while b"Proxy-Authorization" not in read_head(connection):
            connection.sendall(
                b"HTTP/1.1 407 No\r\nProxy-Authenticate: Basic\r\nContent-Length: 2\r\n\r\nno"
            )
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        with server.tls("shop.test").wrap_socket(connection, server_side=True) as tunnel:
            read_head(tunnel)
            tunnel.sendall(answer(b"admitted"))

    with tcp_server(talk) as port:
        use_proxy(project, f"http://clerk:word@127.0.0.1:{port}")
        recording = project.record("curl", "-sS", "--proxy-anyauth", "https://shop.test/")
    reproduce(project, server, recording, token="admitted")
    assert project.events("connection") == []


@pytest.mark.parametrize("url", ["http://shop.test/a", "https://shop.test/a"])
def test_an_agent_with_a_proxy_setting_of_its_own_reaches_that_proxy(project, server, url):
    project.write("agent.sh", f"curl -sS --proxy {server.url} {url}")
    recording = project.record("sh", "agent.sh")
    assert server.requests[0].path == url.removeprefix("https://shop.test")
    reproduce(project, server, recording, token='{"path": "/a"}')

    project.edit("agent.sh", server.url, "http://proxy.test:3128")
    assert ("blocked", "proxy.test:3128") in [(d["kind"], d["subject"]) for d in project.diverges()]


def test_a_server_on_the_ipv6_loopback_is_reached(project, server):
    def talk(connection):
        read_head(connection)
        connection.sendall(answer(b'"six"'))

    with contextlib.ExitStack() as stack:
        try:
            port = stack.enter_context(tcp_server(talk, ("::1", 0), socket.AF_INET6))
        except OSError:
            pytest.skip("this machine has no IPv6 loopback")
        recording = project.record("curl", "-sS", f"http://[::1]:{port}/", f"localhost:{port}")
    reproduce(project, server, recording, token='"six""six"')
    assert exchanges(project)[0]["url"] == f"http://[::1]:{port}/"


@pytest.mark.parametrize(
    "farewell", [b"", answer(b"", b"408 Request Timeout")], ids=["bare", "408"]
)
def test_a_kept_alive_connection_that_the_server_closed_is_replaced(project, server, farewell):
    may_close, closed = threading.Semaphore(0), threading.Semaphore(0)

    def talk(connection):
        read_head(connection)
        connection.sendall(answer(b"fresh"))
        may_close.acquire()
        connection.sendall(farewell)
        connection.shutdown(socket.SHUT_WR)
        connection.recv(1)
        closed.release()

    server.routes["/idle"] = lambda request: {"done": [may_close.release(), closed.acquire()]}
    with tcp_server(talk) as port:
        recording = project.record_python(f"""
            import http.client
            connection = http.client.HTTPConnection("127.0.0.1", {port})
            for _ in range(3):
                connection.request("POST", "/", b"")
                assert connection.getresponse().read() == b"fresh"
                call("/idle")
            print("OK")
        """)
    reproduce(project, server, recording)


def test_requests_that_the_agent_does_not_wait_for_still_reach_the_server(project, server):
    arrived = queue.Queue()
    server.default = lambda request: arrived.put((request.path, len(request.seen.body))) or {}
    recording = project.record_python("""
        import http.client, ssl
        port, context = int(URL.rpartition(":")[2]), ssl.create_default_context()
        def fire(connection, path, size):
            connection.request("POST", path, b"x " * (size // 2))
            connection.close()
        for _ in range(5):
            fire(http.client.HTTPSConnection("localhost", port, context=context), "/tls", 10)
            proxied = http.client.HTTPSConnection("127.0.0.1", port, context=context)
            proxied.set_tunnel("shop.test")
            fire(proxied, "/proxied", 10)
        fire(http.client.HTTPConnection("localhost", port), "/large", 8_000_000)
        print("OK")
        os._exit(0)
    """)
    expected = [("/large", 8_000_000), *[("/proxied", 10)] * 5, *[("/tls", 10)] * 5]
    assert sorted(arrived.get(timeout=30) for _ in expected) == expected
    reproduce(project, server, recording)
    assert len(exchanges(project)) == 11


def helpers_of(project, *arguments):
    """The helper modules that a command ran, each with the most seccomp filters that it had."""
    seen = {}
    with project.start(*arguments) as process:
        while process.poll() is None:
            for children in Path(f"/proc/{process.pid}/task").glob("*/children"):
                with contextlib.suppress(OSError):
                    for child in children.read_text().split():
                        command = Path(f"/proc/{child}/cmdline").read_text()
                        for name in re.findall(r"replay_runner\.proxy\.(\w+)", command):
                            seen[name] = max(seen.get(name, 0), filters_of(child))
            time.sleep(0.01)
        assert process.returncode == 0, process.stderr.read()
    return seen


def filters_of(process):
    return int(Path(f"/proc/{process}/status").read_text().split("Seccomp_filters:")[1].split()[0])


def test_a_replay_has_a_confined_gateway_and_no_forwarder(project, server):
    command = ["sh", "-c", 'curl -sSf "$URL" && sleep 1']
    inherited = filters_of("self")
    recording = helpers_of(project, "record", "--backend=local", "--id=run", "--", *command)
    assert recording == {"serve": inherited + 1, "forwarder": inherited}
    assert helpers_of(project, "run", "run", "--backend=local", "--pace") == {
        "serve": inherited + 1
    }
    assert len(server.requests) == 1
