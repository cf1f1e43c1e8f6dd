"""A file that cannot be imported says why, quickly, and leaves nothing in the store."""

import contextlib
import copy
import gzip
import io
import json

import brotli
import pytest
import yaml
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from mitmproxy.io import FlowWriter
from mitmproxy.test import tflow

from replay_runner.base.errors import InputError
from replay_runner.calls.providers.decode import decode
from replay_runner.formats.importing import formats, limits
from tests.support.importing import (
    cassette,
    chat_attributes,
    har,
    har_entry,
    imported,
    in_protobuf,
    langfuse,
    langsmith,
    otlp,
    span,
    store_in,
    trajectory,
)

LAUGHS = "interactions:\n- &a0 [x, x]\n" + "".join(
    f"- &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"just some notes\n", "is in no format that can be imported"),
        ({"name": "package"}, "is in no format that can be imported"),
        ("{}".encode("utf-16"), "is not UTF-8"),
        (b'```json\n{"log": {"entries": []}}\n```', "starts with a Markdown fence"),
        (har(har_entry(request={"method": "GET."})), "'GET.' is not an HTTP method"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'{"log": {"entries": [\n{"time": 1', "not valid JSON at line 2"),
        (b"interactions:\n- request: [\n", "not plain YAML at line 3"),
        (b'{"log": "caf\xe9"}', "is not UTF-8 at line 1"),
        (gzip.compress(b"interactions: []", mtime=0)[:-9], "gzip stream is damaged"),
        (har({"request": {}}), r"log.entries\[0\].startedDateTime is missing"),
        (har(har_entry() | {"startedDateTime": "01/02/2024"}), "should be a date such as"),
        (
            har(har_entry(response={"content": {"text": "%", "encoding": "base64"}})),
            "is not base64",
        ),
        (cassette(url="shop.test/a"), "no http or https host"),
        ({"requests": [{}], "responses": []}, "differ in length"),
        ([har(), har()], "several recordings"),
        ({"data": [{"id": "t", "observations": ["o1"]}]}, "only the ids of their observations"),
        (in_protobuf(otlp(span(1, chat_attributes())))[:-9], "protobuf, and is damaged or cut off"),
        (b"\0\0\0\x09\n\x12", "last message of OTLP is cut off"),
        (trajectory(schema_version="ATIF-v2.0"), "Save it as version 1"),
        (trajectory(*[{"source": "agent", "message": "x" * 1000}] * 2000), "1024 MB of prompts"),
        (langsmith(start_time="noon"), "start_time.* should be a date"),
        (b"[" * 100_000, "more than 200 deep"),
        (b"[" * 300 + b"]" * 300, "more than 200 deep"),
        (b"interactions: " + b"[" * 100_000, "more than 200 deep"),
        (LAUGHS.encode(), "more than 1024 MB once unpacked"),
        (b"interactions: &a [*a]", "more than 1024 MB once unpacked"),
        ({"interactions": [0] * 100_001}, "more than 100,000 steps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        imported(tmp_path, content)
    assert store_in(tmp_path).ids() == []


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [("gzip", gzip.compress), ("br", brotli.compress), ("zstd", zstandard.compress)],
)
def test_bodies_share_one_allowance_for_unpacking(tmp_path, monkeypatch, encoding, pack):
    monkeypatch.setattr(limits, "MOST_BYTES", 3 << 20)
    one = cassette(pack(bytes(2 << 20)), got={"content-encoding": encoding})["interactions"]
    (reading,) = formats.read(yaml.safe_dump({"interactions": one}).encode()).exchanges
    assert reading.response.body.size == 2 << 20
    with pytest.raises(InputError, match="more than 3 MB once unpacked"):
        imported(tmp_path, yaml.safe_dump({"interactions": one * 2}).encode())


@given(st.lists(st.binary(max_size=3000), min_size=1, max_size=4), st.integers(1, 900))
@settings(max_examples=40)
def test_gzip_members_unpack_to_what_was_packed(parts, times):
    packed = b"".join(gzip.compress(part * times, 1) for part in parts)
    assert limits.Unpacker().unpack("gzip", packed) == b"".join(part * times for part in parts)
    assert limits.Unpacker().unpack("gzip", packed[:-1]) is None


def flow_file():
    FlowWriter(file := io.BytesIO()).add(tflow.twebsocketflow())
    return file.getvalue()


MESSAGES = [
    {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
    {
        "role": "assistant",
        "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}],
    },
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": "r"}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "r"}]},
    {"type": "function_call_output", "call_id": "c", "output": "r"},
]
FLAT = {
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.content": "Hi",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "f",
    "llm.tools.0.tool.json_schema": '{"name": "f"}',
    "openinference.span.kind": "LLM",
}
SAMPLES = [
    cassette(got={"date": ["Sat, 01 Mar 2025 09:00:00 GMT"]}),
    {"interactions": [{"direction": "sent", "data": {"type": "hello"}}]},
    har(har_entry(_webSocketMessages=[{"type": "send", "time": 1, "data": "x"}])),
    otlp(span(1, chat_attributes(), events=[{"name": "gen_ai.choice"}]), span(2, FLAT, parent=1)),
    langfuse(input={"messages": MESSAGES, "tools": [{"name": "f"}]}, modelParameters={"seed": 1}),
    langfuse(output=[{"toolCallId": "c", "toolName": "f", "input": "{}"}], input={"args": ["Hi"]}),
    {"runs": [langsmith(child_run_ids=["r2"], extra={"invocation_params": {"tools": [{"name": "f"}]}})]},
    trajectory(
        {"source": "user", "message": [{"type": "image", "source": {"path": "a.png"}}]},
        {"source": "agent", "tool_calls": [{"tool_call_id": "c", "function_name": "f"}],
         "observation": {"results": [{"source_call_id": "c", "content": "r"}]}},
        {"source": "agent", "timestamp": "2025-03-01T10:00:00Z", "metrics": {"prompt_tokens": 3}},
    ),
    langfuse(type="TOOL", metadata={"attributes": FLAT}, level="ERROR"),
]  # fmt: skip
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "role", "content", "values", "0"]), inner, max_size=2
        )
    ),
    max_leaves=4,
)


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def reads_or_refuses(data):
    with contextlib.suppress(limits.Unreadable):
        for exchange in formats.read(data).exchanges:
            assert 0 <= exchange.at <= exchange.ended_at < 1e10
            assert exchange.request.url.startswith(("http://", "https://"))
            assert bool(decode(exchange)) == ("model.replay.invalid" in exchange.request.url)


@given(st.sampled_from(SAMPLES), st.randoms(use_true_random=False), VALUES)
@settings(max_examples=400)
def test_any_value_in_any_place_is_read_or_refused(sample, random, value):
    document = copy.deepcopy(sample)
    node, key = random.choice(list(places(document)))
    node[key] = value
    reads_or_refuses(json.dumps(document).encode())


FILES = [flow_file(), yaml.safe_dump(cassette(b"\xff")).encode(), json.dumps(SAMPLES[2]).encode()]
FILES.append(in_protobuf(SAMPLES[3]))


@given(st.sampled_from(FILES), st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3))
@settings(max_examples=300)
def test_any_damage_to_the_bytes_is_read_or_refused(data, where, dropped, added):
    cut = int(len(data) * where)
    reads_or_refuses(data[:cut] + added + data[cut + dropped :])
