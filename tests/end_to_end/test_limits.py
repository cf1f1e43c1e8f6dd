"""Most run with a lowered limit, so that they are quick. bench/scaling.py passes the real ones."""

import gzip
import json

import pytest

from replay_runner.trace.events import Http
from replay_runner.trace.store import Store
from tests.support.project import lowered

MB = 1 << 20


def assert_refused(project, done, words):
    """And that the call before it is kept."""
    message = done.stderr.splitlines()[-1]
    assert "past" in message and words in message
    trace = Store(project.store).open(message.removesuffix(".").split()[-1])
    trace.verify()
    assert not trace.complete and trace.of_type(Http)[0].request.url.endswith("/first")


def assert_went_on(project, done, words, id):
    """The real run ended as it would have, and its trace has the call before the gap."""
    assert "no longer recorded" in done.stderr and words in done.stderr
    assert done.stdout.endswith("went on\n")
    trace = Store(project.store).open(id)
    trace.verify()
    assert not trace.complete and words in trace.facts("gap")[0].value
    assert trace.of_type(Http)[0].request.url.endswith("/first")


EXCESSES = {
    "request": ("BODY_BYTES", MB, "head -c 3M /dev/zero | curl -sT - $URL/a", "a request to"),
    "packed request": (
        "BODY_BYTES", MB,
        "head -c 3M /dev/zero | gzip | curl -sH 'Content-Encoding: gzip' --data-binary @- $URL/a",
        "once unpacked",
    ),
    "output": ("STREAM_BYTES", MB, "yes | head -c 3M", "stdout is past the limit of 1 MB"),
    "steps": ("STEPS", 20, 'curl -s "$URL/[1-50]"', "20 steps"),
    "file": ("BODY_BYTES", 1 << 29, "truncate -s 600M sparse", "'sparse' takes the changed files"),
    "depth": ("FOLDER_DEPTH", 100, "mkdir -p $(printf '%020d/' $(seq 150))", "100 folders"),
}  # fmt: skip


@pytest.mark.parametrize("kind", EXCESSES)
def test_a_replay_and_a_recording_past_a_limit(project, leftovers, kind):
    name, value, excess, words = EXCESSES[kind]
    project.write("agent.sh", "curl -s $URL/first")
    project.record("sh", "agent.sh")
    project.write("agent.sh", f"curl -s $URL/first; {excess}")
    options = {"wrapper": lowered(name, value), "status": 2}
    done = project.cli("run", "run", "--backend", "local", "--code", "current", "--json", **options)
    assert json.loads(done.stdout)["verdict"] == "error"
    assert_refused(project, done, words)
    project.write("agent.sh", f"curl -s $URL/first; {excess}; echo went on")
    done = project.record("sh", "agent.sh", id="more", wrapper=lowered(name, value))
    assert_went_on(project, done, words, "more")
    leftovers.assert_none()


@pytest.mark.parametrize("is_packed", [False, True])
def test_an_answer_past_the_limit(project, server, leftovers, is_packed):
    body = gzip.compress(bytes(3 * MB)) if is_packed else bytes(3 * MB)
    server.routes["/a"] = lambda r: r.reply(
        body, headers={"Content-Encoding": "gzip"} if is_packed else {}
    )
    script = "curl -s $URL/first; curl -s $URL/a > /dev/null; echo went on"
    done = project.record("sh", "-c", script, wrapper=lowered("BODY_BYTES", MB))
    assert_went_on(project, done, "once unpacked" if is_packed else "an answer from", "run")
    leftovers.assert_none()


def test_a_replay_cannot_fill_the_disk_or_the_terminal(project, backend, leftovers):
    project.write("agent.sh", "curl -s $URL/first")
    project.record("sh", "agent.sh")
    replay = "run", "run", "--backend", backend, "--code", "current", "--pace"
    for name, excess, words in (
        ("WRITTEN_BYTES", "mkdir .cache; head -c 3M /dev/zero > .cache/a", "copy of the workspace"),
        ("STREAM_BYTES", "head -c 3M /dev/zero >&2", "stderr is past"),
    ):
        project.write("agent.sh", f"curl -s $URL/first; {excess}; sleep 20")
        assert_refused(project, project.cli(*replay, wrapper=lowered(name, MB), status=2), words)
    leftovers.assert_none()


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [("SNAPSHOT_BYTES", MB, "the largest is data"), ("FILES", 1, "past the limit of 1 files")],
)
def test_a_workspace_past_the_limit_is_not_recorded_and_the_agent_runs(project, name, value, words):
    project.write("data", "x" * 3 * MB)
    done = project.record("touch", "ran", wrapper=lowered(name, value))
    assert words in done.stderr and (project.root / "ran").exists()
    assert not project.show()["complete"]


def test_a_large_input_is_pinned_and_not_stored(project, backend):
    with open(project.root / "weights", "wb") as sparse:
        sparse.write(b"first")
        sparse.truncate(100 * MB)
    project.record("head", "-c", "5", "weights")
    assert "weights" not in {item.path for item in Store(project.store).open("run").snapshot}
    assert project.replay()["verdict"] == "identical"
    with open(project.root / "weights", "r+b") as sparse:
        sparse.write(b"other")
    report = project.replay(status=1)
    assert [c["name"] for c in report["contrasts"]] == [str(project.root / "weights")]


def test_a_head_that_never_ends_is_blocked(project, server):
    done = project.record_python(
        """
        import socket
        for start in b"GET /", b"GET / HTTP/1.1\\r\\nCookie: ":
            with socket.create_connection(("127.0.0.1", int(URL.rpartition(":")[2]))) as link:
                try:
                    link.sendall(start + b"a" * (3 << 20))
                    link.recv(1)
                except OSError:
                    pass
        """
    )
    assert "URL and headers are past the limit of 1 MB" in done.stderr and not server.requests
    assert [event["outcome"] for event in project.events("connection")] == ["blocked"] * 2


def test_json_of_any_depth_is_recorded_compared_and_shown(project, server, tmp_path):
    @server.route("/v1/chat/completions")
    def answer(request):
        deep = request.seen.body.partition(b'"content": ')[2][:-3]
        call = b'{"id": "c", "function": {"name": "f", "arguments": "%s"}}' % deep
        message = b'{"role": "assistant", "content": %s, "tool_calls": [%s]}' % (deep, call)
        request.reply(b'{"model": "m", "choices": [{"message": %s}]}' % message)

    project.record_python(
        """
        for depth in 190, 240, 600, 3000, 100_000:
            deep = "[" * depth + "1" + "]" * depth
            body = '{"model": "m", "messages": [{"role": "user", "content": %s}]}' % deep
            urllib.request.urlopen(URL + "/v1/chat/completions", body.encode()).read()
            body = '{"jsonrpc": "2.0", "id": 1, "method": "tools/call", '
            body += '"params": {"name": "f", "arguments": {"a": %s}}}' % deep
            urllib.request.urlopen(URL + "/mcp", body.encode()).read()
        """
    )
    assert project.replay()["verdict"] == "identical"
    assert len(project.events("http", "llm", "mcp")) == 10
    project.cli("show", "run")
    for kind in "har", "otlp", "html":
        project.cli("export", "run", "--format", kind, "-o", tmp_path / kind)
    project.edit("agent.py", '+ "1" +', '+ "2" +')
    assert project.diverges()[0]["step"] == 1


def test_an_mcp_line_that_never_ends(project, leftovers):
    """At the real limit, since the proxy is a process of its own."""
    project.write("server.sh", "read line; head -c 1100M /dev/zero")
    done = project.record_python(
        """
        import subprocess
        call("/first")
        server = subprocess.Popen(["sh", "server.sh"], stdin=-1, stdout=-1, bufsize=0)
        hello = {"method": "initialize", "params": {"protocolVersion": "2025-06-18"}}
        server.stdin.write(json.dumps({"jsonrpc": "2.0", "id": 1} | hello).encode() + b"\\n")
        server.wait(60)
        """,
        status=2,
    )
    assert_refused(project, done, "MCP server")
    leftovers.assert_none()
