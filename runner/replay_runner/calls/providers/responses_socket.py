"""OpenAI's Responses API over a WebSocket, where one exchange holds many model calls."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from replay_mocks.exchange import Body, Exchange, Request, Response, SocketMessage, header
from replay_runner.base.loose_json import Object, mapping, parse, string, without
from replay_runner.calls.providers import openai_responses, writing
from replay_runner.calls.providers.decode import decode_answer, has_model_path, is_model_route
from replay_runner.calls.providers.shape import ModelCall

CREATE = "response.create"
ENDINGS = (*openai_responses.CLOSING, "error")


@dataclass
class SocketCall:
    """One call of a session. Places are indexes into the exchange's messages."""

    place: int
    body: Object
    lane: str
    """Its `stream_id`. The calls of one lane are answered in order."""
    answer_places: list[int] = field(default_factory=list)
    events: list[Object] = field(default_factory=list)


def is_its_url(url: str) -> bool:
    return url.partition("?")[0].rstrip("/").endswith("/responses") and is_model_route("POST", url)


def opens_session(request: Request) -> bool:
    return header(request.headers, "upgrade").lower() == "websocket" and is_its_url(request.url)


def may_call_a_model(request: Request) -> bool:
    """Whether it has a model's path, over HTTP or as a session. Its body is not read."""
    return has_model_path(request) or opens_session(request)


def body_of(message: Object) -> Object:
    """Returns what a `response.create` would have as its body over HTTP."""
    return without(message, "type", "stream_id")


def call_of(place: int, message: Object) -> SocketCall | None:
    """Returns the model call that a message of the agent's is, if it is one."""
    if message.get("type") == CREATE and openai_responses.API.accepts(body := body_of(message)):
        return SocketCall(place, body, string(message.get("stream_id")))
    return None


def calls_in(exchange: Exchange) -> list[SocketCall]:
    """Returns the calls of a session, and none for any other exchange."""
    if not (exchange.messages and is_its_url(exchange.request.url)):
        return []
    calls: list[SocketCall] = []
    waiting: dict[str, deque[SocketCall]] = defaultdict(deque)
    for place, message in enumerate(exchange.messages):
        fields = mapping(parse(message.body.read())) if message.type != "close" else {}
        lane = string(fields.get("stream_id"))
        if message.sender == "agent":
            if asked := call_of(place, fields):
                calls.append(asked)
                waiting[lane].append(asked)
        elif fields and waiting[lane]:
            call = waiting[lane].popleft() if fields.get("type") in ENDINGS else waiting[lane][0]
            call.answer_places.append(place)
            call.events.append(fields)
    return calls


def owed_at(session: Exchange, place: int) -> list[SocketMessage]:
    """Returns the messages after a place that answer calls from before it."""
    owed = (p for call in calls_in(session) if call.place < place for p in call.answer_places)
    return [session.messages[later] for later in sorted(owed) if later > place]


def as_request(handshake: Request, body: Object) -> Request:
    """Returns the request that a call would have been over HTTP."""
    data = Body(writing.to_json(body | {"stream": True}))
    return Request(method="POST", url=handshake.url, headers=handshake.headers, body=data)


def as_http[E: Exchange](session: E, call: SocketCall) -> E:
    """Returns the exchange that a call would have been over HTTP. It has the session's step."""
    request = as_request(session.request, call.body)
    at, response = session.messages[call.place].at, None
    times = [session.messages[place].at for place in call.answer_places] or [at]
    if call.events:
        data = writing.as_sse(("", event) for event in call.events).body
        took = round((times[-1] - times[0]) * 1e6)
        response = Response(status=200, body=data, at=times[0], chunks=((data.size, took),))
    has_ended = bool(call.events) and call.events[-1].get("type") in ENDINGS
    fields = {"request": request, "response": response, "messages": (), "at": at}
    ending = {"ending": "complete", "error": ""} if has_ended else {}
    return session.model_copy(update=fields | ending | {"ended_at": times[-1]})


def as_exchanges[E: Exchange](exchange: E) -> list[E]:
    """Returns each call of a session as an exchange of its own; for any other exchange, none."""
    return [as_http(exchange, call) for call in calls_in(exchange)]


def answers_in(exchange: Exchange) -> list[ModelCall]:
    """Returns what a model said in any exchange: each of a session's answers, or else one or none."""
    return list(filter(None, map(decode_answer, as_exchanges(exchange) or [exchange])))


def only_asks(exchange: Exchange) -> bool:
    """Whether the agent sent nothing but model calls, and no answer shows a call to an MCP server."""
    calls = calls_in(exchange)
    sent = sum(m.sender == "agent" and m.type != "close" for m in exchange.messages)
    has_mcp = any(b"mcp_call" in m.body.read() for m in exchange.messages if m.sender == "server")
    return bool(calls) and len(calls) == sent and not has_mcp
