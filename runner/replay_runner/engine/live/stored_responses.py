"""Gives the live answer to an agent that fetches a response later, as with `background=True`.

The provider is asked in the foreground, so only the model call leaves and its tokens are known at
once. The agent then sees the response stay unfinished for as many polls as were recorded.
"""

import json
from collections.abc import Iterable
from urllib.parse import parse_qs

from replay_mocks.codecs import sse
from replay_mocks.exchange import Body, Exchange, Request, Response
from replay_runner.base.loose_json import Object, integer, mapping, parse
from replay_runner.calls.providers.decode import recognise

_UNFINISHED = ("queued", "in_progress")
_JSON = (("content-type", "application/json"),)


def _body_of(request: Request) -> Object:
    """Returns the body of a call to the Responses API. It is empty for any other request."""
    found = recognise(request)
    return found.body if found and found.api.name == "responses" else {}


def _document(response: Response) -> Object:
    return mapping(parse(response.body.read()))


def _if_unfinished(recorded: Exchange | None) -> Object:
    """Returns the response in a recorded answer, if it was unfinished then. Or else it is empty."""
    document = _document(recorded.response) if recorded and recorded.response else {}
    return document if document.get("status") in _UNFINISHED else {}


def _events(response: Response) -> list[Object]:
    return [mapping(parse(event.data.encode())) for event in sse.parse(response.body.read())]


def _address(request: Request, response_id: object) -> str:
    return f"{request.url.partition('?')[0].rstrip('/')}/{response_id}"


def _holding(head: Response, data: bytes) -> Response:
    return head.model_copy(update={"body": Body(data), "chunks": ((len(data), 0),)})


def _as_far_as(recorded: Exchange | None, finished: Object) -> Response:
    """Returns the response, or its unfinished form where the recorded one was unfinished."""
    if begun := _if_unfinished(recorded):
        finished = finished | {"status": begun["status"], "output": [], "usage": None}
    return _holding(Response(status=200, headers=_JSON), json.dumps(finished).encode())


def in_foreground(request: Request) -> Request:
    if not (body := _body_of(request)).get("background"):
        return request
    kept = {key: body[key] for key in body if key not in ("background", "background_options")}
    return request.model_copy(update={"body": Body(json.dumps(kept).encode())})


class StoredResponses:
    """For one run."""

    def __init__(self, recording: Iterable[Exchange]) -> None:
        self._fetched = {
            exchange.request.url.partition("?")[0]: exchange.response
            for exchange in recording
            if exchange.request.method == "GET" and "/responses/" in exchange.request.url
        }
        """The last that the recording got from each address."""
        self._live: dict[str, tuple[Object, Response]] = {}

    def finished(self, recorded: Exchange | None) -> Exchange | None:
        """Returns a recorded call with the answer that it came to, which has its items' ids."""
        if not (recorded and (begun := _if_unfinished(recorded))):
            return recorded
        last = self._fetched.get(_address(recorded.request, begun.get("id")))
        return recorded.model_copy(update={"response": last or recorded.response})

    def keep(self, asked: Request, recorded: Exchange | None, live: Response) -> Response:
        """Keeps a live answer, as the agent is to see it. Returns what the call itself gets."""
        if not (body := _body_of(asked)) or live.status != 200:
            return live
        states = [mapping(event.get("response")) for event in _events(live)]
        document = next(filter(None, reversed(states)), None) or _document(live)
        if "id" not in document:
            return live
        if is_background := bool(body.get("background")):
            document = document | {"background": True}
        self._live[_address(asked, document["id"])] = document, live
        return _as_far_as(recorded, document) if is_background and not states else live

    def fetch(self, asked: Request, recorded: Exchange | None) -> Response | None:
        """Answers a request for a response that was made live. Returns None for any other."""
        address, _, query = asked.url.partition("?")
        if asked.method != "GET" or address not in self._live:
            return None
        (document, live), options = self._live[address], parse_qs(query)
        if options.get("stream") != ["true"]:
            return _as_far_as(recorded, document)
        after = integer(parse(options.get("starting_after", [""])[0].encode()))
        rest = (e for e in _events(live) if after is None or e.get("sequence_number", 0) > after)
        text = "".join(
            f"event: {event.get('type')}\ndata: {json.dumps(event)}\n\n" for event in rest
        )
        return _holding(live, text.encode())
