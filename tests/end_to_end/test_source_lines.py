"""The lines behind steps, the lines that a sweep covers, and a replay's output."""

import json
import platform
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from coverage import CoverageData

from replay_mocks.exchange import Body
from replay_runner.trace.events import Exit, Stream
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from tests.support.stored import write_trace

OTHER_PYTHONS = [
    str(path)
    for minor in range(9, 15)
    if minor != sys.version_info.minor
    for folder in ("/usr/bin", *Path.home().glob(f".pyenv/versions/3.{minor}.*/bin"))
    if (path := Path(folder, f"python3.{minor}")).exists()
]
TOOLS = """\
import json, os, urllib.request

def look_up(path):
    request = urllib.request.Request(os.environ["TLS_URL"] + path, b"{}")
    return json.load(
        urllib.request.urlopen(request)
    )

def never_called():
    return 1
"""
AGENT = (
    """\
import http.client, os, subprocess, threading
from größe.tools import look_up
look_up("/order")
kept = http.client.HTTPConnection(os.environ["URL"][7:])
kept.request("GET", "/one"); kept.getresponse().read()
kept.request("POST", "/two", "body"); kept.getresponse().read()
print("hello")
subprocess.run(["true"])
subprocess.run(["/bin/false"], close_fds=False)
os.system("exit 0")
def write():
    open("out.txt", "w").close()
thread = threading.Thread(target=write); thread.start(); thread.join()
"""
    + "\n" * 300
    + """\
for _ in range(1):
    kept.request("GET", "/far"); kept.getresponse().read()
import json; json.loads("not JSON")
"""
)


def record(project, python="python"):
    project.write("größe/tools.py", TOOLS)
    project.write("agent.py", AGENT)
    project.record(python, "agent.py", status=1)


@pytest.mark.parametrize("python", ["python", *OTHER_PYTHONS])
def test_each_step_has_the_agents_own_line(direct, python):
    record(direct, python)
    events = [e for e in direct.show()["events"] if "pycache" not in e.get("path", "")]
    assert [(e["kind"], e["where"]) for e in events if e["kind"] != "stderr"] == [
        ("http", "größe/tools.py:6"),
        ("http", "agent.py:5"),
        ("http", "agent.py:6"),
        ("stdout", "agent.py:7"),
        ("command", "agent.py:8"),
        ("command", "agent.py:9"),
        ("command", "agent.py:10"),
        ("http", "agent.py:315"),
        ("file", "agent.py:12"),
        ("exit", "agent.py:316"),
    ]


REPEATER = """\
import http.client, os, socket, threading
def work(name):
    kept = http.client.HTTPConnection(os.environ["URL"][7:])
    for _ in range(40):
        kept.request("POST", "/5", "body"); kept.getresponse().read()
        kept.request("GET", "/6"); kept.getresponse().read()
    kept.request("POST", "/7", iter([b"x"] * 2000)); kept.getresponse().read()
    kept.request("GET", "/8"); kept.getresponse().read()
threads = [threading.Thread(target=work, args=[n]) for n in range(3)]
[thread.start() for thread in threads], work(3), [thread.join() for thread in threads]
with socket.socket() as client: client.connect_ex(("127.0.0.1", int(os.environ["CLOSED"])))
"""


@pytest.mark.parametrize("python", ["python", *OTHER_PYTHONS])
def test_lines_stay_right_when_threads_take_turns_on_kept_connections(direct, python):
    direct.write("agent.py", REPEATER)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        direct.env["CLOSED"] = str(closed.getsockname()[1])
        direct.record(python, "agent.py")
    found = Counter((e["url"].rpartition("/")[2], e["where"]) for e in direct.events("http"))
    counts = {5: 160, 6: 160, 7: 4, 8: 4}
    assert found == {(str(line), f"agent.py:{line}"): count for line, count in counts.items()}
    assert [event["where"] for event in direct.events("connection")] == ["agent.py:11"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the filter has x86-64's numbers")
def test_a_recorded_request_gets_its_line_without_asking_the_init(direct):
    direct.write(
        "agent.py",
        """\
        import ctypes, http.client, os, struct
        def ask():
            server = http.client.HTTPConnection(os.environ["URL"][7:])
            server.request("POST", "/", "body"); server.getresponse().read()
        ask()
        # From here, a write() to the init's descriptor kills the process.
        rules = [(0x20, 0, 0, 0), (0x15, 0, 3, 1), (0x20, 0, 0, 16), (0x15, 0, 1, 2**32 - 0x5252)]
        rules += [(6, 0, 0, 0x80000000), (6, 0, 0, 0x7FFF0000)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
        prctl = ctypes.CDLL(None).prctl
        assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", 6, ctypes.addressof(code))) == 0
        for _ in range(200): ask()
        """,
    )
    direct.record("python", "agent.py")
    assert [event["where"] for event in direct.events("http")] == ["agent.py:4"] * 201


BROKEN_FRAMES = """\
import ctypes, mmap, os, socket, sys

libc = ctypes.CDLL(None)
page = mmap.mmap(-1, 4096)
forbidden = ctypes.addressof(ctypes.c_char.from_buffer(page))
libc.mprotect(ctypes.c_void_p(forbidden), 4096, 0)
BAD_ADDRESSES = 8, forbidden, 1 << 46, (1 << 64) - 8

def ask(address):
    "Sends while this frame's link to its caller holds that address."
    with socket.create_connection(("127.0.0.1", int(os.environ["URL"].rpartition(":")[2]))) as server:
        frame = ctypes.c_uint64.from_address(id(sys._getframe()) + 24).value
        link = ctypes.c_uint64.from_address(frame + 8)
        request, number = b"GET / HTTP/1.0\\r\\n\\r\\n", server.fileno()
        caller = link.value
        link.value = address or caller
        os.write(number, request)
        link.value = caller
        while server.recv(1000): pass
"""


def test_frames_that_point_nowhere_do_not_crash_the_agent(direct):
    direct.write("site-packages/library.py", BROKEN_FRAMES)
    direct.write(
        "agent.py",
        """\
        import sys
        sys.path.append("site-packages")
        from library import *
        for address in None, None, *BAD_ADDRESSES: ask(address)
        print("alive")
        """,
    )
    assert direct.record("python", "agent.py").stdout == "alive\n"
    assert [event["where"] for event in direct.events("http")] == ["agent.py:4"] * 2 + [""] * 4


def test_reports_name_the_line_of_the_code_that_ran(direct, backend):
    record(direct)
    assert "agent.py:6" in direct.cli("show", "run").stdout
    direct.edit("agent.py", "import http", "\n\nimport http")
    direct.edit("agent.py", '"body"', '"other"')
    flags = "run", "run", "--backend", backend, "--code", "current", "--show-output"
    done = direct.cli(*flags, "--json", status=1)
    assert [found["where"] for found in json.loads(done.stdout)["divergences"]] == ["agent.py:8"]
    assert "hello\n" in done.stderr
    shown = direct.cli(*flags, status=1).stdout
    assert shown.startswith("hello\n") and "where    agent.py:8" in shown


@pytest.mark.parametrize("end", ["", "\n"])
def test_the_verdict_begins_a_line_after_shown_output(project, end):
    project.record_python(f"print('hello', end={end!r})")
    shown = project.cli("run", "run", "--backend", project.backend, "--show-output").stdout
    assert shown.startswith("hello\nREPRODUCED")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the filter has x86-64's numbers")
def test_an_agent_that_forbids_itself_to_send_can_still_print(project):
    done = project.record_python(
        """
        import ctypes, struct
        rules = (0x20, 0, 0, 0), (0x15, 0, 1, 44), (6, 0, 0, 0x80000000), (6, 0, 0, 0x7FFF0000)
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
        prctl = ctypes.CDLL(None).prctl
        assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code))) == 0
        print("alive")
        """
    )
    assert (done.stdout, project.events("stdout")[0]["where"]) == ("alive\n", "agent.py:8")


def test_the_line_of_a_failed_open_goes_to_no_other_change(project):
    project.write(
        "agent.py",
        """\
        import errno, os
        try:
            open("reports/today.txt", "w")
        except OSError as error:
            assert error.errno == errno.ENOENT
            os.mkdir("empty")
        open("kept.txt", "w").close()
        """,
    )
    project.record("python", "agent.py")
    lines = {event["path"]: event["where"] for event in project.events("file")}
    assert lines == {"empty": "", "kept.txt": "agent.py:7"}


LIBRARY = """\
import asyncio, os, socket

async def get(name):
    with socket.socket() as server:
        loop = asyncio.get_running_loop()
        server.setblocking(False)
        await loop.sock_connect(server, ("127.0.0.1", int(os.environ["URL"].rpartition(":")[2])))
        await loop.sock_sendall(server, f"GET /{name} HTTP/1.1\\r\\nHost: h\\r\\n\\r\\n".encode())
        answer = b""
        while not answer.endswith(b"}"):
            answer += await loop.sock_recv(server, 1000)

async def in_a_task(name):
    await asyncio.create_task(get(name))

async def streamed(name):
    yield await asyncio.shield(in_a_task(name))

class Run:
    def __init__(self, name):
        self.name, self.results = name, asyncio.Queue()

    async def _run_tracked_task(self):
        self.results.put_nowait(await in_a_task(self.name))

    async def iter_graph(self):
        self.task = asyncio.create_task((lambda: self)()._run_tracked_task())
        yield await self.results.get()
"""
WAITER = """\
import asyncio, sys
sys.path.append("site-packages")
from library import *
async def first():
    async for _ in Run("5").iter_graph(): pass
async def second():
    async for _ in Run("7").iter_graph(): pass
async def wait_for(task):
    await task
async def main():
    await in_a_task("11")
    await asyncio.gather(get("12"), in_a_task("12"))
    await asyncio.wait([asyncio.create_task(get("13"))])
    async for _ in streamed("14"): pass
    await asyncio.gather(first(), second(), first())
    background = asyncio.create_task(in_a_task("none"))
    background.add_done_callback(asyncio.create_task(wait_for(asyncio.Future())).cancel)
    while not background.done():
        await in_a_task("19")
    shared = asyncio.create_task(get("none"))
    await asyncio.gather(asyncio.shield(shared), shared)
    unread = Run("none")
    background = asyncio.create_task(unread._run_tracked_task())
    while not background.done():
        await second()
asyncio.run(main())
asyncio.run(in_a_task("27"))
"""


@pytest.mark.parametrize("python", ["python", *(p for p in OTHER_PYTHONS if p[-2:] != ".9")])
def test_a_librarys_task_has_the_line_that_waits_for_it_and_no_other(direct, python):
    direct.write("site-packages/library.py", LIBRARY)
    direct.write("agent.py", WAITER)
    direct.record(python, "agent.py")
    found = {(event["url"].rpartition("/")[2], event["where"]) for event in direct.events("http")}
    lines = 5, 7, 11, 12, 13, 14, 19, 27
    assert found == {("none", ""), *((str(line), f"agent.py:{line}") for line in lines)}


def test_a_project_that_is_reached_by_a_link_has_its_lines(direct, backend):
    (link := direct.root.with_name("link")).symlink_to(direct.root)
    direct.write("größe/tools.py", TOOLS)
    direct.write("agent.py", AGENT)
    direct.record("python", link / "agent.py", status=1, cwd=link)
    assert [event["where"] for event in direct.events("http", "exit")] == [
        "größe/tools.py:6", "agent.py:5", "agent.py:6", "agent.py:315", "agent.py:316"
    ]  # fmt: skip
    direct.edit("agent.py", '"body"', '"other"')
    assert [found["where"] for found in direct.diverges()] == ["agent.py:6"]
    direct.edit("agent.py", '"other"', '"body"')
    direct.cli("sweep", "--backend", backend, "-j", 1, "--coverage", ".coverage")
    data = CoverageData(direct.root / ".coverage")
    data.read()
    assert 316 in data.lines(str(direct.root / "agent.py"))


def test_a_git_step_has_the_line_that_ran_git(project, backend):
    project.write(
        "agent.py",
        """\
        import shutil, subprocess
        subprocess.run(["git", "branch", "plain"])
        subprocess.run("true && git branch script && true", shell=True)
        subprocess.run([shutil.which("git"), "branch", "spawned"], close_fds=False)
        shell = subprocess.Popen(["sh"], stdin=subprocess.PIPE)
        shell.communicate(b"git branch typed")
        """,
    )
    for words in ("init", "-c user.name=A -c user.email=a@a.test commit --allow-empty -m Start"):
        subprocess.run(["git", *words.split(), "-q"], cwd=project.root, env=project.env, check=True)
    project.record("python", "agent.py")
    lines = {event["ref"].rpartition("/")[2]: event["where"] for event in project.events("git")}
    assert lines == {
        "plain": "agent.py:2", "script": "agent.py:3", "spawned": "agent.py:4", "typed": ""
    }  # fmt: skip
    project.edit("agent.py", 'subprocess.run(["git", "branch", "plain"])', "pass")
    project.edit("agent.py", "import", "\n\nimport")
    [missing] = (found for found in project.diverges() if "refs/heads" in json.dumps(found))
    assert missing["where"] == "agent.py:2"


def test_a_stored_trace_that_names_a_handled_exception_still_passes(tmp_path):
    def ended(name, exception, said=b"Traceback\nKeyError: 1\nno order\n"):
        events = (
            Stream(kind="stderr", step=1, body=Body(said)),
            Exit(step=2, status=1, exception=exception),
        )
        write_trace(store, name, events)
        return store.open(name)

    store = Store(tmp_path)
    stored = ended("stored", "KeyError")
    assert not compare(stored, ended("same", "")).divergences
    assert compare(stored, ended("other", "", b"no order\n")).divergences[0].path == "exit"


HANDLED = "try:\n    {}[1]\nexcept KeyError:\n    %s\n"
ENDINGS = {
    HANDLED % "traceback.print_exc(); sys.exit('no order')": ("", ""),
    HANDLED % "logging.exception('failed'); sys.exit('Error: no order')": ("", ""),
    "t = threading.Thread(target=lambda: {}[1]); t.start(); t.join(); sys.exit('no')": ("", ""),
    HANDLED % "traceback.print_exc(); sys.exit(1)": ("KeyError", "agent.py:3"),
    HANDLED % "traceback.print_exc()" + "raise OSError('two\\nlines')": ("OSError", "agent.py:6"),
    "atexit.register(print, 'bye', file=sys.stderr); {}[1]": ("KeyError", "agent.py:2"),
}


@pytest.mark.parametrize("python", ["python", *OTHER_PYTHONS])
def test_a_traceback_that_the_agent_outlived_is_not_its_crash(project, python):
    for number, (source, crash) in enumerate(ENDINGS.items()):
        project.write("agent.py", f"import atexit, logging, sys, threading, traceback\n{source}")
        command = ["agent.py"] if number % 2 == 0 else ["-m", "agent"]
        project.record(python, *command, status=1, id=f"r{number}")
        ended = project.show(f"r{number}")["events"][-1]
        assert (ended["exception"], ended["where"]) == crash, source
    assert project.replay(id="r0")["verdict"] == "identical"


@pytest.mark.parametrize("python", ["python", *OTHER_PYTHONS[:1]])
def test_a_sweep_writes_the_lines_that_its_replays_ran(direct, python):
    direct.write("unused.py", "x = 1\n")
    direct.write("template.py", "def {{ name }}(): ...\n")
    record(direct, python)
    direct.write(
        "second.py", "from größe.tools import look_up\nif look_up:\n    x = 1\nelse:\n    x = 2\n"
    )
    direct.record(python, "second.py", id="second")
    direct.cli("sweep", "--backend", "local", "-j", 1, "--coverage", ".coverage")
    data = CoverageData(direct.root / ".coverage")
    data.read()
    lines = {Path(path).name: sorted(data.lines(path)) for path in data.measured_files()}
    assert lines == {
        "agent.py": [*range(1, 14), 314, 315, 316],
        "tools.py": [1, 3, 4, 5, 6, 9],
        "second.py": [1, 2, 3],
        "unused.py": [],
    }
    report = subprocess.check_output(["coverage", "report"], cwd=direct.root, env=direct.env)
    assert b"unused.py" in report
    refused = direct.cli("sweep", "--code", "recorded", "--coverage", "x", status=2)
    assert "measures the working tree" in refused.stderr
