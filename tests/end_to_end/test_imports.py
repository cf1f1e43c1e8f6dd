"""Runs that real recorders saw outside any sandbox, imported and replayed."""

import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest

from replay_runner.trace.store import Store
from tests.support import providers
from tests.support.importing import chat_attributes, otlp, span
from tests.support.project import Project

FIXTURE = Path(__file__).parent.parent / "fixtures" / "format-1.bundle"


def run_unrecorded(project, *arguments, **variables):
    command = [sys.executable, *arguments]
    options = {"cwd": project.root, "env": project.env | variables, "text": True, "timeout": 120}
    return subprocess.check_output(command, **options)


@pytest.mark.quick
def test_a_run_traced_by_opentelemetry_is_replayed_in_the_format_that_the_agent_asks_for(
    project, server
):
    server.routes["/v1/chat/completions"] = providers.openai_chat
    server.routes["/v1/responses"] = providers.openai_responses
    agent, spans = project.add_agent("traced_agent.py").name, project.root.parent / "spans.jsonl"
    printed = run_unrecorded(
        project, agent, "chat", "stream", "responses", SPANS=str(spans), OTEL_SDK_DISABLED="false"
    )
    assert printed == f"{providers.ANSWER}\n" * 3
    server.stop()
    summary = json.loads(project.cli("import", spans, "--id", "run", "--json").stdout)
    assert (summary["format"], summary["model_calls"], summary["replayable"]) == ("otlp", 6, True)

    report = project.replay("--", "python", agent, "responses", "chat", "stream")
    assert (report["verdict"], report["outcome"]) == ("identical", "exit status 0")
    assert project.stdout_of(report["replay_id"]) == printed
    assert "the bytes and addresses of its model calls" in report["not_compared"][0]

    project.edit(agent, "careful", "hasty")
    project.edit(agent, '"1043": "delayed"', '"1043": "lost"')
    report = project.replay("--", "python", agent, "chat", "stream", "responses", status=1)
    assert [(d["cause"], d["path"]) for d in report["divergences"]] == [
        ("system prompt changed", "messages[0].content"),
        ("tool result changed", "messages[4].content"),
    ]


def test_a_recording_goes_out_as_a_trajectory_and_is_replayed_from_it(project, server):
    server.routes["/v1/chat/completions"] = providers.openai_chat
    agent = project.add_agent("traced_agent.py").name
    project.record("python", agent, "chat", id="real")
    server.stop()
    project.cli("export", "real", "--format", "atif", "-o", "../run.json")
    project.cli("import", "../run.json", "--id", "run")
    report = project.replay("--", "python", agent, "chat")
    assert project.stdout_of(report["replay_id"]) == f"{providers.ANSWER}\n"
    project.edit(agent, "careful", "hasty")
    report = project.replay("--", "python", agent, "chat", status=1)
    assert [d["cause"] for d in report["divergences"]] == ["system prompt changed"]


def test_a_hooked_tool_is_answered_from_its_span_and_each_of_its_calls_counts(project):
    def lookup(number, order):
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}
        values = {"arguments": json.dumps({"order": order}), "result": "Where is 1042?"}
        return span(number, attributes | {f"gen_ai.tool.call.{k}": v for k, v in values.items()})

    project.write(
        "spans.json", json.dumps(otlp(lookup(1, 1), lookup(2, 2), span(3, chat_attributes())))
    )
    project.cli("import", "spans.json", "--id", "run")
    project.add_agent("web.py")
    project.write(
        "agent.py",
        """
        import replay_hooks, web
        @replay_hooks.tool
        def lookup(order):
            raise SystemExit("the tool ran")
        messages = [{"role": "user", "content": lookup(1)}]
        print(web.call("/v1/messages", {"model": "m", "messages": messages})["content"][0]["text"])
        """,
    )
    report = project.replay("--", "python", "agent.py", status=1)
    assert [(d["step"], d["kind"]) for d in report["divergences"]] == [(2, "missing")]
    assert project.stdout_of(report["replay_id"]) == "Shipped.\n"


REFUNDING = """
import json, replay_hooks, web
@replay_hooks.tool
def refund(order):
    return {"refunded": order}
messages = [{"role": "user", "content": "Refund order 42."}]
chat = lambda: web.call("/v1/chat/completions", {"model": "m", "messages": messages})["choices"][0]["message"]
messages.append(chat())
result = refund(42)
messages.append({"role": "tool", "tool_call_id": "c1", "content": json.dumps(result)})
print(chat()["content"])
"""


@pytest.fixture
def exported_refund(project, server):
    call = {
        "id": "c1",
        "type": "function",
        "function": {"name": "refund", "arguments": '{"order": 42}'},
    }
    said = [{"content": None, "tool_calls": [call]}, {"content": "Done."}]
    server.routes["/v1/chat/completions"] = lambda _: {
        "model": "m", "choices": [{"index": 0, "message": {"role": "assistant", **said.pop(0)}}],
    }  # fmt: skip
    project.add_agent("web.py")
    project.write("agent.py", REFUNDING)
    project.record("python", "agent.py", id="real")
    project.cli("export", "real", "--format", "otlp", "-o", "../run.json")
    project.cli("import", "../run.json", "--id", "run")


def test_a_tool_call_that_was_exported_from_two_sides_comes_back_once(project, exported_refund):
    assert project.replay("--", "python", "agent.py")["divergences"] == []
    project.edit("agent.py", "result = ", "refund(42)\nresult = ")
    report = project.replay("--", "python", "agent.py", status=1)
    assert report["divergences"][0]["cause"] == "request recorded 1 time, asked 2"


def test_an_approval_that_the_source_lacks_gets_advice_that_works(project, exported_refund):
    project.edit(
        "agent.py", "result = ", "replay_hooks.approval('refund', lambda: True)\nresult = "
    )
    said = json.dumps(project.replay("--", "python", "agent.py", status=1))
    assert "did not see approvals" in said and "match.ignore" not in said
    project.write(
        "replay.toml", "[[match.ignore]]\nhost = 'hooks.replay.invalid'\npath = '/v1/approval'"
    )
    report = project.replay("--", "python", "agent.py", status=1)
    assert "NotRecorded" in report["outcome"]


def test_a_tool_call_that_a_span_and_its_child_report_counts_once(project):
    def lookup(number, order, parent=0):
        attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}
        return span(number, attributes | {"gen_ai.tool.call.arguments": order}, parent=parent)

    spans = lookup(1, "a"), lookup(2, "a", parent=1), lookup(3, "b", parent=2), lookup(4, "a")
    project.write("spans.json", json.dumps(otlp(*spans, span(5, chat_attributes()))))
    project.cli("import", "spans.json", "--id", "run")
    assert re.findall(r"lookup (\w)", project.cli("show", "run").stdout) == ["a", "b", "a"]


def test_a_cassette_from_vcrpy_is_replayed_and_its_order_counts(project, server):
    project.add_agent("web.py")
    project.write(
        "agent.py",
        """
        import replay_hooks, web
        call = replay_hooks.tool(web.call)
        paths = ["/check", "/refund"]
        key = {"Authorization": "Bearer k3y-k3y-k3y", "X-Account": "acme"}
        print([call(path, {"order": 1042}, key) for path in paths])
        """,
    )
    tape = "vcr.use_cassette('../tape.yaml', filter_headers=['authorization'])"
    printed = run_unrecorded(project, "-c", f"import vcr\nwith {tape}: import agent")
    server.stop()
    said = project.cli("import", "../tape.yaml", "--id", "run").stdout
    assert "Imported run (vcr): 2 steps" in said and "replay-run run -- COMMAND" in said

    report = project.replay("--", "python", "agent.py")
    assert (report["verdict"], project.stdout_of(report["replay_id"])) == ("identical", printed)
    assert report["not_compared"][1].endswith("does not hold: authorization")
    assert report["not_compared"][2] == "hook events that the source does not hold: tool"
    project.edit("agent.py", '"/check", "/refund"', '"/refund", "/check"')
    project.edit("agent.py", "acme", "other")
    found = project.replay("--", "python", "agent.py", status=1)["divergences"]
    assert {d["cause"] for d in found} == {"header changed", "order changed"}


def test_a_bundle_is_reproduced_from_an_empty_store_elsewhere_once_it_is_trusted(
    project, backend, server, tmp_path
):
    project.env["SHOP_TOKEN"] = "tok_5e1f00aa93b7c2d4"
    project.record_python("""
        import uuid
        login = {"Authorization": "Bearer " + os.environ["SHOP_TOKEN"]}
        print(call("/orders", {"key": str(uuid.uuid4())}, login))
    """)
    done = project.cli("export", "run", "--format", "bundle", "-o", tmp_path / "run.bundle")
    assert "holds the store's salt" not in done.stderr
    project.root.rename(tmp_path / "gone")
    server.stop()
    other = Project(tmp_path / "other" / "place", backend, {})
    assert "$ python agent.py" in other.cli("import", tmp_path / "run.bundle").stdout

    assert "replay-run run --trust" in other.replay(status=2)["error"]
    swept = other.cli("sweep", "--backend", backend, status=None)
    assert swept.returncode and "replay-run run --trust" in swept.stdout
    assert os.listdir(other.store / "traces") == ["run"]
    report = other.replay("--trust")
    assert [item["reason"] for item in report["tolerated"]] == ["a random uuid"]


def test_the_stored_bundle_is_confirmed_on_a_terminal_and_replays(project):
    project.cli("import", FIXTURE, "--id", "run")

    def answering(answer):
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        with project.start(
            "run", "run", "--backend", "local", stdin=theirs, stderr=theirs
        ) as process:
            verdict = process.communicate(timeout=120)[0]
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal:
            return process.returncode, verdict.partition(" ")[0], b"Run it?" in terminal.read(4096)

    assert answering(b"\n") == (2, "", True)
    assert answering(b"y\n") == (0, "REPRODUCED", True)
    assert answering(b"") == (0, "REPRODUCED", False)


def test_a_bundle_cannot_have_this_machines_secrets_kept(project):
    project.write("replay.toml", '[redact]\nkeep = ["SHOP_TOKEN"]')
    project.record_python("call('/a')", id="theirs")
    project.cli("export", "theirs", "--format", "bundle", "-o", "../theirs.bundle")
    project.cli("import", "../theirs.bundle", "--id", "run", "--trust")
    project.write("replay.toml", "")
    project.write(".env", "SHOP_TOKEN=tok_5e1f00aa93b7c2d4")
    replayed = Store(project.store).open(project.replay("--code", "current")["replay_id"])
    assert {i.path: data for i, data in replayed.files()}[".env"].endswith(b"_SECRET_SHOP_TOKEN")
