"""What every backend must do. It drives the sandbox's own interface, with no proxy.

test_remote_engine.py runs it once more, on an engine that cannot see this process's files.
"""

import asyncio
import contextlib
import errno
import os
import shutil
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from replay_runner.base.errors import InputError
from replay_runner.base.folders import listen_at
from replay_runner.sandbox import backends, runtime
from replay_runner.sandbox.backend import Image
from replay_runner.sandbox.layout import Layout, Mount
from replay_runner.sandbox.sandbox import Sandbox
from replay_runner.sandbox.spec import RunSpec
from tests.support import machine

IS_REMOTE = "REPLAY_TESTS_REMOTE" in os.environ
PYTHON = "/usr/local/bin/python" if IS_REMOTE else sys.executable

if IS_REMOTE:

    @pytest.fixture
    def backend():
        return "docker"


def small_tools(folder):
    """What the tests' scripts use, for an image that has only Python and a shell."""
    folder.mkdir()
    shutil.copy(shutil.which("busybox"), folder)
    for name in ("cat", "chmod", "ls", "mkdir", "mv", "sleep", "touch", "true"):
        (folder / name).symlink_to("busybox")
    return Mount("/usr/bin", str(folder))


class Box:
    """Refuses every connection, and keeps what it is told."""

    def __init__(self, folder, backend, mounts=(), **limits):
        self.workspace = folder / "work"
        self.workspace.mkdir()
        (folder / "run").mkdir()
        (folder / "run/ca.pem").touch()
        self._proxy = listen_at(folder / "run/proxy.sock", socket.SOCK_SEQPACKET)
        chosen, self._image = backends.choose(backend, needs_image=False), Image("")
        assert bool(chosen.bridge) == IS_REMOTE
        python = [] if IS_REMOTE else runtime.beneath(Path(sys.prefix), self.workspace)
        shown = [Mount(str(path), str(path.resolve())) for path in (*python, *mounts)]
        if IS_REMOTE:
            self._image = chosen.find_image(os.environ["REPLAY_BASE_IMAGE"])
            shown.append(small_tools(folder / "tools"))
        layout = Layout(
            folder / "run",
            "/home/agent",
            (*shown, Mount(str(self.workspace), str(self.workspace), writable=True)),
            **{"memory_mb": 512, "processes": 64, "image": self._image.digest} | limits,
        )
        self.sandbox = Sandbox(chosen, layout)
        self._runner = asyncio.Runner()
        self._runner.run(self.sandbox.start())

    def close(self):
        self._runner.run(self.sandbox.stop())
        self._runner.close()
        self._proxy.close()

    def run(self, *command, stdin=b"", **launch):
        self.output, self.seen = {1: b"", 2: b""}, []
        variables = {"PATH": "/usr/bin:/bin", "HOME": "/home/agent", "GREETING": "hello"}
        variables = self._image.environment | variables
        place = str(self.workspace)

        async def run():
            running = asyncio.create_task(
                self.sandbox.run(RunSpec(command, variables, place, place, **launch), self)
            )
            await asyncio.sleep(0)
            self.sandbox.write_input(stdin)
            self.sandbox.end_input()
            ended = await running
            await self.sandbox.fetch_files()
            return ended

        return self._runner.run(run())

    def python(self, source, **launch):
        ended = self.run(PYTHON, "-c", textwrap.dedent(source), **launch)
        assert ended.status == 0, self.output[2].decode()
        return self.output[1].decode().strip()

    def reset(self):
        self._runner.run(self.sandbox.reset())

    def on_output(self, stream, data):
        self.output[stream] += data

    def on_lookup(self, lookup, name):
        self.sandbox.answer_lookup(lookup, 0)

    def on_connect(self, attempt):
        self.seen.append(("connect", attempt.address, attempt.program))
        self.sandbox.decide(attempt.id, errno.ECONNREFUSED)

    def on_spawn(self, child):
        self.sandbox.decide_spawn(child.id, "leave")

    def __getattr__(self, name):
        return lambda *arguments: self.seen.append((name.removeprefix("on_"), *arguments))


@pytest.fixture
def make_box(tmp_path, backend):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            contextlib.closing(Box(tmp_path, backend, **options))
        )


@pytest.fixture
def box(make_box):
    return make_box()


def test_streams_environment_and_status_pass_through(box):
    big = os.urandom(3 << 20)
    ended = box.run("sh", "-c", 'cat; echo "$GREETING" >&2; exit 7', stdin=big)
    assert (ended.status, box.output) == (7, {1: big, 2: b"hello\n"})
    assert box.run("sh", "-c", "kill -TERM $$").status == 128 + 15
    with pytest.raises(InputError, match="cannot start `nowhere`"):
        box.run("nowhere")
    assert box.run("true").status == 0


def test_it_has_only_loopback_and_no_privileges(box):
    assert box.python("import socket; print(socket.if_nameindex())") == "[(1, 'lo')]"
    status = box.python("print(open('/proc/self/status').read())")
    for capabilities in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"):
        assert f"{capabilities}:\t0000000000000000" in status
    assert "NoNewPrivs:\t1" in status
    assert box.run("sh", "-c", "cat /proc/1/environ || ls /proc/1/fd/0").status != 0


def test_a_listener_on_the_host_is_out_of_reach(box):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        port = tcp.getsockname()[1]
        udp.bind(("127.0.0.1", 0))
        abstract = socket.socket(socket.AF_UNIX)
        abstract.bind(f"\0replay-test-{port}")
        abstract.listen()
        said = box.python(f"""
            import socket
            print(socket.socket().connect_ex(("127.0.0.1", {port})))
            print(socket.socket(socket.AF_UNIX).connect_ex("\\0replay-test-{port}"))
            socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", {udp.getsockname()})
            try:  # a connection that no connect() announces
                socket.socket().sendmsg([b"x"], [], socket.MSG_FASTOPEN, ("127.0.0.1", {port}))
            except OSError:
                pass
        """)
        assert said.split() == [str(errno.ECONNREFUSED)] * 2
        for listener in (tcp, abstract, udp):
            listener.setblocking(False)
            with listener, pytest.raises(BlockingIOError):
                listener.recv(1) if listener is udp else listener.accept()


def test_socket_families_that_pass_a_network_namespace_are_refused(box):
    said = box.python("""
        import socket
        try:
            socket.socket(socket.AF_VSOCK)
        except OSError as error:
            print("refused")
    """)
    assert said == "refused"


def test_a_disk_inside_a_mounted_folder_is_read_only_too(make_box, tmp_path):
    disk = tmp_path / "shown/a disk"
    disk.mkdir(parents=True)
    mounted = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk], capture_output=True
    )
    if mounted.returncode:
        pytest.skip("only root can mount a disk")
    try:
        (disk / "file").write_text("kept")
        box = make_box(mounts=[tmp_path / "shown"])
        box.run("sh", "-c", f'cat "{disk}/file"; echo changed > "{disk}/file"')
        assert (box.output[1], (disk / "file").read_text()) == (b"kept", "kept")
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_socket_in_a_mounted_folder_is_blocked_and_reported(make_box, tmp_path):
    (tmp_path / "shown").mkdir()
    with listen_at(tmp_path / "shown/s", socket.SOCK_STREAM) as listener:
        box = make_box(mounts=[tmp_path / "shown"])
        said = box.python(f"""
            import os, socket
            os.symlink("{tmp_path}/shown/s", "link")
            os.chdir("{tmp_path}/shown")
            for name in ("s", "../work/link", "/proc/self/cwd/s"):
                print(socket.socket(socket.AF_UNIX).connect_ex(name))
        """)
        # A socket does not travel to a remote engine, where only the way by /proc is blocked.
        direct = errno.ENOENT if IS_REMOTE else errno.EACCES
        assert said.split() == [str(direct), str(direct), str(errno.EACCES)]
        blocked = next(event[1:3] for event in box.seen if event[0] == "blocked")
        assert blocked == ("/proc/self/cwd/s" if IS_REMOTE else "s", "unix")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_only_the_workspace_and_scratch_folders_are_writable(make_box, tmp_path):
    (tmp_path / "shown").mkdir()
    (tmp_path / "private").write_text("host only")
    box = make_box(mounts=[tmp_path / "shown"])
    places = ["/", "/usr", "/etc", "/.sandbox/run", sys.prefix, f"{tmp_path}/shown"]
    said = box.python(f"""
        import os
        print([p for p in {[*places, "/proc/sys/kernel/hostname"]} if os.access(p, os.W_OK)])
        print(os.path.exists("{tmp_path}/private"), os.listdir("/home/agent"))
        for folder in (".", "/tmp", "/home/agent"):
            open(folder + "/{tmp_path.name}.made", "w").close()
    """)
    assert said.splitlines() == ["[]", "False []"]
    assert os.listdir(box.workspace) == [f"{tmp_path.name}.made"]
    assert not os.path.exists(f"/tmp/{tmp_path.name}.made")


def test_connections_are_seen_by_name_and_port_but_the_agents_own_are_left_alone(box):
    said = box.python("""
        import socket
        for place in (("some.name.test", 443), ("localhost", 11434), ("127.9.9.9", 1)):
            socket.socket().connect_ex(place)
        socket.socket(socket.AF_INET6).connect_ex(("::1", 2))
        own = socket.create_server(("127.0.0.1", 7000))
        socket.create_connection(("127.0.0.1", 7000)).send(b"own")
        print(own.accept()[0].recv(3).decode())
    """)
    assert said == "own"
    assert [event[1] for event in box.seen if event[0] in ("connect", "own_port")] == [
        "some.name.test:443", "127.0.0.1:11434", "127.9.9.9:1", "[::1]:2", 7000,
    ]  # fmt: skip


def test_writes_carry_their_process(box):
    box.run("sh", "-c", "echo > a; mkdir d; mv a d/b; echo > /tmp/elsewhere")
    touches = {(event[1], event[3]) for event in box.seen if event[0] == "touch"}
    assert touches == {
        ("a", "sh"),
        ("d", "mkdir"),
        ("a", "mv"),
        ("d/b", "mv"),
        ("/tmp/elsewhere", "sh"),
    }


def test_a_reset_leaves_nothing_of_the_run_before(box):
    box.run("sh", "-c", "mkdir /tmp/d; touch /tmp/d/a ~/a /dev/shm/a; chmod 0 /tmp/d; sleep 99 &")
    box.reset()
    box.run("sh", "-c", "ls -d /tmp/d ~/a /dev/shm/a; cat /proc/[0-9]*/comm")
    assert box.output[1].split() == [b"init", b"sh"]


def test_stopping_leaves_no_process_or_container(tmp_path, backend):
    with contextlib.closing(Box(tmp_path, backend)):
        is_there = machine.containers_of(os.getpid()) or machine.processes_with(str(tmp_path))
        assert is_there
    assert not machine.containers_of(os.getpid())
    assert not machine.processes_with(str(tmp_path))


def test_limits_stop_the_agent(make_box):
    box = make_box(memory_mb=64, processes=8)
    ended = box.run("sh", "-c", "for n in 1 2 3 4 5 6 7 8 9 10; do sleep 20 & done; wait")
    assert (ended.status, ended.limit) == (137, "processes")
    hog = "import time\nkept = []\nfor _ in range(100): kept.append(b'x' * (2 << 20)); time.sleep(0.05)"
    ended = box.run(PYTHON, "-c", hog)
    assert (ended.status, ended.limit) == (137, "memory")


def test_clock_and_entropy_are_pinned_on_request(box):
    source = "import os, time; print(time.gmtime().tm_year, os.urandom(8).hex())"
    first, second = (box.python(source, seed=b"s" * 32, clock_start=1e9 + 5) for _ in range(2))
    assert first == second
    assert first.startswith("2001 ")
    assert box.python(source, seed=b"t" * 32).split()[1] != first.split()[1]
    assert box.python(source) != box.python(source)
