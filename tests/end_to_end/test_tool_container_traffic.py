"""What the agent sends to a tool container in a protocol other than HTTP is compared."""

import shutil
import subprocess
from pathlib import Path

import pytest

import replay_hooks
from replay_runner.trace.store import Store
from tests.end_to_end.test_tool_containers import CONTAINER, image, redis  # noqa: F401
from tests.support import mcp

PASSWORDS = b"horse-battery", b"staple-of-ann"
AGENT = """
    import socket, threading, time, replay_hooks as hooks

    class Redis:
        def __init__(self):
            self.file = socket.create_connection(("localhost", int(os.environ["PORT"]))).makefile("rwb")
            self("AUTH", "-".join(["horse", "battery"]))

        def __call__(self, *words):
            parts = (f"${len(str(word))}\\r\\n{word}\\r\\n" for word in words)
            self.file.write(f"*{len(words)}\\r\\n{''.join(parts)}".encode())
            self.file.flush()
            return self.file.readline()

    @hooks.tool
    def count():
        redis("INCR", "calls")

    redis = Redis()
    redis("SET", "refund", 10)
    redis("SET", "seen", time.time())
    redis("SET", "customer", "a8098c1a-f86e-11da-bd1a-00112444be1e")
    redis("HSET", "ann", "password", "-".join(["staple", "of", "ann"]), "at", time.time())
    count()
    redis("DEL", "lock"); redis("SET", "lock", "mine")
    jobs = [threading.Thread(target=lambda n=n: Redis()("SADD", "jobs", n)) for n in range(4)]
    [job.start() for job in jobs], [job.join() for job in jobs]
    with socket.create_connection(("localhost", int(os.environ["PORT"]))) as inline:
        inline.sendall(b"incrby stock 7\\r\\n")
        inline.shutdown(socket.SHUT_WR)
        assert inline.makefile().read() == ":12\\n"
"""


@pytest.fixture
def port(project, redis, image, tmp_path):  # noqa: F811
    project.backend, port = "docker", mcp.free_port()
    project.env["PORT"] = str(port)
    project.write("seed.txt", "set stock 5\n")
    project.write("replay.toml", CONTAINER.format(port=port, image=image, first=""))
    command = [redis, "--port", port, "--bind", "127.0.0.1", "--save", ""]
    with mcp.listening(command, port, cwd=tmp_path, stdout=subprocess.DEVNULL):
        subprocess.run(["redis-cli", "-p", str(port), "set", "stock", "5"], check=True)
        yield port


def changes(project):
    return [(d["cause"], d["recorded"], d["replayed"]) for d in project.diverges()]


def test_a_changed_insert_diverges_and_no_password_is_stored(project, port):
    project.write("replay_hooks.py", Path(replay_hooks.__file__).read_text())
    project.record_python(AGENT)
    assert not any("traffic" in line for line in project.replay()["not_compared"])

    source = (project.root / "agent.py").read_text()
    project.edit("agent.py", '"refund", 10', '"refund", 1000')
    project.edit("agent.py", '"of", "ann"', '"of", "bob"')
    project.edit("agent.py", "incrby stock", "INCRBY stock")
    project.edit(
        "agent.py", "a8098c1a-f86e-11da-bd1a-00112444be1e", "6ba7b810-9dad-11d1-80b4-00c04fd430c8"
    )
    found = changes(project)
    assert ("argument 2 changed", "10", "1000") in found
    assert {(cause, str(old)[:14]) for cause, old, _ in found} == {
        ("argument 2 changed", "10"), ("argument 2 changed", "a8098c1a-f86e-"),
        ("argument 3 changed", "REPLAY_SECRET_"), ("message changed", "16 bytes REPLA"),
    }  # fmt: skip

    project.write("agent.py", source)
    delete, put = 'redis("DEL", "lock")', 'redis("SET", "lock", "mine")'
    project.edit("agent.py", f"{delete}; {put}", f"{put}; {delete}")
    assert changes(project) == [("order changed", "DEL lock", "SET lock")]

    store = Store(project.store)
    packs = [store.open(name).blobs.pack for name in store.ids()]
    stored = b"".join(pack.read(record) for pack in packs for record in pack.records.values())
    assert b'"refund","10"' in stored and not any(word in stored for word in PASSWORDS)


def test_a_client_that_speaks_tls_is_read_too(project, server, redis, image, tmp_path):  # noqa: F811
    project.backend, port = "docker", mcp.free_port()
    pem = server.certificate_file("localhost")
    shutil.copy(pem, project.root / "server.pem").chmod(0o644)
    options = "--port 0 --tls-auth-clients no --tls-cert-file {0} --tls-key-file {0} --tls-port {1}"
    project.write(
        "replay.toml",
        f"""
        [[tools.containers]]
        host = "localhost"
        port = {port}
        container_port = 6379
        image = "{image}"
        command = {["redis-server", *options.format("/server.pem", 6379).split()]}
        mounts = {{ "server.pem" = "/server.pem" }}
        """,
    )
    command = [redis, "--bind", "127.0.0.1", "--save", "", *options.format(pem, port).split()]
    with mcp.listening(command, port, cwd=tmp_path, stdout=subprocess.DEVNULL):
        project.write("commands.txt", "incrby stock 5\n")
        client = f"redis-cli --tls --insecure -h localhost -p {port} < commands.txt | grep -c '^5'"
        assert project.record("sh", "-c", client).stdout == "1\n"
    assert project.replay()["verdict"] == "identical"
    project.edit("commands.txt", "stock 5", "stock 500")
    assert changes(project) == [("argument 2 changed", "5", "500")]
