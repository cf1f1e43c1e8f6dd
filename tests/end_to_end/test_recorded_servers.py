"""Agents that are servers, recorded with `replay record` while processes outside the run call them."""

import contextlib
import gzip
import hashlib
import hmac
import os
import signal
import socket
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from replay_runner.trace.events import Http
from replay_runner.trace.store import Store
from tests.support.gateway import eventually, stored_bytes
from tests.support.project import lowered
from tests.support.sweeps import statuses, sweep
from tests.support.wire import read_head

KEY = "desk-4fT9xQ2mLp7Zr8Vb1Nc6Hd3K"
CALLER = "127.0.0.9"
THREADED = """
    import hashlib, http.server, sys, urllib.request

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def reply(self, text):
            self.send_response(200)
            self.send_header("Content-Length", len(text))
            self.end_headers()
            self.wfile.write(text.encode())

        def do_GET(self):
            if self.path == "/self":
                own = f"http://127.0.0.1:{server.server_port}/inner"
                self.reply(urllib.request.urlopen(own).read().decode())
            elif self.path == "/peer":
                names = self.connection.getpeername(), self.connection.getsockname()
                self.reply(repr([self.client_address, *names, self.request_version]))
            else:
                self.reply(f"at {self.path}")

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.reply(hashlib.sha256(body).hexdigest())

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
"""
ECHO = """
    import socket, sys
    listener = socket.create_server(sys.argv[1], family=socket.AF_UNIX) if sys.argv[1:] else (
        socket.create_server(("127.0.0.1", 0)))
    print(0 if sys.argv[1:] else listener.getsockname()[1], flush=True)
    listener.settimeout(100)
    try:
        with listener.accept()[0] as caller:
            caller.sendall(caller.makefile("rb").read())
    except TimeoutError:
        pass
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def recording(project, *command, end_with=None, wrapper=()):
    """Yields the process. At the end, `end_with` is sent to its group, as by Ctrl-C."""
    arguments = "record", "--id", "run", "--", *command
    with project.start(*arguments, process_group=0, wrapper=wrapper) as process:
        try:
            yield process
            if end_with:
                os.killpg(process.pid, end_with)
            process.out, process.err = process.communicate(timeout=100)
            assert "bug in Replay Runner" not in process.err, process.err
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def wait_for_port(process, port):
    def listens():
        assert process.poll() is None, process.stderr.read()
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    eventually(listens)


def client(port):
    transport = httpx.HTTPTransport(local_address=CALLER)
    url = f"http://127.0.0.1:{port}"
    return httpx.Client(base_url=url, transport=transport, trust_env=False, timeout=100)


def say(port, data):
    """Sends bytes, ends that side of the connection, and returns all that comes back."""
    with socket.create_connection(("127.0.0.1", port), timeout=100) as caller:
        caller.sendall(data)
        caller.shutdown(socket.SHUT_WR)
        return caller.makefile("rb").read()


def inbound(project, id="run"):
    return [e for e in Store(project.store).open(id).of_type(Http) if e.inbound]


def targets(project, id="run"):
    return [urlsplit(e.request.url).path for e in inbound(project, id)]


def first_change(project):
    found = project.diverges()[0]
    return found["step"], found["cause"], found["path"]


@pytest.mark.parametrize(
    ("backend", "loop"), [("local", "asyncio"), ("local", "uvloop"), ("docker", "asyncio")],
    indirect=["backend"],
)  # fmt: skip
def test_a_fastapi_agent_with_callers_side_by_side(project, server, backend, loop):
    pytest.importorskip(loop)
    has_asked, may_answer = threading.Event(), threading.Event()

    @server.route("/orders/7")
    def slow_order(_request):
        has_asked.set()
        may_answer.wait(100)
        return {"status": "late"}

    server.routes["/orders/8"] = lambda _: {"status": "shipped"}
    (project.root / "replay.toml").unlink()
    project.add_agent("servers/helpdesk.py")
    project.env |= {"SHOP_URL": "https://shop.test", "DESK_API_KEY": KEY}
    project.env["DESK_SECRET"] = "k9Fq2Ys0JaQ2mLp7Zr8Vb1Nc6Hd3Kw5Tx4e"
    port = free_port()
    command = "uvicorn", "helpdesk:app", "--port", port, "--loop", loop
    with recording(project, *command, end_with=signal.SIGINT) as process:
        wait_for_port(process, port)
        with client(port) as user, ThreadPoolExecutor(1) as pool:
            answer = user.post("/login", headers={"X-Api-Key": KEY})
            login, stream = answer.json(), answer.extensions["network_stream"]
            assert login["you"] == [CALLER, stream.get_extra_info("client_addr")[1]]
            assert login["me"] == ["127.0.0.1", port]
            user.headers["Authorization"] = f"Bearer {login['access_token']}"
            slow = pool.submit(user.post, "/ask", json={"order": 7})
            assert has_asked.wait(100)
            assert user.post("/ask", json={"order": 8}).json()["status"] == "SHIPPED"
            assert user.get("/working", headers={"X-Id-Token": login["id_token"]}).json() == [7]
            may_answer.set()
            assert slow.result().json()["status"] == "LATE"
            assert user.get("/ticks?most=3").text.count("tick") == 3
            with user.stream("GET", "/ticks?most=9999") as endless:
                assert "data: tick 1" in endless.iter_lines()
    steps = inbound(project)
    assert targets(project) == ["/login", "/ask", "/ask", "/working", "/ticks", "/ticks"]
    assert [e.ending for e in steps] == ["complete"] * 5 + ["cancelled"]
    server.stop()

    report = project.replay()
    assert project.stdout_of(report["replay_id"]) == process.out
    assert report["outcome"] == f"exit status {process.returncode}"
    for trace_id in ("run", report["replay_id"]):
        stored = stored_bytes(Store(project.store).open(trace_id))
        assert KEY.encode() not in stored and login["access_token"].encode() not in stored
    project.edit("helpdesk.py", ".upper()", ".title()")
    assert first_change(project) == (steps[1].step, "reply changed", "reply.body.status")


def test_a_threaded_server_is_swept_and_its_own_request_is_no_step(direct, backend):
    direct.write("agent.py", THREADED)
    upload = bytes(range(256)) * 20_000
    with recording(direct, "python", "agent.py", end_with=signal.SIGTERM) as process:
        port = int(process.stdout.readline())
        with client(port) as user, ThreadPoolExecutor(12) as pool:
            assert user.get("/self").text == "at /inner"
            assert user.post("/sum", content=upload).text == hashlib.sha256(upload).hexdigest()
            assert user.get("/peer").text.count(CALLER) == 2
            crowd = pool.map(lambda _: say(port, b"GET /crowd HTTP/1.0\r\n\r\n"), range(12))
            assert [reply.endswith(b"at /crowd") for reply in crowd] == [True] * 12
        assert say(port, b"GET /peer HTTP/1.0\r\n\r\n").endswith(b"'HTTP/1.0']")
        two = say(port, b"GET /a HTTP/1.1\r\nHost: a\r\n\r\nGET /b HTTP/1.1\r\nHost: a\r\n\r\n")
        assert two.count(b"200 OK") == 2
    assert targets(direct) == ["/self", "/sum", "/peer", *["/crowd"] * 12, "/peer", "/a", "/b"]

    report = direct.replay()
    assert Store(direct.store).open(report["replay_id"]).exit.signal == signal.SIGTERM
    assert {tolerated["path"] for tolerated in report["tolerated"]} <= {"stderr"}
    direct.cli("sweep", "--backend", backend)
    direct.edit("agent.py", 'f"at {self.path}"', '"at " + self.path.replace("b", "c")')
    swept = direct.cli("sweep", "--backend", backend, status=1).stdout
    assert "reply.body" in swept and "reply to GET http://a/b" in swept


def test_a_node_server_that_closes_gracefully(direct):
    direct.write("agent.js", """
        const server = require("http").createServer(async (request, reply) => {
            let chunks = [];
            for await (const chunk of request) chunks.push(chunk);
            let body = Buffer.concat(chunks);
            if (request.headers["content-encoding"]) body = require("zlib").gunzipSync(body);
            reply.write(`${request.socket.remoteAddress} ${request.socket.remotePort} `);
            setTimeout(() => reply.end(`said ${body}`), 20);
        });
        process.on("SIGTERM", () => server.close(() => console.log("closed")));
        server.listen(0, () => console.log(server.address().port));
    """)  # fmt: skip
    with (
        recording(direct, "node", "agent.js", end_with=signal.SIGTERM) as process,
        client(int(process.stdout.readline())) as user,
    ):
        chunked = user.post("/", content=iter([b"in ", b"parts"])).text
        assert CALLER in chunked and chunked.endswith("said in parts")
        packed = {"content": gzip.compress(b"less"), "headers": {"Content-Encoding": "gzip"}}
        assert user.post("/", **packed).text.endswith("said less")
    assert (process.out, process.returncode) == ("closed\n", 0)
    assert [e.origin.position for e in inbound(direct)] == [0, 1]
    assert direct.replay()["verdict"] == "identical"
    direct.edit("agent.js", "said", "wrote")
    assert first_change(direct) == (inbound(direct)[0].step, "reply changed", "reply.body")


def test_an_oauth_callback_to_a_program_that_then_exits(project, server, backend):
    code = "4/0AfJohXn7Zr8Vb1.Nc6Hd3Kw5Ys0JaQ2mLp"
    server.routes["/token"] = lambda request: {"granted": request.seen.json()["code"] == code}
    project.add_agent("web.py")
    project.write("agent.py", """
        import secrets, socket, urllib.parse
        from web import call

        listener, state = socket.create_server(("127.0.0.1", 0)), secrets.token_urlsafe(16)
        back = f"http://localhost:{listener.getsockname()[1]}/done"
        print("?" + urllib.parse.urlencode({"redirect_uri": back, "state": state}), flush=True)
        browser = listener.accept()[0]
        target = browser.recv(9999).split()[1].decode()
        query = dict(urllib.parse.parse_qsl(target.partition("?")[2]))
        assert query["state"] == state
        granted = call("/token", {"code": query["code"], "redirect_uri": back})["granted"]
        browser.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n" + b"You may close this tab.\\n" * 40_000)
        print(granted)
    """)  # fmt: skip
    with recording(project, "python", "agent.py") as process:
        link = parse_qs(urlsplit(process.stdout.readline().strip()).query)
        query = {"code": code, "state": link["state"][0]}
        page = httpx.get(link["redirect_uri"][0], params=query, trust_env=False, timeout=100)
        assert page.text == "You may close this tab.\n" * 40_000
    assert (process.out, process.returncode) == ("True\n", 0)
    assert code[2:].encode() not in stored_bytes(Store(project.store).open("run"))
    server.stop()
    assert project.replay()["verdict"] == "identical"
    project.cli("sweep", "--backend", backend)


def test_a_webhook_is_signed_anew_and_a_forged_one_is_refused_again(direct):
    direct.env["HOOK_SECRET"] = KEY
    direct.write("agent.py", """
        import hmac, http.server, os

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                time, signature = self.headers["Stripe-Signature"][2:].split(",v1=")
                text = time.encode() + b"." + self.rfile.read(int(self.headers["Content-Length"]))
                right = hmac.digest(os.environ["HOOK_SECRET"].encode(), text, "sha256").hex()
                self.send_response(204 if signature == right else 403)
                self.end_headers()

        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        print(server.server_port, flush=True)
        server.handle_request(), server.handle_request()
    """)  # fmt: skip
    signature = hmac.digest(KEY.encode(), b"1798700000.paid", "sha256").hex()
    headers = {"Stripe-Signature": f"t=1798700000,v1={signature}"}
    with (
        recording(direct, "python", "agent.py") as process,
        client(int(process.stdout.readline())) as shop,
    ):
        assert shop.post("/", content=b"paid", headers=headers).status_code == 204
        forged = {"Stripe-Signature": f"t=1798700000,v1={signature[::-1]}"}
        assert shop.post("/", content=b"paid", headers=forged).status_code == 403
    assert signature.encode() not in stored_bytes(Store(direct.store).open("run"))
    replayed = inbound(direct, direct.replay()["replay_id"])
    assert [exchange.response.status for exchange in replayed] == [204, 403]


def test_a_request_that_crossed_the_servers_closing_is_lost_again(direct):
    direct.write("agent.py", """
        import select, socket
        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        with listener.accept()[0] as caller:
            caller.recv(999)
            caller.sendall(b"HTTP/1.1 500 Oops\\r\\nContent-Length: 0\\r\\n\\r\\n")
            select.select([caller], [], [], float(open("patience").read()))
        listener.settimeout(0.5)
        try:
            listener.accept()
        except TimeoutError:
            print("nobody else came")
    """)  # fmt: skip
    direct.write("patience", "100")
    with (
        recording(direct, "python", "agent.py") as process,
        client(int(process.stdout.readline())) as user,
    ):
        assert user.get("/first").status_code == 500
        with pytest.raises(httpx.ReadError):
            user.get("/second")
    assert [e.ending for e in inbound(direct)] == ["complete", "dropped"]
    direct.write("patience", "0")
    assert direct.replay("--code", "current")["divergences"] == []


def test_a_callback_to_an_mcp_server_is_not_sent_again(direct):
    direct.write("tool.py", """
        import json, socket, sys
        listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
        asked = json.loads(input())
        while not (browser := listener.accept()[0]).recv(999):
            pass
        browser.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\nwelcome"), browser.close()
        result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "t"}}
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
    """)  # fmt: skip
    direct.write("agent.py", """
        import json, subprocess, sys
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a"}}
        line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello})
        tool = subprocess.Popen(["python", "tool.py", sys.argv[1]], stdin=-1, stdout=-1, text=True)
        print(line, file=tool.stdin, flush=True)
        print(tool.stdout.readline())
        tool.wait()
    """)  # fmt: skip
    with recording(direct, "python", "agent.py", port := free_port()) as process:
        wait_for_port(process, port)
        assert say(port, b"GET /done HTTP/1.0\r\n\r\n").endswith(b"welcome")
    assert "serverInfo" in process.out and targets(direct) == ["/done"]
    assert targets(direct, direct.replay()["replay_id"]) == []


@pytest.mark.parametrize(
    ("sent", "why"),
    [
        (b"*1\r\n$4\r\nPING\r\n" + os.urandom(3 << 20), "not well-formed HTTP/1"),
        (b"\x16\x03\x01\x00\x05hello", "it is TLS"),
        (b"PUT / HTTP/1.0\r\nContent-Length: 2000000\r\n\r\n" + bytes(2_000_000), "limit of 1 MB"),
    ],
    ids=["other", "tls", "large"],
)
def test_traffic_that_cannot_be_read_arrives_and_never_passes(direct, sent, why):
    direct.write("agent.py", ECHO)
    with recording(direct, "python", "agent.py", wrapper=lowered("BODY_BYTES", 1 << 20)) as process:
        assert say(int(process.stdout.readline()), sent) == sent
    assert why in process.err
    first = direct.replay(status=1)["divergences"][0]
    assert first["cause"] == "traffic that cannot be replayed" and why in first["detail"]


def test_a_caller_on_a_unix_socket_arrives_and_never_passes(direct, tmp_path):
    direct.write("agent.py", ECHO)
    with recording(direct, "python", "agent.py", tmp_path / "agent.sock") as process:
        process.stdout.readline()
        with socket.socket(socket.AF_UNIX) as caller:
            caller.connect(str(tmp_path / "agent.sock"))
            caller.sendall(b"hello")
            caller.shutdown(socket.SHUT_WR)
            assert caller.recv(99) == b"hello"
    assert "a Unix socket" in direct.replay(status=1)["divergences"][0]["detail"]


def test_resets_and_ctrl_c_reach_a_server_that_waits(direct):
    direct.write("agent.py", """
        import socket, struct
        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        with listener.accept()[0] as caller:
            caller.recv(1)
            caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        caller = listener.accept()[0]
        try:
            caller.sendall(b"\\r\\n\\r\\n")
            caller.recv(1)
        except ConnectionResetError:
            print("reset", flush=True)
        listener.accept()
    """)  # fmt: skip
    with recording(direct, "python", "agent.py", end_with=signal.SIGINT) as process:
        address = "127.0.0.1", int(process.stdout.readline())
        with socket.create_connection(address) as caller, pytest.raises(ConnectionResetError):
            caller.sendall(b"x")
            caller.recv(1)
        with socket.create_connection(address) as caller:
            read_head(caller)
            caller.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        assert process.stdout.readline() == "reset\n"
    assert "KeyboardInterrupt" in process.err


@pytest.mark.parametrize("waits_in", ["poll", "accept"])
def test_a_static_server_is_recorded_or_else_never_passes(direct, waits_in):
    direct.write("agent.c", """
        #include <arpa/inet.h>
        #include <poll.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        int main(int count, char **words) {
            struct sockaddr_in at = {AF_INET, htons(atoi(words[1])), {htonl(INADDR_LOOPBACK)}};
            int polls = words[2][0] == 'p', own = socket(AF_INET, SOCK_STREAM | polls * SOCK_NONBLOCK, 0);
            if (bind(own, (void *)&at, sizeof at) || listen(own, 1)) return 1;
            puts("ready"), fflush(stdout);
            for (int turn = 0; turn < 2; turn++) {
                if (polls) poll(&(struct pollfd){own, POLLIN, 0}, 1, -1);
                int caller = accept(own, (void *)&at, &(socklen_t){sizeof at});
                read(caller, (char[999]){0}, 999);
                dprintf(caller, "HTTP/1.0 200 OK\\r\\n\\r\\n%s", inet_ntoa(at.sin_addr));
                close(caller);
            }
        }
    """)  # fmt: skip
    subprocess.run(["cc", "-static", "agent.c", "-o", "agent"], cwd=direct.root, check=True)
    with recording(direct, "./agent", port := free_port(), waits_in) as process:
        process.stdout.readline()
        for _ in range(2):
            assert say(port, b"GET / HTTP/1.0\r\n\r\n").endswith(b"127.0.0.1")
    if waits_in == "poll":
        assert targets(direct) == ["/", "/"]
        assert direct.replay()["verdict"] == "identical"
    else:
        assert "could not be followed" in direct.replay(status=1)["divergences"][0]["detail"]


def test_requests_that_came_together_may_be_read_in_the_order_of_their_connections(
    project, backend
):
    project.write(
        "agent.py",
        """
        import socket
        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        callers = [listener.accept()[0] for _ in range(2)]
        for number, caller in enumerate(callers):
            reply = f"ticket {number} is {caller.recv(999).split()[1].decode()}".encode()
            caller.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n%b" % (len(reply), reply))
        """,
    )
    with recording(project, "python", "agent.py") as process:
        address = "127.0.0.1", int(process.stdout.readline())
        with (
            socket.create_connection(address) as first,
            socket.create_connection(address) as second,
        ):
            second.sendall(b"GET /b HTTP/1.1\r\nHost: desk\r\n\r\n")
            time.sleep(0.5)
            first.sendall(b"GET /a HTTP/1.1\r\nHost: desk\r\n\r\n")
            assert first.makefile("rb").read().endswith(b"ticket 0 is /a")
            assert second.makefile("rb").read().endswith(b"ticket 1 is /b")
    assert min(inbound(project), key=lambda request: request.at).request.url.endswith("/b")
    report = project.replay()
    assert report["divergences"] == []
    assert set(Store(project.store).ids()) == {"run", report["replay_id"]}
    project.edit("agent.py", "ticket", "Ticket")
    assert {found["cause"] for found in project.diverges()} == {"reply changed"}
    assert len(sweep(project, "--retries", 0, status=1)["groups"]) == 1
    project.edit("agent.py", "Ticket", "ticket")
    assert statuses(sweep(project, "--retries", 0)) == {"run": "reproduced"}
