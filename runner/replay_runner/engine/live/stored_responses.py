"""Gives the live answer to an agent that fetches it later, as with `background=True`.

The provider is asked in the foreground, so only the model call leaves and its tokens are known at
once. The agent then sees the answer stay unfinished for as many polls as were recorded.
"""

import json
from typing import NamedTuple
from urllib.parse import parse_qs

from replay_mocks.exchange import Body, Exchange, Request, Response
from replay_runner.base.loose_json import Object, without
from replay_runner.calls.providers import stored, writing
from replay_runner.calls.providers.decode import decode, recognise
from replay_runner.calls.providers.stored import STORING, StoringApi
from replay_runner.calls.providers.streams import unframe


class _Kept(NamedTuple):
    storing: StoringApi
    call: Exchange
    document: Object
    events: list[Object]
    """Empty unless it was streamed."""

    def as_far_as(self, recorded: Exchange | None) -> Response:
        """Returns the answer, or its unfinished form where the recorded one was unfinished."""
        document = self.document
        if recorded and (begun := stored.if_unfinished(recorded)):
            empty: Object = {"status": begun["status"], self.storing.output_key: [], "usage": None}
            document = without(document, "outputs") | empty
        return writing.as_json(document)

    def streamed(self, after: str) -> Response:
        """Returns the events after the one with this mark, or all."""
        events = self.events
        if not events and (said := decode(self.call)):
            reply = writing.Reply(said, str(self.document["id"]), said.model)
            events = unframe(self.storing.api.write_stream(reply, "").body.read()).events
        marks = [str(event.get(self.storing.resume_key)) for event in events]
        rest = events[marks.index(after) + 1 :] if after in marks else events
        return writing.as_sse((str(event.get(self.storing.type_key)), event) for event in rest)


def in_foreground(request: Request) -> Request:
    found = recognise(request)
    if not (found and found.api.name in STORING and found.body.get("background")):
        return request
    kept = without(found.body, "background", "background_options")
    return request.model_copy(update={"body": Body(json.dumps(kept).encode())})


class StoredResponses:
    """For one run."""

    def __init__(self) -> None:
        self._live: dict[str, _Kept] = {}

    def keep(self, asked: Request, recorded: Exchange | None, live: Response) -> Response:
        """Keeps a live answer, as the agent is to see it. Returns what the call itself gets."""
        found = recognise(asked)
        if not (found and (storing := STORING.get(found.api.name))) or live.status != 200:
            return live
        body = unframe(live.body.read())
        document = body.document or storing.from_events(body.events)
        if "id" not in document:
            return live
        if is_background := bool(found.body.get("background")):
            document = document | {"background": True}
        kept = _Kept(storing, Exchange(request=asked, response=live), document, body.events)
        self._live[stored.address_of(asked.url, document["id"])] = kept
        return kept.as_far_as(recorded) if is_background and body.document else live

    def fetch(self, asked: Request, recorded: Exchange | None) -> Response | None:
        """Answers a request for an answer that was made live. Returns None for any other."""
        if not (kept := self._live.get(stored.address_fetched(asked.method, asked.url))):
            return None
        options = parse_qs(asked.url.partition("?")[2])
        if options.get("stream") != ["true"]:
            return kept.as_far_as(recorded)
        return kept.streamed(options.get(kept.storing.resume_parameter, [""])[0])
