import socket
import subprocess

import pytest

from tests.support.project import BIN
from tests.support.wire import answer, exchanges, read_head, reproduce, tcp_server


def outcomes(project):
    return [event["outcome"] for event in project.events("connection")]


@pytest.fixture
def closed_port():
    """Bound and not listening, so that nobody else can take it."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder


def test_a_refused_connection_is_refused_again(project, server, closed_port):
    recording = project.record_python(f"""
        try:
            call("http://127.0.0.1:{closed_port.getsockname()[1]}/")
        except OSError as error:
            assert isinstance(error.reason, ConnectionRefusedError)
        print("OK")
    """)
    reproduce(project, server, recording)
    assert outcomes(project) == ["refused"]

    project.edit("agent.py", "call(", "str(")
    assert [divergence["kind"] for divergence in project.diverges()] == ["missing"]


def test_a_server_that_comes_up_late_comes_up_at_the_same_attempt(project, server, closed_port):
    @server.route("/start")
    def start(request):
        closed_port.listen()
        request.reply()
        with closed_port.accept()[0] as connection:
            read_head(connection)
            connection.sendall(answer(b'"up"'))

    recording = project.record_python(f"""
        for attempt in range(1, 9):
            try:
                print(call("http://127.0.0.1:{closed_port.getsockname()[1]}/"), attempt)
                break
            except OSError:
                if attempt == 2:
                    call("/start")
    """)
    reproduce(project, server, recording, token="up 3")
    assert outcomes(project) == ["refused", "refused"]


def test_a_connect_that_timed_out_times_out_again(project, server):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        port = full.getsockname()[1]
        with socket.create_connection(("127.0.0.1", port)):
            recording = project.record_python(f"""
                import asyncio, socket
                try:
                    socket.create_connection(("127.0.0.1", {port}), timeout=0.3)
                except TimeoutError:
                    call("/first")
                try:
                    asyncio.run(asyncio.wait_for(asyncio.open_connection("127.0.0.1", {port}), 1))
                except TimeoutError:
                    call("/second")
                    print("OK")
            """)
    reproduce(project, server, recording)
    assert outcomes(project) == ["timed out"] * 2
    assert len(exchanges(project)) == 2


def test_a_slow_connect_goes_on_beside_other_work(project, server):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        port = full.getsockname()[1]

        @server.route("/make-room")
        def make_room(request):
            full.accept()[0].close()
            request.reply()
            with full.accept()[0] as connection:
                read_head(connection)
                connection.sendall(answer(b"late"))

        with socket.create_connection(("127.0.0.1", port)):
            recording = project.record_python(f"""
                import select, socket
                slow = socket.socket()
                slow.setblocking(False)
                slow.connect_ex(("127.0.0.1", {port}))
                call("/make-room")
                select.select([], [slow], [], 60)
                slow.settimeout(60)
                slow.sendall(b"GET / HTTP/1.0\\r\\n\\r\\n")
                print(slow.makefile("rb").read()[-4:].decode())
            """)
    reproduce(project, server, recording, token="late")
    assert outcomes(project) == []


def test_a_read_that_timed_out_times_out_again(project, server):
    server.routes["/slow"] = lambda request: server.stopping.wait() and None
    recording = project.record_python("""
        try:
            call("/slow", timeout=1)
        except TimeoutError:
            call("/fallback")
            print("OK")
    """)
    reproduce(project, server, recording)
    assert [(e["status"], e["ending"]) for e in exchanges(project)] == [
        (None, "cancelled"), (200, "complete")
    ]  # fmt: skip


def test_a_name_that_was_not_found_is_not_found_again(project, server, tmp_path):
    project.write(
        "agent.py",
        """
        import socket
        try:
            socket.create_connection(("nowhere.invalid", 80))
        except socket.gaierror as error:
            print("OK" if error.errno == socket.EAI_NONAME else error)
        """,
    )
    # With no network and only the hosts file, no query can leave the machine.
    (tmp_path / "nsswitch.conf").write_text("hosts: files\n")
    offline = ["bwrap", "--dev-bind", "/", "/", "--unshare-net"]
    offline += ["--ro-bind", tmp_path / "nsswitch.conf", "/etc/nsswitch.conf"]
    recording = subprocess.run(
        [*offline, BIN / "replay", "record", "--backend=local", "--id=run", "--", "python", "agent.py"],
        env={name: value for name, value in project.env.items() if not name.endswith("_PROXY")},
        cwd=project.root, stdin=subprocess.DEVNULL, capture_output=True, text=True,
    )  # fmt: skip
    assert recording.returncode == 0, recording.stderr
    reproduce(project, server, recording)
    assert outcomes(project) == ["name not found"]


def test_a_server_that_hangs_up_without_an_answer_does_so_again(project, server):
    requests = []
    with tcp_server(lambda connection: requests.append(read_head(connection))) as port:
        recording = project.record_python(f"""
            import http.client
            try:
                call("http://127.0.0.1:{port}/refund", method="POST")
            except http.client.RemoteDisconnected:
                print("OK")
        """)
    assert len(requests) == 1
    reproduce(project, server, recording)


def test_an_agent_that_waits_for_a_greeting_learns_that_the_server_left(project, server):
    with tcp_server(lambda connection: None) as port:
        recording = project.record_python(f"""
            import socket
            assert socket.create_connection(("127.0.0.1", {port})).recv(1) == b""
            print("OK")
        """)
    reproduce(project, server, recording)
