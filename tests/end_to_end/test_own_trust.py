"""In a recording and in a replay, each client's own trust in certificates decides."""

import datetime
import os
import shutil
import ssl
import subprocess

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from replay_runner.proxy.certificates import Authority
from replay_runner.trace.store import Store
from tests.support.coding import add_uv
from tests.support.own_network import bare_then_recorded, connections, python_both_ways
from tests.support.project import AGENTS
from tests.support.wire import addresses, exchanges, reproduce, tcp_server

needs_node = pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")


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


def record_with_client_certificate(project, server):
    identity = server.certificate_file("localhost")
    context = server.tls("127.0.0.1")
    context.verify_mode, context.sni_callback = ssl.CERT_REQUIRED, None
    context.load_cert_chain(identity)
    making = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=clerk -out clerk.pem -keyout clerk.key"
    )
    subprocess.run(making.split(), cwd=project.root, check=True, capture_output=True)
    context.load_verify_locations(project.root / "clerk.pem")
    return python_both_ways(project, """
        context = ssl.create_default_context()
        context.load_cert_chain("clerk.pem", "clerk.key")
        print(urllib.request.urlopen(os.environ["TLS_URL"] + "/refund", context=context).status)
    """)  # fmt: skip


def test_a_client_with_a_certificate_of_its_own_still_works(project, server):
    recording = record_with_client_certificate(project, server)
    assert divergences_of_passed_on(
        project, server, recording, "the server asks for its certificate"
    )


def test_a_client_certificate_in_the_settings_lets_the_traffic_be_recorded(project, server):
    project.write("replay.toml", f"""
        [[network.client_certificates]]
        host = "localhost"
        port = {server.port}
        certificate = "clerk.pem"
        key = "clerk.key"
        [sandbox]
        mounts = ["clerk.pem", "clerk.key"]
    """)  # fmt: skip
    assert "clerk.key: No such file" in project.record("true", status=2).stderr
    recording = record_with_client_certificate(project, server)
    assert (len(exchanges(project)), connections(project)) == (1, [])
    key = (project.root / "clerk.key").read_bytes().splitlines()[1]
    assert not any(key in data for _, data in Store(project.store).open("run").files())
    reproduce(project, server, recording, token="200")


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
