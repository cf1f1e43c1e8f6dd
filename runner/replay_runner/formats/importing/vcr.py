"""VCR cassettes: vcrpy and the serializers built on it, go-vcr, Ruby's VCR and Betamax."""

import base64
import contextlib
import json
import re
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from typing import Any

from pydantic import AliasChoices, Field

from replay_mocks.exchange import Body, Request, Response, SocketMessage, header
from replay_runner.base.loose_json import mapping, string
from replay_runner.formats.importing import limits, normalize
from replay_runner.formats.importing.documents import Shape, from_base64, plausible_time, shaped
from replay_runner.formats.importing.normalize import Reading
from replay_runner.views.text import count

_TICK = 0.001
_LONGEST_GAP = 600
"""Answers that are further apart were recorded in different runs."""
_GO_DURATION = re.compile(r"(\d{1,6}(?:\.\d+)?)(h|ms|m|s)")
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_UNKNOWN_URL = "https://unknown.replay.invalid/"


class _Message(Shape):
    headers: dict[str, Any] = {}
    body: Any = Field(b"", validation_alias=AliasChoices("body", "content"))
    parsed_body: Any = None


class _Request(_Message):
    method: str
    uri: str = Field(validation_alias=AliasChoices("uri", "url"))


class _Response(_Message):
    status: Any = None
    code: int | None = Field(None, validation_alias=AliasChoices("code", "status_code"))
    duration: str = ""


class _Status(Shape):
    code: int
    message: str = ""


class _Interaction(Shape):
    request: _Request
    response: _Response


class _Frame(Shape):
    direction: str
    data: Any = ""


class _Cassette(Shape):
    interactions: list[Any] = Field(
        [], validation_alias=AliasChoices("interactions", "http_interactions")
    )
    requests: list[Any] = []
    responses: list[Any] = []
    grpc_interactions: list[Any] = []
    ws_interactions: list[Any] = []


def recognises(document: Any) -> bool:
    keys = mapping(document).keys()
    return bool(keys & {"interactions", "http_interactions"}) or keys >= {"requests", "responses"}


def _json(value: Any, place: str) -> bytes:
    try:
        return normalize.as_bytes(json.dumps(value, ensure_ascii=False))
    except TypeError:
        raise limits.corrupt(f"{place} holds a value that JSON cannot") from None


def _body(message: _Message, place: str) -> bytes:
    if message.parsed_body is not None:
        return _json(message.parsed_body, place)
    body = message.body
    match body:  # as cassetter writes one
        case {"type": "none"}:
            return b""
        case {"type": "json", "content": value}:
            return _json(value, place)
        case {"type": "text", "content": str(text)}:
            return normalize.as_bytes(text)
        case {"type": "binary", "content": str(digits)}:
            with contextlib.suppress(ValueError):
                return bytes.fromhex(digits)
    if isinstance(body, dict):
        if isinstance(body.get("base64_string"), str):
            return from_base64(body["base64_string"], place)
        body = body.get("string", body or None) or b""
    if isinstance(body, str):
        if body.startswith("LS0"):  # crewAI's uploads are untagged base64, and this is "--"
            with contextlib.suppress(ValueError):
                if b"form-data" in (decoded := base64.b64decode(body, validate=True)):
                    return decoded
        return normalize.as_bytes(body)
    if isinstance(body, bytes):
        return body
    raise limits.corrupt(f"{place} is neither text nor bytes")


def _headers(message: _Message) -> Iterator[tuple[str, str | bytes]]:
    for name, values in message.headers.items():
        for value in values if isinstance(values, list) else [values]:
            if value is not None:
                yield name, value if isinstance(value, bytes) else str(value)


def _status(response: _Response, number: int) -> _Status:
    status = response.status
    if not isinstance(status, dict):
        code, _, message = str(status or "").partition(" ")
        status = {"code": response.code or code or None, "message": message}
    return shaped(_Status, status, "interactions", number, "response", "status")


def _date(response: Response) -> float | None:
    try:
        return plausible_time(parsedate_to_datetime(header(response.headers, "date")).timestamp())
    except (ValueError, OverflowError):
        return None


def _add_socket(reading: Reading, frames: list[_Frame]) -> None:
    messages = [
        SocketMessage(
            sender="agent" if frame.direction == "sent" else "server",
            type="binary" if isinstance(frame.data, bytes) else "text",
            body=Body(
                _body(_Message(body=frame.data), "a message")
                if isinstance(frame.data, str | bytes)
                else _json(frame.data, "a message")
            ),
            at=round(number * _TICK, 6),
        )
        for number, frame in enumerate(frames, 1)
    ]
    request, times = Request(method="GET", url=_UNKNOWN_URL), (0, 0, messages[-1].at)
    reading.exchanges.append(
        normalize.exchange(request, Response(status=101), times, messages=messages)
    )
    reading.lacks_content("it keeps a WebSocket's messages, and not the request that opened it")


def _is_of_another_protocol(entry: Any) -> bool:
    """Some projects keep calls to gRPC or to an SDK in a file that is laid out like a cassette."""
    if not isinstance(entry, dict) or not entry:
        return False
    asked = mapping(entry.get("request"))
    if url := string(asked.get("uri") or asked.get("url")):
        return "://" in url and not normalize.is_http(url)
    answer = mapping(entry.get("response"))
    return not (asked.keys() & {"method", "headers"} or answer.keys() & {"status", "headers"})


def read(document: Any) -> Reading:
    """Reads a cassette. It lists exchanges as they ended, which is an order that the agent can keep."""
    cassette = shaped(_Cassette, document)
    if len(cassette.requests) != len(cassette.responses):
        raise limits.corrupt("its lists of requests and responses differ in length")
    pairs = zip(cassette.requests, cassette.responses, strict=True)
    entries = cassette.interactions or [{"request": q, "response": a} for q, a in pairs]
    limits.check_steps(len(entries))
    reading = Reading("vcr", lacks={"headers", "timing"})
    shaper, frames, now, others = normalize.Normalizer(), [], 0.0, 0
    for number, entry in enumerate(entries):
        if "direction" in mapping(entry):
            frames.append(shaped(_Frame, entry, "interactions", number))
            continue
        if _is_of_another_protocol(entry):
            others += 1
            continue
        interaction = shaped(_Interaction, entry, "interactions", number)
        asked, answer = interaction.request, interaction.response
        status, place = _status(answer, number), f"a body of interactions[{number}]"
        request = shaper.request(asked.method, asked.uri, _headers(asked), _body(asked, place))
        response = shaper.response(
            request, status.code, status.message, _headers(answer), _body(answer, place)
        )
        if (date := _date(response)) is not None:
            reading.started = max(0, date - now) if reading.started is None else reading.started
            if 0 < date - reading.started - now < _LONGEST_GAP:
                now = date - reading.started
        took = sum(float(n) * _SECONDS[unit] for n, unit in _GO_DURATION.findall(answer.duration))
        ended = now + max(took, _TICK)
        reading.exchanges.append(normalize.exchange(request, response, (now, ended, ended)))
        now = ended + _TICK
    if frames:
        _add_socket(reading, frames)
    if others := others + len(cassette.grpc_interactions) + len(cassette.ws_interactions):
        reading.lacks_content(f"left out {count(others, 'interaction')} that carried no plain HTTP")
    return reading
