"""The lines behind steps, the lines that a sweep covers, and a replay's output."""

import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from coverage import CoverageData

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


def test_a_task_with_no_frame_of_the_agents_has_no_line(project):
    project.write(
        "agent.py",
        """\
        import asyncio, httpx, os
        async def main():
            async with httpx.AsyncClient() as client:
                await asyncio.create_task(client.get(os.environ["URL"]))
        asyncio.run(main())
        """,
    )
    project.record("python", "agent.py")
    assert [event["where"] for event in project.events("http")] == [""]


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
