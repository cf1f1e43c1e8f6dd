"""Rules, calibration and accepting a change."""

import json
import tomllib

import pytest

NOISY = """
    import ssl
    noise = lambda size: ssl.RAND_bytes(size).hex()  # a source that is not pinned
    ticket = "req_" + noise(7)
    assert call(f"/echo?note=ticket+{ticket}+for+order+42")["note"].split()[1] == ticket
    call(f"/state?ticket={ticket}")
    print(f"done in {int(noise(3), 16) / 1000:.3f}s, 2 calls")
"""


def test_calibrate_proposes_rules_that_hide_the_noise_and_nothing_else(project, server):
    server.routes["/echo"] = lambda request: {
        "note": request.path.partition("=")[2].replace("+", " ")
    }
    project.record_python(NOISY.replace("assert call", "call"))
    assert project.replay(status=1)["divergences"][0]["path"] == "url.query.note"

    rules = project.cli("calibrate", "run", "--backend", "local").stdout
    assert {
        kind: [rule["json_path"] for rule in found]
        for kind, found in tomllib.loads(rules)["match"].items()
    } == {
        "ignore": ["stdout"],
        "bind": ["url.query.note", "url.query.ticket"],
    }
    project.write("replay.toml", rules)
    project.edit("agent.py", 'call(f"/echo', 'assert call(f"/echo')
    assert project.replay("--code", "current")["verdict"] == "equivalent"
    project.edit("agent.py", "order+42", "order+43")
    project.edit("agent.py", "2 calls", "3 calls")
    project.edit("agent.py", "ticket={ticket}", "ticket=req_{noise(7)}")
    assert [divergence["path"] for divergence in project.diverges()] == [
        "url.query.note",
        "url.query.ticket",
        "stdout",
    ]


@pytest.mark.quick
def test_calibrate_proposes_nothing_for_a_steady_difference(project):
    outside = project.write("../outside.txt", "before")
    project.write("replay.toml", f'[sandbox]\nmounts = ["{outside}"]')
    project.record("cat", outside)
    outside.write_text("after")
    done = project.cli("calibrate", "run", "--backend", "local", "--times", "2", "--json", status=1)
    proposal = json.loads(done.stdout)
    assert (proposal["rules"], proposal["unexplained"][0]["path"]) == ({}, "stdout")


def test_ignore_rules_cover_only_what_they_name(project):
    project.record_python("""
        call("https://metrics.example.test/a", {"n": 1})
        call("/health/1")
        call("/work", {"meta": {"host": "a"}, "items": [{"note": "build-1 of x"}], "amount": 1})
    """)
    project.write("replay.toml", """
        [[match.ignore]]
        host = "metrics.*"
        [[match.ignore]]
        path = "/health/*"
        [[match.ignore]]
        json_path = "$.meta"
        [[match.ignore]]
        json_path = "items[*].note"
        pattern = 'build-\\d+'
    """)  # fmt: skip
    for old, new in [
        ('"n": 1', '"n": 2'),
        ("health/1", "health/2"),
        ('"a"', '"b"'),
        ("d-1", "d-22"),
    ]:
        project.edit("agent.py", old, new)
    assert project.replay("--code", "current")["verdict"] == "equivalent"
    project.edit("agent.py", "of x", "of y")
    project.edit("agent.py", '"amount": 1', '"amount": 5')
    assert [divergence["path"] for divergence in project.diverges()] == ["items[0].note", "amount"]


def test_accept_makes_a_linked_baseline_and_marks_borrowed_answers(project):
    project.env["SHOP_API_KEY"] = "fake-key-1234567890"
    project.record_python("""
        print(call("/a", headers={"Authorization": "Bearer " + os.environ["SHOP_API_KEY"]}))
        print(chat("hello"))
        open("out", "w").write("x")
    """)
    original = {p: p.read_bytes() for p in (project.store / "traces/run").rglob("*") if p.is_file()}
    project.edit("agent.py", "hello", "good day")
    project.diverges()
    accepted = json.loads(project.cli("accept", "last", "--id", "new", "--json").stdout)
    assert (accepted["parent"], len(accepted["borrowed_steps"])) == ("run", 1)
    assert [event.get("borrowed") for event in project.events("http", "llm", id="new")] == [
        None,
        True,
    ]
    assert original == {path: path.read_bytes() for path in original}
    for code in ("recorded", "current"):
        report = project.replay("--code", code, id="last")
        assert (report["trace_id"], report["verdict"]) == ("new", "identical")
        assert "recorded for a different request" in report["not_compared"][0]

    project.edit("agent.py", "print(chat", "call('/unknown'); print(chat")
    project.diverges(id="new")
    assert "has no answer" in project.cli("accept", "last", status=2).stderr
    assert "not a replay" in project.cli("accept", "run", status=2).stderr
