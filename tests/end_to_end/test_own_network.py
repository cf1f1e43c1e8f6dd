"""A recording has the user's own network: each agent runs bare, recorded, and then replayed."""

import datetime
import os
import queue
import shutil
import socket
import ssl
import subprocess
import textwrap

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from replay_runner.gateway.certificates import Authority
from tests.support.coding import add_uv
from tests.support.project import AGENTS
from tests.support.wire import addresses, answer, exchanges, read_head, reproduce, tcp_server

pytestmark = pytest.mark.slow

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")


def bare_then_recorded(project, *command, wrapper=()):
    bare = subprocess.run(
        [*wrapper, *command], cwd=project.root, env=project.env, timeout=100,
        stdin=subprocess.DEVNULL, capture_output=True, text=True,
    )  # fmt: skip
    assert bare.returncode == 0, bare.stderr
    recording = project.record(*command, wrapper=wrapper)
    assert recording.stdout == bare.stdout
    return recording


def python_both_ways(project, source, wrapper=()):
    project.add_agent("web.py")
    project.write("agent.py", "from web import *\nimport socket, ssl\n" + textwrap.dedent(source))
    return bare_then_recorded(project, "python", "agent.py", wrapper=wrapper)


def connections(project):
    return [(e["address"], e["protocol"], e["outcome"]) for e in project.events("connection")]


@pytest.fixture
def direct(project):
    """The project, with no proxy set."""
    project.env = {k: v for k, v in project.env.items() if not k.upper().endswith("_PROXY")}
    return project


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
    ],
    ids=["sendto", "sendmsg", "connected"],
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
        assert any(str(port) in text for text in report["not_compared"])
        collector.setblocking(False)
        with pytest.raises(BlockingIOError):
            collector.recv(99)
    project.edit("agent.py", str(port), str(port - 1))
    assert project.diverges()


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


_TRIES = """
    def outcome(url, context):
        try:
            return json.load(urllib.request.urlopen(url, context=context))["path"]
        except OSError as error:
            return error.reason.verify_message

    own, default = ssl.create_default_context(cafile="ca.pem"), ssl.create_default_context()
    careless = ssl._create_unverified_context()
"""


def test_each_clients_own_trust_decides(project, server, backend):
    server.distrust(project.env)
    project.write("ca.pem", server.authority.pem)
    project.write("other.pem", Authority("Other CA").pem)
    recording = python_both_ways(project, _TRIES + """
    import certifi
    others = [ssl.create_default_context(cafile=path) for path in ("other.pem", certifi.where())]
    for number, context in enumerate([own, default, careless, *others, own]):
        print(outcome(f"{os.environ['TLS_URL']}/{number}", context))
    """)  # fmt: skip
    refusal = "unable to get local issuer certificate"
    assert recording.stdout.splitlines() == ["/0", refusal, "/2", refusal, refusal, "/5"]
    assert [seen.path for seen in server.requests] == ["/0", "/2", "/5"] * 2
    assert len(exchanges(project)) == 3
    reproduce(project, server, recording, token="/5")
    project.edit("agent.py", 'cafile="ca.pem"', "")
    assert project.diverges()


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("self-signed", "self-signed certificate"),
        ("expired", "certificate has expired"),
        ("other name", "Hostname mismatch, certificate is not valid for 'localhost'."),
    ],
)
def test_a_flawed_certificate_fails_only_the_client_that_checks(project, server, flaw, message):
    certificate = {
        "self-signed": server.authority.self_signed("localhost"),
        "expired": server.authority.issue("localhost", datetime.datetime(2020, 1, 1)),
        "other name": server.authority.issue("other.test"),
    }[flaw]
    (path := server.folder / "flawed.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, server.certificate_file("localhost"))
    server.tls = lambda host: context
    project.write("ca.pem", server.authority.pem)
    recording = python_both_ways(project, _TRIES + """
    print(outcome(os.environ["TLS_URL"] + "/checked", default))
    print(outcome(os.environ["TLS_URL"] + "/careless", careless))
    """)  # fmt: skip
    assert recording.stdout.splitlines() == [message, "/careless"]
    assert [seen.path for seen in server.requests] == ["/careless"] * 2
    reproduce(project, server, recording, token="/careless")


def test_a_server_that_fails_its_handshake_fails_it_for_the_agent(project, server):
    with tcp_server(lambda connection: connection.recv(9999)) as port:
        recording = python_both_ways(project, f"""
            try:
                call("https://localhost:{port}/")
            except OSError as error:
                print(type(error.reason).__name__)
        """)  # fmt: skip
    reproduce(project, server, recording, token="SSLEOFError")


@needs_node
@pytest.mark.parametrize("trust", ["variables", "folder"])
def test_clients_with_roots_of_their_own_trust_the_gateway(direct, server, tmp_path, trust):
    """A root in SSL_CERT_DIR counts as public, so it plays the part of one."""
    direct.write("agent.sh", """
        curl -sS https://shop.test/curl
        python -c 'from web import *; print(call("https://shop.test/python"))'
        node -e 'fetch("https://shop.test/node").then((r) => r.json()).then((d) => console.log(d.path))'
    """)  # fmt: skip
    direct.add_agent("web.py")
    if trust == "folder":
        server.distrust(direct.env)
        (tmp_path / "roots").mkdir()
        (tmp_path / "roots/test.pem").write_text(server.authority.pem)
        direct.env["SSL_CERT_DIR"] = str(tmp_path / "roots")
    recording = direct.record("sh", "agent.sh", wrapper=server.as_hosts("shop.test"))
    assert [seen.path for seen in server.requests] == ["/curl", "/python", "/node"]
    reproduce(direct, server, recording, token="/node")


@pytest.mark.skipif(not shutil.which("go"), reason="Go is not installed")
def test_a_static_program_is_named_trusts_the_gateway_and_finds_the_hooks(direct, server, tmp_path):
    cache = os.environ.get("GOCACHE", str(tmp_path / "cache"))
    subprocess.run(
        ["go", "build", "-o", direct.root / "fetcher", AGENTS / "fetcher.go"], check=True,
        env=os.environ | {"CGO_ENABLED": "0", "GOCACHE": cache},
    )  # fmt: skip
    hosts = server.as_hosts("shop.test=203.0.113.7", "wiki.test=203.0.113.7")
    recording = direct.record(
        "./fetcher", "https://shop.test/a", "http://wiki.test/b", wrapper=hosts
    )
    assert addresses(direct) == ["shop.test:443", "wiki.test:80", "hooks.replay.invalid:80"]
    reproduce(direct, server, recording, token="200")


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_chromium_trusts_the_gateway(project, server):
    flags = "--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"
    recording = project.record(
        "chromium", *flags, "https://shop.test/page", wrapper=server.as_hosts()
    )
    assert '{"path": "/page"}' in recording.stdout
    assert "https://shop.test/page" in [event["url"] for event in exchanges(project)]


def test_uv_trusts_the_gateway(project, server):
    """It has the public roots built in. One in SSL_CERT_DIR counts as public."""
    add_uv(project)
    server.distrust(project.env)
    del project.env["UV_OFFLINE"]
    project.env["SSL_CERT_DIR"] = str(project.write("roots/test.pem", server.authority.pem).parent)
    server.default = lambda request: request.reply(b"print('fetched')")
    command = (
        "env",
        "-u",
        "SSL_CERT_DIR",
        "uv",
        "run",
        "--no-project",
        "https://shop.test/script.py",
    )
    assert project.record(*command, wrapper=server.as_hosts()).stdout == "fetched\n"
    assert addresses(project) == ["shop.test:443"]


def test_the_hooks_are_reached_past_a_proxy(project, server):
    recording = project.record(
        "curl", "-sS", "-d", '{"name": "begun"}', "http://hooks.replay.invalid/v1/checkpoint"
    )
    assert server.requests == []
    reproduce(project, server, recording, token="{}")


def divergences_of_passed_on(project, server, recording, cause):
    assert cause in recording.stderr
    assert connections(project) == [(f"127.0.0.1:{server.port}", "tls", "opaque")]
    divergences = project.replay(status=1)["divergences"]
    assert [seen.path for seen in server.requests] == ["/refund"] * 2
    return divergences


def test_a_client_that_reads_its_ca_file_by_itself_still_works(project, server):
    server.distrust(project.env)
    project.write("ca.pem", server.authority.pem)
    recording = python_both_ways(project, """
        context = ssl.create_default_context(cadata=open("ca.pem").read())
        print(urllib.request.urlopen(os.environ["TLS_URL"] + "/refund", context=context).status)
    """)  # fmt: skip
    cause = "it reads its CA file by itself"
    first = divergences_of_passed_on(project, server, recording, cause)[0]
    assert first["kind"] == "blocked" and cause in first["detail"]


def test_a_client_with_a_certificate_of_its_own_still_works(project, server):
    identity = server.certificate_file("localhost")
    context = server.tls("127.0.0.1")
    context.verify_mode, context.sni_callback = ssl.CERT_REQUIRED, None
    context.load_cert_chain(identity)
    making = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=clerk -out clerk.pem -keyout clerk.key"
    )
    subprocess.run(making.split(), cwd=project.root, check=True, capture_output=True)
    context.load_verify_locations(project.root / "clerk.pem")
    recording = python_both_ways(project, """
        context = ssl.create_default_context()
        context.load_cert_chain("clerk.pem", "clerk.key")
        print(urllib.request.urlopen(os.environ["TLS_URL"] + "/refund", context=context).status)
    """)  # fmt: skip
    assert divergences_of_passed_on(
        project, server, recording, "the server asks for its certificate"
    )


def test_clients_that_load_their_ca_file_during_the_handshake_are_all_recorded(project, server):
    server.distrust(project.env)
    project.write("ca.pem", server.authority.pem)
    project.write(
        "agent.sh", 'for n in $(seq 20); do curl -s --cacert ca.pem "$TLS_URL/$n" & done; wait'
    )
    project.record("sh", "agent.sh")
    assert (len(exchanges(project)), connections(project)) == (20, [])


def test_ca_files_are_copied_and_hashed_as_they_are(project, server):
    project.write("ca.pem", server.authority.pem)
    project.write("agent.sh", """
        curl -sS --cacert ca.pem "$TLS_URL/a"
        for file in ca.pem "$SSL_CERT_FILE" "$(python -m certifi)" /etc/ssl/certs/ca-certificates.crt; do
            sha256sum "$file"; openssl dgst "$file"; cp "$file" copy.pem; md5sum copy.pem
            python -c 'import sys; print(len(open(sys.argv[1]).read()))' "$file"
        done
        curl -sS -F file=@ca.pem "$URL/upload"
        env | grep -E 'CERT|CA_|_PROXY' | sort
    """)  # fmt: skip
    bare_then_recorded(project, "sh", "agent.sh")
    assert server.requests[-1].body.count(b"BEGIN CERTIFICATE") == 1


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
