"""Gemini's generateContent, on Google's developer API and on Vertex AI."""

import re
from typing import Any

from replay_mocks.exchange import Response
from replay_runner.base.loose_json import (
    Object,
    as_text,
    located,
    mapping,
    objects,
    string,
    without,
)
from replay_runner.calls.providers import parts, writing
from replay_runner.calls.providers.parts import Answer, Api, Content, Prompt
from replay_runner.calls.providers.shape import Message, Tool, Usage
from replay_runner.calls.providers.writing import Reply, RequestedTool

_FILTER_REASONS = (
    "SAFETY",
    "RECITATION",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "MODEL_ARMOR",
    "LANGUAGE",
    "ESCALATION",
)
_ERROR_REASONS = (
    "MALFORMED_FUNCTION_CALL",
    "MALFORMED_RESPONSE",
    "UNEXPECTED_TOOL_CALL",
    "TOO_MANY_TOOL_CALLS",
    "MISSING_THOUGHT_SIGNATURE",
    "PUP_LIMITED_DISABLED",
    "NO_IMAGE",
)
_CODE_TOOL = "codeExecution"


def _camel(value: Any) -> Object:
    """An object with its own keys in camelCase. The API takes either spelling."""
    return {
        re.sub(r"_([a-z])", lambda letter: letter[1].upper(), key): item
        for key, item in mapping(value).items()
    }


def _accepts(body: Object) -> bool:
    return any(objects(turn.get("parts")) for turn in objects(body.get("contents")))


def _read_prompt(body: Object) -> Prompt:
    messages = [
        _message("system", mapping(body[key]), key)
        for key in ("systemInstruction", "system_instruction")
        if body.get(key)
    ]
    for path, turn in located(body["contents"], "contents"):
        messages.append(_message(turn.get("role"), turn, path))
    tools = [tool for group in objects(body.get("tools")) for tool in _tools(_camel(group))]
    parameters = without(_camel(body), "model", "systemInstruction", "contents", "tools")
    settings = _camel(parameters.pop("generationConfig", None))
    return Prompt(messages, tools, settings | parameters)


def _tools(group: Object) -> list[Tool]:
    declared = [
        parts.tool(function, function.get("parameters") or function.get("parametersJsonSchema"))
        for function in map(_camel, objects(group.get("functionDeclarations")))
    ]
    hosted = without(group, "functionDeclarations")
    return declared + [Tool(name=name) for name, settings in hosted.items() if settings is not None]


def _message(role: Any, turn: Object, path: str) -> Message:
    content = Content()
    for part in objects(turn.get("parts")):
        _add_part(content, _camel(part))
    return content.message(role, path)


def _add_part(content: Content, part: Object) -> None:
    (content.reasoning if part.get("thought") else content.texts).append(string(part.get("text")))
    if call := mapping(part.get("functionCall")):
        # Vertex AI can stream arguments in further parts, which have no name.
        if name := string(call.get("name")):
            content.add_call(call.get("id"), name, call.get("args") or {})
    elif result := mapping(part.get("functionResponse")):
        response = result.get("response")
        failed = bool(mapping(response).get("error"))
        content.add_result(result.get("id"), result.get("name"), as_text(response), failed=failed)
    elif code := mapping(part.get("executableCode")):
        content.add_call("", _CODE_TOOL, code, hosted=True)
    elif run := mapping(part.get("codeExecutionResult")):
        failed = run.get("outcome") in ("OUTCOME_FAILED", "OUTCOME_DEADLINE_EXCEEDED")
        content.add_result("", _CODE_TOOL, string(run.get("output")), failed=failed)
    elif media := _camel(part.get("inlineData") or part.get("fileData")):
        media_type = string(media.get("mimeType"))
        family = media_type.partition("/")[0]
        kind = family if family in ("image", "audio", "video") else "file"
        content.attach(kind, media_type, media.get("fileUri"))


def _read_stream(chunks: list[Object]) -> Answer:
    answer = Answer()
    for chunk in chunks:
        answer.model = answer.model or string(chunk.get("modelVersion"))
        answer.usage = _usage(mapping(chunk.get("usageMetadata"))) or answer.usage
        if reason := string(mapping(chunk.get("promptFeedback")).get("blockReason")):
            answer.stop_reason, answer.filtered, answer.closed = reason, True, True
        for candidate in objects(chunk.get("candidates")):
            if not candidate.get("index"):
                _add_candidate(answer, candidate)
    return answer


def _add_candidate(answer: Answer, candidate: Object) -> None:
    for part in objects(mapping(candidate.get("content")).get("parts")):
        _add_part(answer, part)
    if reason := string(candidate.get("finishReason")):
        answer.stop_reason, answer.closed = reason, True
        answer.hit_limit = reason in ("MAX_TOKENS", "CONTINUATION")
        answer.filtered = reason.removeprefix("IMAGE_") in _FILTER_REASONS
        if reason in _ERROR_REASONS:
            details = {"code": reason, "message": candidate.get("finishMessage")}
            answer.error = parts.error_text(details)


def _usage(counts: Object) -> Usage | None:
    thoughts = counts.get("thoughtsTokenCount")
    given = counts.get("promptTokenCount"), counts.get("toolUsePromptTokenCount")
    made = counts.get("candidatesTokenCount"), thoughts
    usage = parts.usage(given, made, counts.get("cachedContentTokenCount"), thoughts)
    return None if usage == Usage() else usage


def _function_call(call: RequestedTool) -> Object:
    named = {"id": call.id} if call.has_own_id else {}
    return {"functionCall": {**named, "name": call.name, "args": call.arguments_object}}


def _write_answer(reply: Reply) -> Object:
    given, made = reply.tokens
    parts: list[Object] = []
    if reply.call.reasoning:
        parts.append({"text": reply.call.reasoning, "thought": True})
    if reply.call.text or not reply.calls:
        parts.append({"text": reply.call.text})
    parts += map(_function_call, reply.calls)
    reason = reply.stop_reason(done="STOP", tools="STOP", limit="MAX_TOKENS", filtered="SAFETY")
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": reason}],
        "usageMetadata": {
            "promptTokenCount": given, "candidatesTokenCount": made, "totalTokenCount": given + made,
        },
        "modelVersion": reply.model,
        "responseId": reply.id,
    }  # fmt: skip


def _write_stream(reply: Reply, url: str) -> Response:
    whole = _write_answer(reply)
    return writing.as_sse([("", whole)]) if "alt=sse" in url else writing.as_json([whole])


def _with_prompt(body: Object, prompt: str) -> Object:
    instruction = {"parts": [{"text": prompt}]}
    return without(body, "system_instruction") | {"systemInstruction": instruction}


API = Api(
    provider="gemini",
    name="generate_content",
    path=re.compile(r"/(?P<model>[^/]+):(?:generateContent|(?P<stream>streamGenerateContent))$"),
    accepts=_accepts,
    read_prompt=_read_prompt,
    read_answer=lambda document: _read_stream([document]),
    read_stream=_read_stream,
    write_answer=_write_answer,
    write_stream=_write_stream,
    with_prompt=_with_prompt,
    history_key="contents",
    streams_unasked=False,
    otel_name="gcp.gemini",
)
