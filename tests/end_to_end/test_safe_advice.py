"""No rule that we propose lets a refund of 10 become 9999, and a rule that fits nothing is named."""

import json
import re
import tomllib

import pytest

from tests.support.wire import tcp_server

VARYING = """
    import ssl
    noise = lambda: 100 + int(ssl.RAND_bytes(2).hex(), 16)  # a source that is not pinned
    call(f"/stock?state=7:{noise()},8:10")
    call(f"/orders?turn=n{noise()}")
    call(f"/orders?turn=n{noise()}", method="DELETE")
    call("/refunds", {"amount": noise()})
    print(f"worker 1:{noise()}")
    print("refund 42:10")
    print(f"the amount is {noise()} at most")
    print("the amount is 10")
"""


def test_calibrate_covers_no_steady_value_and_no_write(project, server):
    project.record_python(VARYING)
    done = project.cli("calibrate", "run", "--backend", "local", "--json", status=1)
    proposal = json.loads(done.stdout)
    rules = tomllib.loads(proposal["toml"])["match"]["ignore"]
    assert [rule["json_path"] for rule in rules] == ["url.query.state", "stdout", "stdout"]
    assert rules[0]["port"] == int(server.url.rpartition(":")[2])
    reasons = [
        re.sub(r"http\S+/|\?[^,]+", "", found["detail"]) for found in proposal["unexplained"]
    ]
    assert reasons == [
        "a rule would cover DELETE orders, which may write",
        "a rule would cover DELETE orders, which may write",
        "a rule would cover POST refunds, which may write",
    ]

    project.write("replay.toml", proposal["toml"])
    for old, new in (("8:10", "8:9991"), ("42:10", "42:9992"), ("is 10", "is 9993")):
        project.edit("agent.py", old, new)
    found = project.diverges()
    paths = [place["path"] for each in found for place in (each, *each["echoes"])]
    assert (paths.count("url.query.state"), paths.count("stdout")) == (1, 2)


def test_no_rule_is_suggested_for_unread_traffic_and_one_with_a_port_covers_no_other(project):
    with tcp_server(lambda connection: connection.sendall(connection.recv(9))) as port:
        project.record_python(f"""
            import contextlib, socket
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", {port})) as cache:
                cache.sendall(b"\\0\\1")
                cache.recv(9)
            call("/refunds", {{"amount": 10}})
        """)
    [blocked] = project.replay(status=1)["divergences"]
    assert "match.ignore" not in blocked["detail"]
    unmatched = "[[match.ignore]]\njson_path = 'amuont'\n[[match.bind]]\npattern = 'req_\\d+'"
    fitting = "[[match.bind]]\njson_path = 'url.path'\npattern = 'refunds'"
    rules = ["[[match.ignore]]", "host = '127.0.0.1'", f"port = {port}", unmatched, fitting]
    project.write("replay.toml", "\n".join(rules))
    assert project.replay()["unmatched_rules"] == [
        "[[match.ignore]] json_path = amuont",
        r"[[match.bind]] pattern = req_\d+",
    ]
    project.edit("agent.py", ": 10}", ": 9999}")
    done = project.cli("run", "run", "--backend", "local", "--code", "current", status=1)
    assert re.search(r"field +amount\n +recorded +10\n +replayed +9999", done.stdout)
    assert (
        "Rules that fit nothing in this run\n  [[match.ignore]] json_path = amuont" in done.stdout
    )


@pytest.mark.parametrize("port", ['"80"', "70000"])
def test_a_bad_port_is_refused(project, port):
    project.write("replay.toml", f"[[match.ignore]]\nport = {port}")
    assert "match.ignore[0].port" in project.record("true", status=2).stderr
