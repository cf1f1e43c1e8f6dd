"""Each format is read back by a reader that is not ours."""

import base64
import json
import random
import sqlite3

import pytest
from google.protobuf import json_format
from haralyzer import HarParser
from mitmproxy.io import FlowReader
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from replay_mocks.exchange import Body, Request, SocketMessage
from replay_runner.trace.events import Exit, Http
from replay_runner.trace.store import Store
from tests.support import clients, providers
from tests.support.mocks import recording_project
from tests.support.secrets import seed_and_salt_of
from tests.support.stored import exchange, write_trace

KEY = clients.FAKE_KEYS["ANTHROPIC_API_KEY"]
AGENT = """
import urllib.error
import replay_hooks as hooks

@hooks.tool(guarded=True)
def refund(order):
    return call("/orders/status", {"order_id": order})

def ask(*messages):
    tools = [{"name": "order_status", "input_schema": {"type": "object"}}]
    body = {"model": "claude", "max_tokens": 99, "system": "Be brief.", "tools": tools,
            "stream": True, "messages": [{"role": "user", "content": "Where?\\u2028"}, *messages]}
    request = urllib.request.Request(URL + "/v1/messages", json.dumps(body).encode(),
                                     {"x-api-key": os.environ["ANTHROPIC_API_KEY"]})
    try:
        lines = urllib.request.urlopen(request).readlines()
    except urllib.error.HTTPError:
        return ask(*messages)
    events = [json.loads(line[5:]) for line in lines if line.startswith(b"data:")]
    return [event["content_block"] for event in events if "content_block" in event]

hooks.metadata(session_id="s-81")
use = ask()[0] | {"input": {"order_id": "1042"}}
hooks.approval("refund", lambda: True, arguments={"order": "1042"}, actor="on-call")
result = {"type": "tool_result", "tool_use_id": use["id"], "content": refund("1042")["summary"]}
ask({"role": "assistant", "content": [use]}, {"role": "user", "content": [result]})
hooks.policy_block("no-discounts", {"asked": 50})
print("Shipped.")
"""
# The field table of an audit.
FIELDS = {
    "run": "run_id session_id user_request_id timestamp_utc environment release_version agent_name "
    "command environment_variables stdin git_commit image_digest package_versions workspace_snapshot "
    "retention_policy redaction_policy linked_test_case linked_requirement linked_incident",
    "prompt": "model model_parameters prompt_version system_prompt_hash developer_prompt_hash "
    "user_prompt retrieved_context_ids feature_flags",
    "tool": "tool_manifest_version tool_call_id tool_name tool_input tool_output tool_error order "
    "latency retries timeout status",
    "approval": "approval_required approval_decision approval_actor action_held action_taken",
    "outcome": "final_agent_output user_visible_error security_policy_event",
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with recording_project(tmp_path_factory) as (project, server):
        providers.serve(server)
        project.env["ANTHROPIC_API_KEY"] = KEY
        project.write(
            "replay.toml", '[agent]\nname = "support"\nmeta = { linked_incident = "INC-7" }'
        )
        project.record_python(AGENT)
        return project, server.requests


def export(project, name, id="run"):
    path = project.root / f"{id}.{name}"
    done = project.cli("export", id, "--format", name, "-o", path)
    assert path.stat().st_mode & 0o777 == 0o600
    data = path.read_bytes()
    for hidden in filter(None, (KEY.encode(), *seed_and_salt_of(project, id))):
        assert not [
            s for s in (hidden, hidden.hex().encode(), base64.b64encode(hidden)) if s in data
        ]
    return path, done.stderr


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def flows(path):
    with path.open("rb") as file:
        return list(FlowReader(file).stream())


@pytest.mark.quick
def test_har_gives_mitmproxy_and_haralyzer_what_the_server_saw(recorded):
    project, seen = recorded
    path, said = export(project, "har")
    assert [(f.request.path, f.request.content) for f in flows(path)] == [
        (s.path, s.body) for s in seen
    ]
    [page] = HarParser.from_file(path).pages
    assert [entry.status for entry in page.entries] == [429, 200, 200, 200]
    assert json.loads(page.entries[2].response.text) == {"summary": "1042 is shipped"}
    assert "which are not HTTP" in said


def test_har_keeps_binary_answers_failures_and_socket_messages(project):
    binary = random.Random(0).randbytes(300)
    lost = Http(step=2, request=Request(method="GET", url="http://a.test/"), error="reset")
    said = (SocketMessage(sender="agent", type="text", body=Body(b"hi")),)
    socket = exchange(3).model_copy(update={"messages": said})
    write_trace(Store(project.store), events=[exchange(1, answer=binary), lost, socket])
    path, notes = export(project, "har")
    assert flows(path)[0].response.content == binary
    entries = json.loads(path.read_text())["log"]["entries"]
    assert (entries[1]["_error"], entries[2]["_webSocketMessages"][0]["data"]) == ("reset", "hi")
    assert "incomplete" in notes


def test_otlp_parses_as_the_official_protobuf(recorded):
    def with_binary_ids(fields):  # OTLP/JSON differs from protobuf's JSON only in these
        ids = fields.keys() & {"traceId", "spanId", "parentSpanId"}
        return fields | {key: base64.b64encode(bytes.fromhex(fields[key])).decode() for key in ids}

    document = json.loads(export(recorded[0], "otlp")[0].read_text(), object_hook=with_binary_ids)
    [resource] = json_format.ParseDict(document, ExportTraceServiceRequest()).resource_spans
    *children, root = spans = resource.scope_spans[0].spans
    assert (root.name, root.parent_span_id, len(root.trace_id)) == ("invoke_agent support", b"", 16)
    assert len({span.span_id for span in spans}) == len(spans)
    for span in children:
        assert (span.trace_id, span.parent_span_id) == (root.trace_id, root.span_id)
        assert root.start_time_unix_nano <= span.start_time_unix_nano <= span.end_time_unix_nano
        assert span.end_time_unix_nano <= root.end_time_unix_nano
    chats = [span for span in spans if span.name == "chat claude"]
    assert [span.status.code for span in chats] == [2, 0, 0]
    last = {pair.key: pair.value for pair in chats[-1].attributes}
    assert last["gen_ai.usage.output_tokens"].int_value == providers.OUTPUT_TOKENS
    [answer] = json.loads(last["gen_ai.output.messages"].string_value)
    assert answer["parts"] == [{"type": "text", "content": "Order 1042 is shipped."}]
    sent = json.loads(last["gen_ai.input.messages"].string_value)
    assert [m["parts"][0]["type"] for m in sent] == [
        "text",
        "text",
        "tool_call",
        "tool_call_response",
    ]
    names = {"execute_tool order_status", "execute_tool refund", "approval refund", "POST"}
    assert names <= {span.name for span in spans}


def test_audit_has_every_field(recorded):
    found = rows(export(recorded[0], "audit")[0])
    of = {kind: [row for row in found if row["record"] == kind] for kind in FIELDS}
    for kind, names in FIELDS.items():
        assert of[kind] and all(set(names.split()) <= row.keys() for row in of[kind])
    [run], [approval], [outcome] = of["run"], of["approval"], of["outcome"]
    assert (run["session_id"], run["linked_incident"], run["agent_name"]) == (
        "s-81",
        "INC-7",
        "support",
    )
    assert [(p["status"], p["retries"]) for p in of["prompt"]] == [(429, 0), (200, 1), (200, 0)]
    assert of["prompt"][0]["user_prompt"] == "Where?\u2028"
    assert [(t["source"], t["status"], t["tool_output"]) for t in of["tool"]] == [
        ("model", "ok", "1042 is shipped"),
        ("model", "no_result", None),
        ("hook", "ok", {"summary": "1042 is shipped"}),
    ]
    assert (approval["approval_decision"], approval["approval_actor"]) == ("approved", "on-call")
    assert approval["action_taken"]["step"] == of["tool"][-1]["step"]
    assert outcome["final_agent_output"] == "Shipped.\n"
    assert outcome["security_policy_event"][0]["name"] == "no-discounts"


def test_audit_rows_stay_one_to_a_line_for_sqlite(project):
    sent = b'{"name": "odd\\ud800\\n", "arguments": {"n": NaN}, "guarded": true}'
    hooked = exchange(1, sent, url="http://hooks.replay.invalid/v1/tool")
    write_trace(Store(project.store), events=[hooked, Exit(step=2, status=0)])
    query = "SELECT json_extract(?1, '$.record'), json_extract(?1, '$.action_taken.name'), json_valid(?1)"
    database = sqlite3.connect(":memory:")
    lines = export(project, "audit")[0].read_text().splitlines()
    assert [database.execute(query, [line]).fetchone() for line in lines] == [
        ("run", None, 1), ("tool", None, 1), ("approval", "odd\ufffd\n", 1), ("outcome", None, 1),
    ]  # fmt: skip
    database.close()


def test_mooncake_turns_another_api_into_chat_messages(recorded):
    """compat/serving_load.py gives such files to AIPerf itself."""
    path, said = export(recorded[0], "mooncake")
    first, second = rows(path)
    assert first.keys() == {"session_id", "timestamp", "output_length", "messages", "tools"}
    assert second.keys() == first.keys() - {"timestamp"} | {"delay"}
    assert (second["session_id"], second["output_length"]) == ("run-1", providers.OUTPUT_TOKENS)
    _, _, asked, result = second["messages"]
    assert result == {
        "role": "tool", "tool_call_id": asked["tool_calls"][0]["id"], "content": "1042 is shipped",
    }  # fmt: skip
    assert "left out 1 model call" in said
    flags = "export", "run", "-o", "../forced.jsonl", "--force-answers", "vllm", "--format"
    assert "forced 2 answers by text" in recorded[0].cli(*flags, "mooncake").stderr
    assert "Leave out --force-answers" in recorded[0].cli(*flags, "har", status=2).stderr


def test_mooncake_keeps_overlapping_conversations_apart(project):
    def chat(step, at, *texts):
        sent = {"model": "m", "messages": [{"role": "user", "content": text} for text in texts]}
        answer = {"choices": [{"message": {"content": "x" * 40}, "finish_reason": "stop"}]}
        made = exchange(
            step, *(json.dumps(d).encode() for d in (sent, answer)), "http://m/v1/chat/completions"
        )
        response = made.response.model_copy(update={"at": at + 1})
        return made.model_copy(update={"at": at, "ended_at": at + 1, "response": response})

    events = [chat(1, 0, "a"), chat(2, 0.5, "b"), chat(3, 2, "b", "more"), chat(4, 4, "a", "more")]
    write_trace(Store(project.store), events=events)
    path, said = export(project, "mooncake")
    assert [(r["session_id"], r.get("timestamp"), r.get("delay")) for r in rows(path)] == [
        ("run-1", 0, None), ("run-2", 500, None), ("run-2", None, 500), ("run-1", None, 3000),
    ]  # fmt: skip
    assert {row["output_length"] for row in rows(path)} == {10}
    assert "estimated output_length for 4 calls" in said


def test_a_request_to_the_agent_is_no_model_call(project):
    sent = b'{"model": "our-agent", "messages": [{"role": "user", "content": "Hi"}]}'
    served = exchange(1, sent, b"Hello", "http://agent.test/v1/chat/completions")
    write_trace(Store(project.store), events=[served.model_copy(update={"inbound": True})])
    found = rows(export(project, "audit")[0])
    assert [row["record"] for row in found] == ["run", "inbound", "outcome"]
    assert found[-1]["final_agent_output"] == "Hello"
    project.cli("export", "run", "--format", "mooncake", "-o", "out", status=2)


def test_nothing_is_written_for_a_damaged_trace_or_one_with_no_load(project):
    folder = write_trace(Store(project.store)).folder
    flags = "export", "run", "-o", "out", "--format"
    assert "no answered model call" in project.cli(*flags, "mooncake", status=2).stderr
    (folder / "blobs.pack").write_bytes((folder / "blobs.pack").read_bytes() + b"x")
    assert "damaged" in project.cli(*flags, "har", status=2).stderr
    assert {path.name for path in project.root.iterdir()} == {".replay", "replay.toml"}
