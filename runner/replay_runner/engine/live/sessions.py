"""Answers the calls of a Responses session on a WebSocket one by one, once it has left the recording."""

from collections.abc import Awaitable, Callable

from replay_mocks.codecs import websocket
from replay_mocks.exchange import Exchange, Request, Response, header
from replay_runner.base.loose_json import Object, mapping, parse, string
from replay_runner.calls.providers import responses_socket, writing
from replay_runner.calls.providers.responses_socket import SocketCall
from replay_runner.calls.providers.streams import unframe
from replay_runner.engine.live.answers import LiveAnswers
from replay_runner.engine.live.client import LiveClient
from replay_runner.engine.live.keys import Refused
from replay_runner.engine.replaying.agent_socket import AgentSocket
from replay_runner.engine.replaying.variant import Serve, Substitute

type Answer = Callable[[SocketCall | None], Awaitable[Response | None]]
"""Answers a call as HTTP would. It is given None for a message that is no call."""


async def accepted(request: Request, serve: Serve) -> Substitute:
    """Returns the answer that opens a session which the recording lacks."""
    token = websocket.accept_token(header(request.headers, "sec-websocket-key"))
    headers = ("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Accept", token)
    return Substitute(
        Response(status=101, reason="Switching Protocols", headers=headers), None, serve
    )


def _events(response: Response) -> list[Object]:
    body = unframe(response.body.read())
    if response.status == 200:
        return body.events
    error = mapping((body.document or {}).get("error")) or {"message": f"HTTP {response.status}"}
    return [{"type": "error", "status": response.status, "error": error}]


async def serve_calls(socket: AgentSocket, answer: Answer) -> None:
    """Answers each message until the agent closes, beginning with the last that was received."""
    said = socket.last if socket.place >= 0 else await socket.receive()
    while said.type != "close":
        fields = mapping(parse(said.body.read()))
        lane = {"stream_id": name} if (name := string(fields.get("stream_id"))) else {}
        if response := await answer(responses_socket.call_of(socket.place, fields)):
            for event in _events(response):
                socket.send("text", writing.to_json(event | lane))
        said = await socket.receive()
    socket.send("close", said.body.read())


def live_server(
    answers: LiveAnswers,
    client: LiveClient,
    recorded: Exchange | None,
    on_message: Callable[[AgentSocket], None] = lambda _socket: None,
) -> Serve:
    """Returns what sends a session's calls to the model. `on_message` may change each first."""
    from replay_runner.engine.live.provider_socket import ProviderSocket  # wsproto is slow to load

    async def serve(socket: AgentSocket) -> None:
        pending = socket.pending
        so_far = Exchange(request=socket.request, messages=tuple(pending.messages))
        earlier = [c for c in responses_socket.calls_in(so_far) if c.place < socket.place]
        provider = ProviderSocket(client, (responses_socket.as_http(so_far, c) for c in earlier))
        counterparts = iter(
            responses_socket.as_exchanges(recorded)[len(earlier) :] if recorded else ()
        )

        async def answer(call: SocketCall | None) -> Response:
            if call is None:
                why = "on a WebSocket, only a `response.create` that is a model call can be sent"
                return answers.failure(pending, Refused(why))
            on_message(socket)
            provider.lane = call.lane
            body = responses_socket.body_of(mapping(parse(socket.last.body.read())))
            asked = responses_socket.as_request(socket.request, body)
            return await answers.from_model(pending, asked, next(counterparts, None), provider)

        try:
            await serve_calls(socket, answer)
        finally:
            provider.close()

    return serve
