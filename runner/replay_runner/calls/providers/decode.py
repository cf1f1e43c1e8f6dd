"""Recognises model calls by path and shape, and decodes them.

The request alone decides whether an exchange is a model call. Whatever came back, or did not,
is then read as far as it goes.
"""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from replay_mocks.exchange import Exchange, Request, Response, header
from replay_runner.base.loose_json import Object, mapping, parse, string
from replay_runner.calls.providers import (
    anthropic_messages,
    bedrock_converse,
    cohere,
    cohere_v1,
    gemini,
    gemini_interactions,
    ollama,
    openai_chat,
    openai_responses,
    parts,
    stored,
)
from replay_runner.calls.providers.memory import Memory
from replay_runner.calls.providers.parts import Answer, Api
from replay_runner.calls.providers.shape import ModelCall
from replay_runner.calls.providers.streams import Unframed, unframe

APIS = (
    openai_chat.API,
    openai_responses.API,
    anthropic_messages.API,
    anthropic_messages.ON_VERTEX,
    anthropic_messages.ON_BEDROCK,
    gemini.API,
    gemini_interactions.API,
    bedrock_converse.API,
    cohere.API,
    cohere_v1.API,
    ollama.CHAT,
    ollama.GENERATE,
)
HISTORY_KEYS = {api.history_key for api in APIS}
MODEL_IN_PATH = re.compile(r"(?<=/models/)[^/:?]+(?=:)|(?<=/model/)[^?]+(?=/(?:converse|invoke))")
_EXCERPT_SIZE = 200


class Recognised(NamedTuple):
    api: Api
    body: Object
    model: str
    streamed: bool


def is_model_call(request: Request) -> bool:
    return recognise(request) is not None


def has_model_path(request: Request) -> bool:
    """Whether it may be a model call, without reading its body."""
    return is_model_route(request.method, request.url)


def is_model_route(method: str, url: str) -> bool:
    return method == "POST" and _route(url) is not None


def model_named(request: Request) -> str:
    """The model that a model call asks for, or ""."""
    found = recognise(request)
    return found.model if found else ""


def decode(exchange: Exchange, memory: Memory | None = None) -> ModelCall | None:
    """The model call that an exchange holds, or None for any other traffic."""
    request = recognise(exchange.request, memory)
    if request is None:
        return None
    api, body = request.api, request.body
    prompt = memory.read_prompt(api, body) if memory else api.read_prompt(body)
    answer = _read_response(request.api, exchange)
    return ModelCall(
        provider=request.api.provider,
        api=request.api.name,
        model=request.model or answer.model,
        streamed=request.streamed,
        parameters=prompt.parameters,
        messages=tuple(prompt.messages),
        tools=tuple(prompt.tools),
        text="".join(answer.texts),
        reasoning="".join(answer.reasoning),
        tool_calls=tuple(answer.tool_calls),
        hosted_results=tuple(answer.tool_results),
        usage=answer.usage,
        stop_reason=answer.stop_reason,
        refused=answer.refused,
        filtered=answer.filtered,
        cut_off=answer.hit_limit or not answer.closed,
        error=answer.error,
    )


def decode_answer(exchange: Exchange) -> ModelCall | None:
    """Like `decode`, but also reads an answer that is fetched later. That has only what was said."""
    if (fetched := stored.fetched_answer(exchange)) is None:
        return decode(exchange)
    api, answer = fetched
    said, calls = "".join(answer.texts), tuple(answer.tool_calls)
    return ModelCall(provider=api.provider, api=api.name, text=said, tool_calls=calls)


def answer_id(exchange: Exchange) -> str:
    """The id that the provider gave its answer, or ""."""
    body = unframe(exchange.response.body.read() if exchange.response else b"")
    holders = (
        mapping(payload.get("response") or payload.get("interaction")) or payload
        for payload in (body.document or {}, *body.events[:1], *body.events[-1:])
    )
    return next(filter(None, (string(holder.get("id")) for holder in holders)), "")


@lru_cache(256)
def _route(url: str) -> tuple[Api, re.Match[str]] | None:
    try:
        path = unquote(urlsplit(url).path).rstrip("/")
    except ValueError:
        return None
    return next(((api, found) for api in APIS if (found := api.path.search(path))), None)


def recognise(request: Request, memory: Memory | None = None) -> Recognised | None:
    route = _route(request.url) if request.method == "POST" else None
    if route is None:
        return None
    api, captured = route[0], route[1].groupdict()
    data = request.body.read()
    body = memory.parse(api, data) if memory else mapping(parse(data))
    if not api.accepts(body):
        return None
    model = captured.get("model") or string(body.get("model"))
    wish = api.streams_unasked if body.get("stream") is None else body["stream"]
    streamed = bool(captured.get("stream")) or wish is True
    return Recognised(api, body, model, streamed)


def _read_response(api: Api, exchange: Exchange) -> Answer:
    response = exchange.response
    if response is None:
        return Answer(closed=True, error=exchange.error or "no answer came")
    data = response.body.read()
    body = unframe(data)
    if not 200 <= response.status < 300:
        return _http_failure(response, body, data)

    answer = (
        api.read_stream(body.events) if body.document is None else api.read_answer(body.document)
    )
    is_unreadable = answer.is_blank() and exchange.ending == "complete"
    answer.closed |= body.done
    if error := _reported_error(body):
        answer.error = parts.error_text(error)
        answer.filtered |= parts.is_filter_error(error)
    elif is_unreadable:
        answer.error = f"the answer is not in this API's format: {_excerpt(data) or 'it is empty'}"
    elif not answer.closed:
        answer.error = answer.error or exchange.error
    return answer


def _http_failure(response: Response, body: Unframed, data: bytes) -> Answer:
    error = _reported_error(body) or body.document
    cause = parts.error_text(error) if error else _excerpt(data) or response.reason
    # Bedrock names the kind of error only in a header.
    kind = header(response.headers, "x-amzn-errortype").partition(":")[0]
    names_its_kind = bool(_reported_error(body))
    said = (f"HTTP {response.status}", "" if names_its_kind else kind, cause)
    return Answer(
        closed=True, filtered=parts.is_filter_error(error), error=": ".join(filter(None, said))
    )


def _reported_error(body: Unframed) -> object:
    for payload in (body.document or {}, *body.events):
        if error := payload.get("error"):
            return error
    return None


def _excerpt(data: bytes) -> str:
    return " ".join(data[:_EXCERPT_SIZE].decode(errors="replace").split())
