"""Imports files without the command line, and makes small ones of each format."""

import base64
import json
import re

from replay_runner.base.config import Config, Project
from replay_runner.formats.importing.files import import_file
from replay_runner.trace.store import Store

CHAT = "https://api.openai.com/v1/chat/completions"


def store_in(folder):
    return Store(folder / ".replay")


def imported(folder, content, **options):
    """`content` is a path, bytes, or a document to save as JSON."""
    if not hasattr(content, "read_bytes"):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (content := folder / "file").write_bytes(data)
    return import_file(content, Project(folder, Config()), store_in(folder), **options)


def cassette(answer='{"ok": true}', *, url="https://shop.test/a", sent=None, got=None):
    request = {"method": "POST", "uri": url, "body": '{"n": 1}', "headers": sent or {}}
    response = {"status": {"code": 200, "message": "OK"}, "body": {"string": answer}}
    return {"interactions": [{"request": request, "response": response | {"headers": got or {}}}]}


def har_entry(url="https://shop.test/a", *, second=0, request=None, response=None, **more):
    headers = [{"name": "accept", "value": "*/*"}]
    return {
        "startedDateTime": f"2025-03-01T10:00:{second:02}.000+01:00",
        "time": 500,
        "request": {"method": "GET", "url": url, "headers": headers} | (request or {}),
        "response": {"status": 200, "content": {"text": "fine"}} | (response or {}),
        "timings": {"receive": 100},
        **more,
    }


def har(*entries):
    return {"log": {"version": "1.2", "creator": {"name": "test"}, "entries": list(entries)}}


def any_value(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": key_values(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(any_value, value))}}
    if isinstance(value, int):
        return {"intValue": str(value)}
    return {"doubleValue" if isinstance(value, float) else "stringValue": value}


def key_values(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def span(number, attributes, *, parent=0, trace="ab" * 16, **more):
    return {
        "traceId": trace,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": f"span {number}",
        "startTimeUnixNano": str((1_700_000_000 + number) * 10**9),
        "endTimeUnixNano": str((1_700_000_000 + number) * 10**9 + 10**8),
        "attributes": key_values(attributes),
        **more,
    }


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def chat_attributes(question="Where is 1042?", answer="Shipped."):
    def said(role, text):
        return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])

    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "m",
        "gen_ai.input.messages": said("user", question),
        "gen_ai.output.messages": said("assistant", answer),
    }


def langsmith(**fields):
    return {
        "id": "r1", "trace_id": "t1", "run_type": "llm", "name": "ChatOpenAI",
        "start_time": "2025-03-01 10:00:00.5", "end_time": "2025-03-01 10:00:01",
        "inputs": {"messages": [[{"type": "human", "content": "Where is 1042?"}]]},
        "outputs": {"generations": [[{"message": {"type": "ai", "content": "Shipped."}}]]},
    } | fields  # fmt: skip


def trajectory(*steps, **fields):
    steps = steps or [
        {"source": "user", "message": "Where is 1042?"},
        {"source": "agent", "message": "Shipped."},
    ]
    numbered = [{"step_id": number} | step for number, step in enumerate(steps, 1)]
    agent = {"name": "support", "version": "1", "model_name": "m"}
    return {"schema_version": "ATIF-v1.7", "agent": agent, "steps": numbered} | fields


def in_protobuf(export):
    """Returns OTLP's JSON as protobuf, whose own JSON has ids in base64."""
    from google.protobuf.json_format import Parse
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    def encoded(found):
        return f'Id": "{base64.b64encode(bytes.fromhex(found[1])).decode()}"'

    text = re.sub(r'Id": "([0-9a-f]+)"', encoded, json.dumps(export))
    return Parse(text, LogsData() if "resourceLogs" in export else TracesData()).SerializeToString()


def langfuse(**fields):
    generation = {
        "id": "g1", "traceId": "t1", "type": "GENERATION", "model": "m-2025-01-01",
        "startTime": "2025-03-01T10:00:00Z", "endTime": "2025-03-01T10:00:01Z",
        "input": [{"role": "user", "content": "Where is 1042?"}],
        "output": {"role": "assistant", "content": "Shipped."},
    }  # fmt: skip
    return {"trace": {"id": "t1", "name": "support"}, "observations": [generation | fields]}
