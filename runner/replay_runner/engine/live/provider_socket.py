"""Makes the live calls of a Responses session on a WebSocket of our own to the provider.

Invariants:
- Only `response.create` messages leave, one at a time, each written anew from a checked request.
- A call that goes on from an answer which this connection did not give carries the whole conversation,
  since the provider may keep an answer only for the connection that got it.
"""

import asyncio
import base64
import contextlib
import json
import os
from collections.abc import Iterable

from wsproto.frame_protocol import FrameProtocol

from replay_mocks.codecs import websocket
from replay_mocks.exchange import Body, Exchange, Request, Response
from replay_runner.base.loose_json import Object, integer, mapping, objects, parse, string, without
from replay_runner.base.tasks import spawn
from replay_runner.calls.providers import openai_responses, responses_socket, writing
from replay_runner.calls.providers.streams import unframe
from replay_runner.engine.live.client import Channel, Connection, LiveClient
from replay_runner.proxy import messages as m

_LINK = "previous_response_id"


def _input_items(body: Object) -> list[Object]:
    given = body.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else objects(given)


def _as_input(output: list[Object]) -> list[Object]:
    """Leaves out reasoning that only the provider held, and then the ids that would call for it."""
    kept = [i for i in output if i.get("type") != "reasoning" or i.get("encrypted_content")]
    return kept if len(kept) == len(output) else [without(item, "id") for item in kept]


def _handshake(request: Request) -> Request:
    own = (pair for pair in request.headers if not pair[0].lower().startswith("sec-websocket-"))
    headers = (
        *own, ("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Version", "13"),
        ("Sec-WebSocket-Key", base64.b64encode(os.urandom(16)).decode()),
    )  # fmt: skip
    return Request(method="GET", url=request.url, headers=headers)


def _as_response(events: list[Object]) -> Response:
    """Returns what HTTP would have answered, so that a refusal has its status."""
    if len(events) == 1 and events[0].get("type") == "error":
        refusal = writing.as_json(events[0])
        return refusal.model_copy(update={"status": integer(events[0].get("status")) or 400})
    return writing.as_sse(("", event) for event in events)


class ProviderSocket(Channel):
    """For one session of the agent's. It connects at the first call."""

    def __init__(self, client: LiveClient, earlier: Iterable[Exchange]) -> None:
        """`earlier` are the session's calls so far, as they would have been over HTTP."""
        self._client, self._frames = client, FrameProtocol(client=True, extensions=[])
        self._connection: Connection | None = None
        self._events: asyncio.Queue[Object | ConnectionError] = asyncio.Queue()
        self._turns: dict[str, tuple[str, list[Object]]] = {}
        """For each answer's id, the id that its call went on from, and the items that both added."""
        self._given_here: set[str] = set()
        self._is_asking = self._is_closed = False
        self.lane = ""
        """The `stream_id` of the next call."""
        for made in earlier:
            if made.response:
                self.remember(made.request, made.response)

    def remember(self, request: Request, response: Response) -> None:
        body = mapping(parse(request.body.read()))
        answer = openai_responses.from_events(unframe(response.body.read()).events)
        if (name := string(answer.get("id"))) and name not in self._turns:
            items = _input_items(body) + _as_input(objects(answer.get("output")))
            self._turns[name] = string(body.get(_LINK)), items

    def with_history(self, request: Request) -> Request:
        body = mapping(parse(request.body.read()))
        earlier, turns = string(body.get(_LINK)), dict[str, list[Object]]()
        while earlier in self._turns and earlier not in self._given_here and earlier not in turns:
            turns[earlier], earlier = self._turns[earlier][1], self._turns[earlier][0]
        if not turns:
            return request
        items = [item for turn in reversed(turns.values()) for item in turn] + _input_items(body)
        whole = without(body, _LINK) | {"input": items} | ({_LINK: earlier} if earlier else {})
        return request.model_copy(update={"body": Body(json.dumps(whole).encode())})

    async def exchange(self, request: Request) -> Response:
        self._is_asking = True
        try:
            if not self._connection and (refusal := await self._connect(request)):
                return refusal
            return await self._create(without(mapping(parse(request.body.read())), "stream"))
        finally:
            self._is_asking = False
            if self._is_closed:
                self.close()

    async def _connect(self, request: Request) -> Response | None:
        """Returns the provider's answer if it refuses the connection."""
        with contextlib.ExitStack() as stack:
            connection = stack.enter_context(self._client.connect(_handshake(request)))
            if (response := await connection.response()).status != 101:
                if response.status < 400:
                    raise ConnectionError(f"it answered a WebSocket with HTTP {response.status}")
                return response
            stack.pop_all()
        self._connection, self._events = connection, asyncio.Queue()
        self._reading = spawn(self._read(connection))
        return None

    async def _create(self, body: Object) -> Response:
        assert self._connection
        lane = {"stream_id": self.lane} if self.lane else {}
        message = json.dumps({"type": responses_socket.CREATE} | body | lane)
        self._connection.write(bytes(self._frames.send_data(message)))
        events: list[Object] = []
        while not (events and events[-1].get("type") in responses_socket.ENDINGS):
            if isinstance(event := await self._events.get(), ConnectionError):
                raise event
            events.append(event)
        self._given_here.add(string(mapping(events[-1].get("response")).get("id")))
        return _as_response(events)

    async def _read(self, connection: Connection) -> None:
        """Reads all the time, since a provider hangs up when its ping is not answered."""
        reader, is_open = websocket.Reader(sent_by_client=False), True
        while is_open and isinstance(part := await connection.inbox.get(), m.ResponseData):
            for kind, payload in reader.feed(part.data):
                if kind == "ping":
                    connection.write(bytes(self._frames.pong(payload)))
                elif kind != "close" and (event := mapping(parse(payload))):
                    self._events.put_nowait(event)
                is_open &= kind != "close"
            is_open &= not reader.broken
        self._events.put_nowait(ConnectionError("it closed the WebSocket"))
        self._hang_up()

    def _hang_up(self) -> None:
        if connection := self._connection:
            self._connection = None
            self._given_here.clear()
            connection.write(bytes(self._frames.close(1000)))
            connection.close()

    def close(self) -> None:
        """Ends the connection, once an answer that is on its way has come: it is paid for."""
        self._is_closed = True
        if self._connection and not self._is_asking:
            self._reading.cancel()
            self._hang_up()
