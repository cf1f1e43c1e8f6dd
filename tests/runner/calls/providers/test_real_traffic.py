import json
from collections import Counter

import pytest
from botocore.eventstream import EventStreamBuffer

from replay_mocks.codecs import eventstream, sse
from replay_runner.calls.providers.decode import decode, is_model_call
from replay_runner.calls.providers.shape import Attachment
from tests.support import corpus
from tests.support.modelcalls import flags, with_answer

pytestmark = corpus.required

OTHER_TRAFFIC = ("/files", "/embeddings", "/mcp", "/realtime")


def everything():
    return [exchange for name in corpus.CASSETTES for exchange in corpus.exchanges(name)]


def good_streams():
    decoded = ((exchange, decode(exchange)) for exchange in everything())
    return [(e, call) for e, call in decoded if call and call.streamed and not call.error]


def call_in(name, index=0):
    return decode(corpus.exchanges(name)[index])


def test_model_calls_decode_and_nothing_else_does():
    apis = Counter()
    for exchange in everything():
        url, call = exchange.request.url, decode(exchange)
        expected = not any(part in url for part in OTHER_TRAFFIC)
        assert (call is not None, is_model_call(exchange.request)) == (expected, expected), url
        apis[call and call.api] += 1
        if call and exchange.response.status == 200:
            assert flags(call) == set(), url
            assert call.text or call.tool_calls, url
            assert call.model and call.stop_reason and call.messages, url
            assert call.usage.input_tokens > 0 and call.usage.output_tokens > 0, url
    assert apis == {
        "chat": 24,
        "responses": 7,
        "messages": 9,
        "generate_content": 8,
        "converse": 8,
        None: 15,
    }


@pytest.mark.parametrize(
    ("name", "index", "model", "text", "usage"),
    [
        ("pydantic-ai__test_openai_instructions", 0, "gpt-4o",
         "The capital of France is Paris.", (24, 8, 0, 0)),
        ("otel-contrib__test_chat_completion_streaming", 0, "gpt-4",
         '"This is a test."', (12, 5, 0, 0)),
        ("pydantic-ai__test_compatible_api_with_tool_calls_without_id", 1,
         "gemini-2.5-pro-preview-05-06", "The current time is Noon.", (66, 34, None, None)),
        ("pydantic-ai__test_openai_code_execution_files", 1, "gpt-5",
         "The sum of the value column is 100.", (1348, 624, 0, 384)),
        ("pydantic-ai__test_openai_responses_stream", 1, "gpt-4o",
         "The capital of France is Paris.", (278, 9, 0, 0)),
        ("openllmetry__test_anthropic_thinking_legacy", 0, "claude-3-7-sonnet-20250219",
         "The letter 'r' appears 3 times in the word \"strawberry\".", (52, 215, 0, None)),
        ("cagent__TestExec_Anthropic_ToolCall", 1, "claude-sonnet-4-0", "1", (1354, 4, 1276, None)),
        ("pydantic-ai__test_google_model", 0, "gemini-2.5-flash",
         "Hello! How can I help you today?", (9, 43, None, 34)),
        ("pydantic-ai__test_google_model_iter_stream", 2, "gemini-2.0-flash",
         "The temperature in Paris is 30°C.\n", (79, 12, None, None)),
        ("langchain-aws__test_agent_loop_v1", 1, "us.anthropic.claude-sonnet-5",
         "The weather in San Francisco, CA is currently sunny! ☀️", (512, 25, 0, None)),
    ],
)  # fmt: skip
def test_text_and_usage(name, index, model, text, usage):
    call = call_in(name, index)
    assert (call.model, call.text, tuple(call.usage.model_dump().values())) == (model, text, usage)


@pytest.mark.parametrize(
    ("name", "calls"),
    [
        ("otel-contrib__test_chat_completion_multiple_tools_streaming_with_content",
         [("get_current_weather", {"location": "Seattle, WA"}),
          ("get_current_weather", {"location": "San Francisco, CA"})]),
        ("pydantic-ai__test_compatible_api_with_tool_calls_without_id", [("get_current_time", {})]),
        ("pydantic-ai__test_openai_responses_stream", [("get_capital", {"country": "France"})]),
        ("openllmetry__test_anthropic_tools_streaming_legacy",
         [("get_weather", {"location": "San Francisco, CA", "unit": "celsius"}),
          ("get_time", {"timezone": "America/Los_Angeles"})]),
        ("pydantic-ai__test_google_model_iter_stream", [("get_capital", {"country": "France"})]),
        ("otel-contrib__test_converse_stream_with_content_tool_call",
         [("get_current_weather", {"location": "Seattle"}),
          ("get_current_weather", {"location": "San Francisco"})]),
    ],
)  # fmt: skip
def test_tool_calls(name, calls):
    call = call_in(name)
    assert [(made.name, made.arguments) for made in call.tool_calls] == calls
    assert not any(made.hosted for made in call.tool_calls)
    schemas = {tool.name: tool.parameters for tool in call.tools}
    for tool_name, arguments in calls:
        assert arguments.keys() <= schemas[tool_name]["properties"].keys()


@pytest.mark.parametrize(
    ("name", "tool"),
    [
        ("pydantic-ai__test_anthropic_code_execution_files", "bash_code_execution"),
        ("pydantic-ai__test_openai_code_execution_files", "code_interpreter"),
    ],
)
def test_hosted_tools(name, tool):
    call = call_in(name, 1)
    assert [(made.name, made.hosted) for made in call.tool_calls] == [(tool, True)]
    assert [result.call_id for result in call.hosted_results] == [call.tool_calls[0].id]


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("openllmetry__test_anthropic_thinking_legacy", "Let me count the number"),
        ("pydantic-ai__test_anthropic_model_thinking_part_stream", "This is a straightforward"),
        ("pydantic-ai__test_openai_responses_thinking_with_tool_calls", "**Creating a structured"),
    ],
)
def test_reasoning_is_apart_from_text(name, start):
    call = call_in(name)
    assert call.reasoning.startswith(start)
    assert start not in call.text


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("otel-contrib__test_chat_completion_404", "HTTP 404: model_not_found: The model"),
        ("pydantic-ai__test_openai_responses_model_http_error", "HTTP 400: decimal_below_min"),
        (
            "crewai__TestAgentMultimodalGemini.test_video_file_gemini-2.0-flash",
            "HTTP 429: RESOURCE_EXHAUSTED: Resource exhausted.",
        ),
    ],
)
def test_http_errors(name, start):
    call = call_in(name)
    assert call.error.startswith(start)
    assert flags(call) == {"error"}


def test_a_conversation():
    call = call_in("pydantic-ai__test_bedrock_model_retry", 1)
    assert call.model == "us.amazon.nova-micro-v1:0"
    assert [(message.role, message.path) for message in call.messages] == [
        ("system", "system"),
        ("user", "messages[0]"),
        ("assistant", "messages[1]"),
        ("tool", "messages[2]"),
    ]


def test_attachments():
    video = call_in("crewai__TestAgentMultimodalGemini.test_video_file_gemini-2.0-flash")
    assert video.messages[1].attachments == (Attachment(kind="video", media_type="video/mp4"),)
    image = call_in("crewai__TestCrewMultimodalFileUpload.test_image_upload_openai_responses", 1)
    assert image.messages[1].attachments == (
        Attachment(kind="image", reference="file-QX5LFLLtXActF4s7S62qPm"),
    )


def test_a_stream_that_stops_early_gives_the_start_of_its_answer():
    with_partial_text = set()
    for exchange, whole in good_streams():
        data = exchange.response.body.read()
        for size in range(0, len(data), len(data) // 23):
            part = decode(with_answer(exchange, data[:size], ending="cancelled"))
            assert whole.text.startswith(part.text) and whole.reasoning.startswith(part.reasoning)
            assert not part.error
            if (part.text, part.tool_calls) != (whole.text, whole.tool_calls):
                assert part.cut_off
            if "" != part.text != whole.text:
                with_partial_text.add(part.api)
    assert len(with_partial_text) == 5


def test_gemini_reads_the_same_as_a_json_array():
    streams = [pair for pair in good_streams() if pair[1].provider == "gemini"]
    assert len(streams) == 4
    for exchange, whole in streams:
        chunks = [json.loads(event.data) for event in sse.parse(exchange.response.body.read())]
        assert decode(with_answer(exchange, chunks)) == whole


def test_closing_events_are_found():
    streams = [e for e, call in good_streams() if call.provider in ("openai", "anthropic")]
    assert len(streams) == 16
    for exchange in streams:
        data = exchange.response.body.read()
        assert sse.is_finished(data)
        assert not sse.is_finished(data.rstrip()[:-1])


def test_bedrock_frames_read_as_in_botocore_and_encode_to_the_same_bytes():
    streams = [e for e, call in good_streams() if call.provider == "bedrock"]
    assert len(streams) == 2
    for exchange in streams:
        data = exchange.response.body.read()
        frames, _ = eventstream.split(data)
        reference = EventStreamBuffer()
        reference.add_data(data)
        assert [(f.headers, f.payload) for f in frames] == [
            (message.headers, message.payload) for message in reference
        ]
        assert b"".join(map(eventstream.encode, frames)) == data
