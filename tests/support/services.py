"""Real servers for the agents that use a database, a queue, mail or gRPC."""

import contextlib
import os
import shutil
import signal
import ssl
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import psycopg
import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support import mcp

PROGRAMS = Path(sys.prefix).parent / ".tools" / "servers" / "bin"
PASSWORD = "Tr0ub4dor-and-3-horses"
# PostgreSQL refuses to run as root.
_NOT_ROOT = ("unshare", "--map-user=1000") if os.geteuid() == 0 else ()
_LOGINS = """
    local all admin trust
    host all old all md5
    host all plain all password
    local all all scram-sha-256
    host all all all scram-sha-256
"""
_SCHEMA = f"""
    create role shop superuser login password '{PASSWORD}';
    create role plain superuser login password '{PASSWORD}';
    set password_encryption = md5;
    create role old superuser login password '{PASSWORD}';
    create table orders (id int primary key, customer text, total numeric(10, 2), status text);
    insert into orders values (1, 'Ann', 10, 'delivered'), (2, 'Bob', 25.5, 'lost'), (3, 'Zoë', 7, 'lost');
    create table refunds (id serial primary key, order_id int, amount int);
"""


def program(name):
    if not (PROGRAMS / name).exists():
        if os.environ.get("REPLAY_TESTS_NEED_SERVERS"):
            pytest.fail(f"{name} is not installed")
        pytest.skip(f"{name} is not installed; run scripts/setup --dev")
    return str(PROGRAMS / name)


def new_cluster(folder):
    command = [*_NOT_ROOT, program("initdb"), "-D", folder, "-U", "admin", "-E", "UTF8", "-N"]
    subprocess.run([*command, "--locale=C", "--wal-segsize=1"], check=True, capture_output=True)
    (folder / "pg_hba.conf").write_text(_LOGINS)
    return folder


class Postgres(contextlib.ExitStack):
    """A server with the tables `orders` and `refunds`. With a certificate, it offers TLS."""

    def __init__(self, cluster, certificate=None, settings=("fsync=off",)):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="pg")))
        self.port, data = mcp.free_port(), shutil.copytree(cluster, self.folder / "data")
        if certificate:
            shutil.copy(certificate, data / "both.pem").chmod(0o600)
            settings = *settings, "ssl=on", "ssl_cert_file=both.pem", "ssl_key_file=both.pem"
        options = [
            word for setting in (*settings, "shared_buffers=8MB") for word in ("-c", setting)
        ]
        command = [program("postgres"), "-D", data, "-p", str(self.port), "-k", self.folder]
        with open(self.folder / "log", "w") as log:
            self._process = subprocess.Popen([*_NOT_ROOT, *command, *options], stderr=log)
        self.callback(self.stop)
        while not self._is_ready():
            assert self._process.poll() is None, (self.folder / "log").read_text()
            time.sleep(0.05)
        self.run(_SCHEMA)
        self.url = f"postgresql://shop:{PASSWORD}@localhost:{self.port}/postgres"

    def _is_ready(self):
        with contextlib.suppress(psycopg.OperationalError):
            return self.run("select 1")

    def run(self, sql):
        place = {"host": str(self.folder), "port": self.port, "user": "admin", "dbname": "postgres"}
        with psycopg.connect(**place, autocommit=True) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def stop(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()


class Redis(contextlib.ExitStack):
    def __init__(self, certificate=None):
        super().__init__()
        self.port, folder = mcp.free_port(), self.enter_context(tempfile.TemporaryDirectory())
        command = [program("redis-server"), "--bind", "127.0.0.1", "--save", "", "--dir", folder]
        command += ["--requirepass", PASSWORD, "--port", 0 if certificate else self.port]
        if certificate:
            command += ["--tls-port", self.port, "--tls-auth-clients", "no"]
            command += ["--tls-cert-file", certificate, "--tls-key-file", certificate]
        self.enter_context(mcp.listening(command, self.port, stdout=subprocess.DEVNULL))
        self.url = f"redis{'s' * bool(certificate)}://:{PASSWORD}@localhost:{self.port}"
        self.stop = self.close


class Mail(contextlib.ExitStack):
    """Takes mail for anyone at shop.test. `way` is `plain`, `starttls` or `tls`."""

    def __init__(self, certificate, way="starttls"):
        super().__init__()
        self.port, self.received = mcp.free_port(), []
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        controller = Controller(
            self, hostname="127.0.0.1", port=self.port, server_hostname="mail.test",
            ready_timeout=60, authenticator=self._log_in, auth_require_tls=way == "starttls",
            **{"plain": {}, "starttls": {"tls_context": context}, "tls": {"ssl_context": context}}[way],
        )  # fmt: skip
        controller.start()
        self.callback(controller.stop)
        self.stop = self.close

    def _log_in(self, _server, _session, _envelope, _mechanism, login):
        return AuthResult(success=login.password == PASSWORD.encode(), handled=False)

    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if not address.endswith("@shop.test"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, _session, envelope):
        self.received.append(envelope)
        return f"250 Queued as {len(self.received)}"


class Grpc(contextlib.ExitStack):
    """Serves `handlers`, by service and method."""

    def __init__(self, handlers, certificate=None):
        super().__init__()
        generic = [grpc.method_handlers_generic_handler(*each) for each in handlers.items()]
        service = grpc.server(ThreadPoolExecutor(8), generic)
        if certificate:
            pair = (certificate.read_bytes(),) * 2
            self.port = service.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
        else:
            self.port = service.add_insecure_port("127.0.0.1:0")
        service.start()
        self.callback(lambda: service.stop(0).wait())
        self.stop = self.close


def stored_bytes(project):
    """All that the project's traces hold, unpacked."""
    from replay_runner.trace.store import Store

    store = Store(project.store)
    traces = [store.open(name) for name in store.ids()]
    packs = [trace.blobs.pack for trace in traces]
    blobs = [pack.read(record) for pack in packs for record in pack.records.values()]
    return b"\n".join([*blobs, *(data for trace in traces for _, data in trace.files())])


def reproduces(project, recording, *servers):
    """Stops the servers, and replays as often as REPLAY_TEST_TIMES says. Returns the last report."""
    assert "traffic" not in recording.stderr, recording.stderr
    for server in servers:
        server.stop()
    for _ in range(int(os.environ.get("REPLAY_TEST_TIMES", 1))):
        report = project.replay()
        assert not report["not_compared"], report["not_compared"]
    assert PASSWORD.encode() not in stored_bytes(project)
    return report
