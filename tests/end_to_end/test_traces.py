import json
import os
import random
import re

import pytest

from replay_mocks.exchange import Body
from replay_runner.trace.events import FORMAT, Connection, Exit, FileChange, Stream
from replay_runner.trace.store import Store
from tests.support.stored import exchange, write_trace


def test_a_long_conversation_takes_little_space(project, server):
    """Run with -s to see the figures."""
    chance = random.Random(1)
    letters, weights = "etaoinshrdlcumwfgypb", range(20, 0, -1)
    words = ["".join(chance.choices(letters, weights, k=chance.randint(2, 9))) for _ in range(5000)]

    def prose(size):
        return " ".join(chance.choices(words, k=size // 4))[:size]

    @server.route("/v1/chat/completions")
    def answer(request):
        head = {"id": f"chatcmpl-{chance.getrandbits(96):x}", "object": "chat.completion.chunk"}
        deltas = [{"delta": {"content": f"{word} "}} for word in prose(300).split()]
        events = [json.dumps(head | {"choices": [delta]}) for delta in deltas]
        request.stream(f"data: {event}\n\n".encode() for event in [*events, "[DONE]"])

    project.write("pages.txt", "\n".join(prose(1700) for _ in range(147)))
    project.record_python(
        """
        messages = []
        for page in open("pages.txt"):
            messages.append({"role": "user", "content": page})
            body = json.dumps({"model": "m", "stream": True, "messages": messages}).encode()
            lines = urllib.request.urlopen(URL + "/v1/chat/completions", body).readlines()
            deltas = [json.loads(line[5:])["choices"][0]["delta"] for line in lines if b"{" in line]
            messages.append({"role": "assistant", "content": "".join(d["content"] for d in deltas)})
        print(len(messages))
        """
    )
    server.stop()
    assert len(project.events("llm")) == 147
    project.cli("list")
    files = {path.stat().st_ino: path for path in project.store.rglob("*") if path.is_file()}
    stored = sum(path.stat().st_size for path in files.values())
    sent = sum(len(request.body) for request in server.requests)
    print(f"{sent} bytes of requests, {stored} bytes stored")
    assert sent > 22e6 and stored < 500_000
    assert project.replay()["verdict"] == "identical"


def test_reading_a_recorded_run(project, server):
    call = {"id": "c1", "function": {"name": "refund", "arguments": '{"order": 7, "sum": NaN}'}}
    server.routes["/v1/chat/completions"] = lambda request: {
        "model": "m",
        "choices": [{"message": {"role": "assistant", "content": "On it.", "tool_calls": [call]}}],
        "usage": {"prompt_tokens": 5, "completion_tokens": 2},
    }
    project.write(
        "replay.toml", '[agent]\nname = "clerk"\nmeta = {environment = "ci", session_id = "a"}'
    )
    project.add_agent("web.py")
    project.write(
        "agent.py", "from web import *\nchat(input())\nprint(call('/refunds', {'order': 7}))"
    )
    for name, question in ("one", "Refund 7"), ("two", "Refund 8"):
        flags = "--backend", "local", "--id", name, "--tag", name, "--meta", "session_id=s=1"
        project.cli("record", *flags, "--", "python", "agent.py", stdin=question + "\n")

    def document(*arguments, status=0):
        text = project.cli(*arguments, "--json", status=status).stdout
        return json.loads(text, parse_constant=pytest.fail)

    assert [trace["id"] for trace in document("list")["traces"]] == ["one", "two"]
    assert re.search(
        r"\none .* recording +5 +0 +one +python agent.py\n$",
        project.cli("list", "--tag", "one").stdout,
    )
    shown = document("show", "last")
    assert (shown["id"], shown["complete"]) == ("two", True)
    kinds = ["stdin", "llm", "http", "stdout", "exit"]
    assert [(e["step"], e["kind"]) for e in shown["events"]] == list(enumerate(kinds, 1))
    _, model, refund, *_ = shown["events"]
    assert (refund["method"], refund["url"], refund["status"]) == (
        "POST",
        f"{server.url}/refunds",
        200,
    )
    assert {"provider", "model", "text", "reasoning", "tool_calls", "usage"} <= model["llm"].keys()
    assert (model["llm"]["text"], model["llm"]["tool_calls"][0]["name"]) == ("On it.", "refund")
    audit = {"run_id": "two", "agent_name": "clerk", "environment": "ci", "session_id": "s=1",
             "model": "m", "user_prompt": "Refund 8", "linked_incident": None,
             "final_agent_output": "{'path': '/refunds'}\n"}  # fmt: skip
    assert {name: shown["audit"][name] for name in audit} == audit
    assert "m → On it. refund(" in project.cli("show", "o").stdout
    assert "Refund 7" in project.cli("show", "o", "--step", 2).stdout
    assert "has no step 9" in project.cli("show", "o", "--step", 9, status=2).stderr

    assert document("diff", "one", "one")["verdict"] == "identical"
    first = document("diff", "one", "two", status=1)["divergences"][0]
    assert (first["step"], first["kind"], first["path"]) == (2, "changed", "messages[1].content")
    assert "Refund [-7-]{+8+}" in project.cli("diff", "one", "two", status=1).stdout


def test_names_that_are_not_utf8_survive(project):
    odd = os.fsdecode(b"caf\xe9")
    project.env |= {"ODD": odd, odd: "1"}
    project.write(odd, "before")
    project.write(
        "agent.py",
        """
        import os, sys
        name = sys.argv[1]
        print(ascii([name, os.environ["ODD"], os.environ[name], open(name).read()]))
        open(name + ".out", "wb").write(b"\\xff")
        """,
    )
    flags = "--backend", "local", "--id", "run", "--tag", odd, "--meta", f"{odd}={odd}"
    project.cli("record", *flags, "--", "python", "agent.py", odd)
    shown = project.show()
    assert (shown["run"]["command"][-1], shown["run"]["environment"][odd]) == (odd, "1")
    assert [event["path"] for event in project.events("file")] == [f"{odd}.out"]
    assert "caf\\udce9" in project.cli("list").stdout
    assert project.replay()["verdict"] == "identical"
    project.write(odd, "after")
    assert "after" in project.diverges()[0]["replayed"]


@pytest.mark.parametrize("name", ["blobs.pack", "files/*"])
def test_a_damaged_trace_is_refused(project, name):
    write_trace(Store(project.store), "sound", events=[Exit(step=1, status=0)])
    [path] = write_trace(Store(project.store)).folder.glob(name)
    data = path.read_bytes()
    path.unlink()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    assert "trace run is damaged" in project.cli("verify", "run", status=1).stdout
    results = json.loads(project.cli("verify", "--json", status=1).stdout)["traces"]
    assert {result["id"]: result["intact"] for result in results} == {"run": False, "sound": True}
    for command in ["run", "run", "--backend", "local"], ["show", "run"], ["diff", "sound", "run"]:
        done = project.cli(*command, status=2)
        assert re.fullmatch(r"replay: trace run is damaged: .*checksum\. Restore .*\n", done.stderr)
        assert not done.stdout


def test_new_incomplete_and_missing_traces_each_have_their_message(project):
    store = Store(project.store)
    (write_trace(store, "new").folder / "header.json").write_text(
        json.dumps({"format": FORMAT + 2, "min_reader": FORMAT + 1, "id": "new"})
    )
    write_trace(store, "cut", events=[exchange(1)], close=False)
    assert "Upgrade replay-runner" in project.cli("show", "new", status=2).stderr
    assert "no trace 'gone'" in project.cli("show", "gone", status=2).stderr
    assert "intact, but incomplete" in project.cli("verify", "cut").stdout
    assert project.show("cut")["complete"] is False
    assert "cut was cut off" in project.cli("diff", "cut", "cut", status=1).stdout


def test_recorded_control_characters_are_inert(project):
    for name in "ab":
        text = f"{name}\x1b]0;title\x07\r\x9b2J\u202e\nFORGED"
        data = text.encode()
        events = [
            exchange(1, data, data, f"http://h.test/{text}", ((text, text),)),
            Stream(kind="stdout", step=2, body=Body(data)),
            FileChange(step=3, path=text, change="created", body=Body(data)),
            Connection(step=4, address=text, outcome="blocked", protocol=text, detail=text),
            Exit(step=5, status=1, exception=text),
        ]
        write_trace(Store(project.store), name, events, command=(text,), tags=(text,), backend=text)
    steps = (["show", "a", "--step", step] for step in range(1, 6))
    for command in ["list"], ["show", "a"], ["diff", "a", "b"], *steps:
        shown = project.cli(*command, status=None).stdout
        assert "\\x1b]0;title" in shown
        assert shown.replace("\n", "").isprintable() and "\nFORGED" not in shown


def test_a_narrow_encoding_or_a_closed_pipe_changes_no_status(project):
    write_trace(Store(project.store))
    project.env["PYTHONIOENCODING"] = "latin-1"
    assert "\\u2192 200" in project.cli("show", "run").stdout
    reading, writing = os.pipe()
    os.close(reading)
    with project.start("diff", "run", "run", stdout=writing) as process:
        os.close(writing)
        assert (process.stderr.read(), process.wait()) == ("", 0)
