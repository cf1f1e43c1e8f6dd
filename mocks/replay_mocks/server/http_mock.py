"""Answers HTTP requests from a recording of one API."""

import asyncio
import re
from collections.abc import Sequence
from typing import Any

from replay_mocks import answers
from replay_mocks.codecs import compression
from replay_mocks.exchange import (
    Body,
    Exchange,
    Headers,
    Request,
    Response,
    header,
    without_headers,
)
from replay_mocks.matching.fields import by_value, request_fields, split_url
from replay_mocks.server.data import HttpCall, MockData
from replay_mocks.server.lookup import REMEDY, Lookup
from replay_mocks.server.overrides import HttpRule, Rules
from replay_mocks.server.web import Reply

_CALLER_HEADERS = re.compile(
    r"(.*-)?(authorization|auth|cookie|(api|access|subscription)-?key|secret|signature"
    r"|session([-_]?id)?|(auth|api|access|security|session|private|csrf|xsrf)-?token"
    r"|idempotency-key|request-id|correlation-id)"
)
_CREDENTIAL_PARAMETERS = re.compile(
    r"api[-_]?key|access[-_]?token|x-amz-(credential|security-token)", re.IGNORECASE
)
_FRAMING = ("connection", "keep-alive", "transfer-encoding", "trailer", "alt-svc")
_LINKS = ("location", "content-location", "link")


def without_caller(headers: Headers) -> Headers:
    """Drops credentials, session headers, and the ids that a client makes for each call."""
    return tuple(pair for pair in headers if not _CALLER_HEADERS.fullmatch(pair[0].lower()))


def fields_of(request: Request) -> dict[str, Any]:
    fields: dict[str, Any] = by_value(request_fields(Exchange(request=request)))
    query = fields["url"]["query"]
    # The body is compared decoded, and Accept is a choice among answers.
    headers = without_headers(without_caller(fields["headers"].items()), "content-type", "accept")
    return fields | {
        "url": {
            "path": fields["url"]["path"],
            "query": {k: v for k, v in query.items() if not _CREDENTIAL_PARAMETERS.fullmatch(k)},
        },
        "headers": dict(headers),
    }


def _request(call: HttpCall) -> Request:
    body = Body(call.request_body)
    return Request(method=call.method, url=call.url, headers=call.request_headers, body=body)


def _is_acceptable(call: HttpCall, accept: str) -> bool:
    media_type = header(call.headers, "content-type").partition(";")[0].strip().lower()
    ranges = {part.partition(";")[0].strip() for part in accept.lower().split(",")}
    return bool(ranges & {"", "*/*", media_type, media_type.partition("/")[0] + "/*"})


def _decoded(request: Request) -> Request:
    encoding = header(request.headers, "content-encoding")
    chunks = compression.decode(encoding, [request.body.read()]) if encoding else None
    return request.model_copy(update={"body": Body(b"".join(chunks))}) if chunks else request


class HttpMock:
    def __init__(self, data: MockData, rules: Sequence[HttpRule] = ()) -> None:
        self._calls = data.http
        questions = [fields_of(_request(call)) for call in data.http]
        self._lookup = Lookup(questions, data.placeholder_prefix)
        self._rules = Rules(rules)

    async def __call__(self, request: Request, reply: Reply) -> None:
        try:
            request = _decoded(request)
        except compression.TooLarge:
            said = f"The body unpacks to more than {compression.MOST_BYTES >> 20} MB. Send less."
            await reply.whole(413, (("content-type", "text/plain"),), said.encode())
            return
        live = fields_of(request)
        if rule := self._rules.take(lambda rule: rule.fits(live)):
            await asyncio.sleep(rule.delay)
            if rule.has_answer:
                await _send(rule.response(), reply)
                return
        if equal := self._equal(live, header(request.headers, "accept")):
            await _send_recorded(self._calls[self._lookup.take_turn(equal)], request, reply)
            return
        await _send(answers.miss(self._explain_miss(request, live), request.url), reply)

    def _equal(self, live: dict[str, Any], accept: str) -> list[int]:
        equal = self._lookup.equal(live)
        exact = [i for i in equal if header(self._calls[i].request_headers, "accept") == accept]
        return exact or [i for i in equal if _is_acceptable(self._calls[i], accept)]

    def _explain_miss(self, request: Request, live: dict[str, Any]) -> str:
        text = f"No recorded request matches {request.method} {live['url']['path']}."
        if not self._calls:
            return text
        unlike = [
            (known["url"]["path"] != live["url"]["path"], known["method"] != live["method"])
            for known in self._lookup.questions
        ]
        index, why = self._lookup.nearest(live, unlike)
        nearest = self._calls[index]
        media_type = header(nearest.headers, "content-type")
        why = why or f"its answer is {media_type}, which Accept rules out"
        return (
            f"{text} The nearest is {nearest.method} {split_url(nearest.url)[1]} ({why}). {REMEDY}"
        )


async def _send(response: Response, reply: Reply) -> None:
    headers = without_headers(response.headers, "content-length", *_FRAMING)
    await reply.whole(response.status, headers, response.body.read())


async def _send_recorded(call: HttpCall, request: Request, reply: Reply) -> None:
    response = Response(
        status=call.status,
        headers=without_headers(call.headers, *_FRAMING),
        body=Body(b"".join(call.chunks)),
        chunks=tuple((len(chunk), 0) for chunk in call.chunks),
    )
    recorded = Exchange(request=_request(call), ending="dropped" if call.cut_off else "complete")
    answer = answers.prepare(recorded, response, request, {})
    # A client that followed these as recorded would leave the mock for the real service.
    real = re.compile(rf"(https?:)?//{re.escape(call.url.split('/')[2])}(?![\w.:-])")
    here = split_url(request.url)[0]
    headers = tuple(
        (name, real.sub(lambda _: here, value) if name.lower() in _LINKS else value)
        for name, value in answer.headers
    )
    await reply.start(call.status, headers)
    for chunk in answer.wire:
        await reply.write(chunk)
    if not call.cut_off:
        await reply.end()
