"""Answers that a provider keeps, and that the agent fetches later, as with `background=True`."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from replay_mocks.exchange import Exchange
from replay_runner.base.loose_json import Object, mapping, parse
from replay_runner.calls.providers import gemini_interactions, openai_responses
from replay_runner.calls.providers.parts import Answer, Api
from replay_runner.calls.providers.streams import unframe

_UNFINISHED = ("queued", "in_progress")
_ADDRESS = re.compile(r"[^?]*/(responses|interactions)/[^/?]+(?=\?|$)")


class StoringApi(NamedTuple):
    """An API that keeps its answers."""

    api: Api
    from_events: Callable[[list[Object]], Object]
    """Puts together the document that a stream stands for."""
    output_key: str
    type_key: str
    """In an event."""
    resume_parameter: str
    resume_key: str
    """The field of an event that this parameter of a query names."""


STORING = {
    "responses": StoringApi(
        openai_responses.API, openai_responses.from_events, "output", "type",
        "starting_after", "sequence_number",
    ),
    "interactions": StoringApi(
        gemini_interactions.API, gemini_interactions.from_events, "steps", "event_type",
        "last_event_id", "event_id",
    ),
}  # fmt: skip
"""By the API's name, which is also the end of its path."""


def address_of(url: str, answer_id: object) -> str:
    """Returns where the answer to a call to this URL is fetched."""
    return f"{url.partition('?')[0].rstrip('/')}/{answer_id}"


def address_fetched(method: str, url: str) -> str:
    """Returns the address of the answer that a request may be fetching, or ""."""
    found = _ADDRESS.match(url) if method == "GET" else None
    return found[0] if found else ""


def fetched_answer(exchange: Exchange) -> tuple[Api, Answer] | None:
    """Reads the answer to a request for an earlier one."""
    request, response = exchange.request, exchange.response
    if not (response and (address := address_fetched(request.method, request.url))):
        return None
    api, body = STORING[address.split("/")[-2]].api, unframe(response.body.read())
    if body.document is None:
        return (api, api.read_stream(body.events)) if body.events else None
    # A form has responses too, and Google does not say which kind of object it sends.
    is_unfinished = body.document.get("status") in _UNFINISHED
    is_interaction = api.name == "interactions" and (is_unfinished or "steps" in body.document)
    is_answer = is_interaction or body.document.get("object") in ("response", "interaction")
    return (api, api.read_answer(body.document)) if is_answer else None


def if_unfinished(exchange: Exchange) -> Object:
    """Returns the document in an answer, if its model was still at work. Or else it is empty."""
    data = exchange.response.body.read() if exchange.response else b""
    document = mapping(parse(data)) if any(s.encode() in data for s in _UNFINISHED) else {}
    return document if document.get("status") in _UNFINISHED else {}


class Fetches:
    """The requests with which a run fetched answers."""

    def __init__(self, requests: Iterable[tuple[str, str, int]], read: Callable[[int], Exchange]):
        """`requests` are each one's method, URL and the number by which `read` gives it."""
        self._read, self._at = read, dict[str, list[int]]()
        for method, url, number in requests:
            if address := address_fetched(method, url):
                self._at.setdefault(address, []).append(number)

    @classmethod
    def among(cls, exchanges: Sequence[Exchange]) -> "Fetches":
        requests = ((e.request.method, e.request.url, n) for n, e in enumerate(exchanges))
        return cls(requests, exchanges.__getitem__)

    def finished[E: Exchange](self, call: E) -> E:
        """Returns a call with the answer that it came to, where that was fetched later."""
        if not (self._at and call.request.method == "POST" and (begun := if_unfinished(call))):
            return call
        for number in reversed(self._at.get(address_of(call.request.url, begun.get("id")), ())):
            if fetched_answer(last := self._read(number)):
                return call.model_copy(update={"response": last.response})
        return call


def finished[E: Exchange](exchanges: Sequence[E]) -> list[E]:
    """Returns the exchanges, each call in the background with the answer that it came to."""
    return list(map(Fetches.among(exchanges).finished, exchanges))
