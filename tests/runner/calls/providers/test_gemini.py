import json

import pytest

from replay_runner.calls.providers.shape import Attachment, Tool, ToolResult
from tests.support.modelcalls import answered, asked, flags, sse


def chunk(*parts, **members):
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **members}]}


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (chunk(finishReason="STOP"), set()),
        (chunk(finishReason="MAX_TOKENS"), {"cut_off"}),
        (chunk(finishReason="SAFETY"), {"filtered"}),
        (chunk(finishReason="IMAGE_PROHIBITED_CONTENT"), {"filtered"}),
        (chunk(finishReason="MALFORMED_FUNCTION_CALL"), {"error"}),
        (chunk(finishReason="CONTINUATION"), {"cut_off"}),
        (chunk(finishReason="LANGUAGE"), {"filtered"}),
        (chunk(finishReason="ESCALATION"), {"filtered"}),
        (chunk(finishReason="PUP_LIMITED_DISABLED"), {"error"}),
        (chunk(finishReason="NO_IMAGE"), {"error"}),
        ({"promptFeedback": {"blockReason": "JAILBREAK"}}, {"filtered"}),
    ],
)
def test_outcomes(answer, expected):
    for framed in (answer, [answer], sse(answer)):
        assert flags(answered("generate_content", framed)) == expected


def test_a_json_array_that_stops_early():
    chunks = [chunk({"text": "Hm", "thought": True}), chunk({"text": "One two"})]
    data = json.dumps(chunks).encode().partition(b" two")[0]
    call = answered("generate_content", data, ending="cancelled")
    assert (call.reasoning, call.text, flags(call)) == ("Hm", "One", {"cut_off"})


def test_an_error_in_a_json_array():
    error = {"code": 503, "status": "UNAVAILABLE", "message": "Busy"}
    call = answered("generate_content", [{"error": error}], 503)
    assert call.error == "HTTP 503: UNAVAILABLE: Busy"


def test_an_error_written_after_the_events_with_no_field_name():
    error = json.dumps({"error": {"status": "UNAVAILABLE", "message": "Busy"}}, indent=2)
    call = answered("generate_content", sse(chunk({"text": "One"})) + error.encode())
    assert (call.text, call.error) == ("One", "UNAVAILABLE: Busy")


def test_snake_case_and_lone_objects_leave_the_users_keys_alone():
    parts = [
        {"file_data": {"mime_type": "application/pdf", "file_uri": "gs://b/a.pdf"}},
        {"function_response": {"name": "f", "response": {"error": {"retry_in": 1}}}},
    ]
    declaration = {"name": "f", "parameters_json_schema": {"my_key": 1}}
    call = asked(
        "generate_content",
        system_instruction={"parts": {"text": "Be brief"}},
        contents={"parts": parts},
        tools=[{"function_declarations": [declaration]}, {"google_search": {}}],
        generation_config={"max_output_tokens": 5},
    )
    system, turn = call.messages
    assert (system.text, system.path, turn.path) == ("Be brief", "system_instruction", "contents")
    assert turn.attachments == (
        Attachment(kind="file", media_type="application/pdf", reference="gs://b/a.pdf"),
    )
    assert turn.tool_results == (
        ToolResult(name="f", content='{"error": {"retry_in": 1}}', is_error=True),
    )
    assert call.tools == (Tool(name="f", parameters={"my_key": 1}), Tool(name="googleSearch"))
    assert call.parameters == {"maxOutputTokens": 5}
