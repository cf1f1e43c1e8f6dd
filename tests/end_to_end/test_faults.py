import json
import shlex

import pytest

AGENT = """
    import http.client, sys, time, uuid

    style, key = sys.argv[1], str(uuid.uuid4())

    def refund():
        fresh = str(uuid.uuid4())
        headers = {"fresh": {"Idempotency-Key": fresh}, "header": {"Idempotency-Key": key}}
        body = {"order": 7} | ({"options": {"idempotency_key": key}} if style == "body" else {})
        return call("/refunds", body, headers.get(style))

    def persist(work):
        for _ in range(3):
            try:
                return work()
            except (OSError, ValueError, http.client.HTTPException):
                time.sleep(5)

    if style == "whole":
        persist(lambda: (refund(), call("/receipt")))
    elif style == "trusting":
        call("/refunds", {"order": 7}, timeout=None)
    else:
        persist(refund)
        persist(lambda: call("/receipt"))
"""


def record(project, style):
    project.add_agent("web.py")
    project.write("agent.py", "from web import *\n" + AGENT.replace("\n    ", "\n"))
    project.record("python", "agent.py", style)


def survey(project, *flags, status):
    flags = "--backend", project.backend, "--json", "--jobs", 1, *flags
    done = project.cli("faults", "run", *flags, status=status)
    return {(found["step"], found["fault"]): found for found in json.loads(done.stdout)["results"]}


@pytest.mark.quick
def test_a_retry_with_a_fresh_key_repeats_a_write_unless_it_was_turned_away(
    project, server, backend
):
    record(project, "fresh")
    server.requests.clear()
    found = survey(project, "--jobs", 2, status=1)
    repeated = {place for place, finding in found.items() if finding["outcome"] != "recovered"}
    assert len(found) == 10 and [step for step, _ in found] == [1] * 5 + [2] * 5
    assert repeated == {(1, fault) for fault in ("500", "timeout", "cut", "malformed")}
    assert found[1, "timeout"]["detail"] == (
        f"a timeout at step 1 sends POST {server.url}/refunds twice with different idempotency keys"
    )
    assert not server.requests


@pytest.mark.parametrize("style", ["header", "body"])
def test_a_retry_with_the_same_key_is_safe(project, style):
    record(project, style)
    found = survey(project, "--at", 1, "--fault", "timeout", status=0)
    assert found[1, "timeout"]["detail"].endswith("twice with the same idempotency key")


def test_a_failed_read_that_makes_the_agent_start_over_repeats_the_earlier_write(project):
    record(project, "whole")
    text = project.cli(
        "faults", "run", "--backend", "local", "--at", 2, "--fault", 429, status=1
    ).stdout
    assert "REPEATED A WRITE" in text and "twice with no idempotency key" in text
    (again,) = (line for line in text.splitlines() if "replay fork" in line)
    forked = project.cli(*shlex.split(again)[1:], "--backend", "local", status=1).stdout
    assert "request recorded 1 time, asked 2" in forked


def test_an_agent_with_no_timeout_hangs_and_one_with_no_retry_gives_up(project):
    record(project, "trusting")
    found = survey(project, "--fault", "timeout", "--fault", 500, status=1)
    assert {fault: finding["outcome"] for (_, fault), finding in found.items()} == {
        "500": "gave up", "timeout": "hung",
    }  # fmt: skip


def test_a_retry_that_the_recording_holds_too_is_still_a_repeat(project, server):
    statuses = [200, 504]
    server.routes["/refunds"] = lambda request: request.reply(status=statuses.pop())
    record(project, "no key")
    found = survey(project, "--at", 1, "--fault", 429, "--fault", "timeout", status=1)
    assert [finding["outcome"] for finding in found.values()] == ["recovered", "repeated a write"]


def test_a_retry_that_looks_different_is_a_repeat_and_a_swallowed_failure_no_recovery(project):
    project.env["POST_TOKEN"] = "tok_5e1f00aa93b7c2d4"
    project.record_python("""
        import uuid
        for work in (
            lambda n: call(f"/refunds/{uuid.uuid4()}", {"order": 7}, method="PUT"),
            lambda n: call(f"/pay?attempt={n}", {"order": 7}),
            lambda n: call(f"https://{'ab'[n]}.test/sms", {"to": 7}),
            lambda n: call("/query", {"query": "mutation { refund(id: 7) }"}),
            lambda n: call("/mail", {"to": 7, "idempotent": True}),
            lambda n: call(f"https://{'cd'[n]}.test/fax", {"idempotency_key": "k"}),
            lambda n: call("/post", {"client_token": os.environ["POST_TOKEN"]}),
            lambda n: call("/token", method="DELETE", body={"at": n}),
            lambda n: call("/saved/search", {"name": "mine"}),
            lambda n: call("/search", {"query": "mutation rates"}),
            lambda n: call("/graphql", {"query": "query Order { order(id: 7) { total } }"}),
            lambda n: n or call("/ticket", {"order": 7}),
        ):
            try:
                work(0)
            except OSError:
                work(1)
    """)
    found = survey(project, "--fault", 500, "--read", "/sea*", status=1)
    assert [finding["outcome"] for finding in found.values()] == [
        *["repeated a write"] * 9, "recovered", "recovered", "gave up",
    ]  # fmt: skip
    advised = [finding["detail"] for finding in found.values() if "--read" in finding["detail"]]
    assert [detail.partition(". ")[2] for detail in advised] == [
        "If that only reads, add --read /saved/search"
    ]
