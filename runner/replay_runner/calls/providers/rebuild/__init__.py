"""Writes a decoded answer in the wire format that a request asks for."""

import base64
import json
from collections.abc import Iterable

from replay_mocks.codecs import eventstream
from replay_mocks.exchange import Body, Exchange, Request, Response
from replay_runner.base.loose_json import Object, mapping, parse
from replay_runner.calls.providers.decode import decode
from replay_runner.calls.providers.rebuild import anthropic, bedrock, chat, gemini, responses
from replay_runner.calls.providers.rebuild.said import Said
from replay_runner.calls.providers.shape import ModelCall

_FORMATS = {
    "chat": (chat.document, chat.events),
    "responses": (responses.document, responses.events),
    "messages": (anthropic.document, anthropic.events),
    "generate_content": (gemini.document, gemini.events),
    "converse": (bedrock.document, bedrock.events),
}


def response(call: ModelCall, request: Request, answer_id: str = "replay") -> Response:
    """`call`'s answer, as the API that `request` is for would have sent it."""
    asked = decode(Exchange(request=request))
    assert asked, "the request is not a model call"
    options = mapping(mapping(parse(request.body.read())).get("stream_options"))
    said = Said(call, answer_id, call.model or asked.model, options.get("include_usage") is True)
    as_document, as_events = _FORMATS[asked.api]
    if not asked.streamed:
        return _answer("application/json", [_json(as_document(said))])
    events = list(as_events(said))
    if asked.api == "generate_content" and "alt=sse" not in request.url:
        return _answer("application/json", [_json([event for _, event in events])])
    if "/invoke-with-response-stream" in request.url:
        events = [("chunk", {"bytes": base64.b64encode(_json(e)).decode()}) for _, e in events]
    elif asked.api != "converse":
        return _answer("text/event-stream", _as_sse(events, says_done=asked.api == "chat"))
    return _answer("application/vnd.amazon.eventstream", [_frame(*event) for event in events])


def _json(document: object) -> bytes:
    # A lone surrogate becomes its JSON escape.
    return json.dumps(document, ensure_ascii=False).encode(errors="backslashreplace")


def _as_sse(events: Iterable[tuple[str, Object]], *, says_done: bool) -> list[bytes]:
    # In ASCII, because some clients also end a line at U+2028.
    lines = [
        (f"event: {name}\n" if name else "") + f"data: {json.dumps(event)}\n\n"
        for name, event in events
    ]
    if says_done:
        lines.append("data: [DONE]\n\n")
    return [line.encode() for line in lines]


def _frame(name: str, event: Object) -> bytes:
    headers = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    return eventstream.encode(eventstream.frame(headers, _json(event)))


def _answer(content_type: str, pieces: list[bytes]) -> Response:
    data = b"".join(pieces)
    return Response(
        status=200,
        headers=(("content-type", content_type), ("content-length", str(len(data)))),
        body=Body(data),
        chunks=tuple((len(piece), 0) for piece in pieces),
    )
