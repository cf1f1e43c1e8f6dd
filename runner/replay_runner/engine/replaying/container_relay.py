"""Lets tool containers answer in the recording's place, for the addresses that they stand for."""

import contextlib
from collections.abc import Sequence

from replay_mocks.exchange import Exchange, Request, Response, header
from replay_runner.base.config import ContainerSettings
from replay_runner.engine.answerer import Answerer, Flight
from replay_runner.engine.replaying.response_writer import Responder
from replay_runner.engine.replaying.sandbox_http_client import InwardClient

_SESSION = "mcp-session-id"


def _with_session[M: (Request, Response)](message: M, sessions: dict[str, str]) -> M:
    headers = ((k, sessions.get(v, v) if k.lower() == _SESSION else v) for k, v in message.headers)
    return message.model_copy(update={"headers": tuple(headers)})


class ContainerRelay:
    def __init__(
        self,
        answerer: Answerer,
        responder: Responder,
        client: InwardClient,
        declared: Sequence[ContainerSettings],
    ) -> None:
        self._answerer, self._responder, self._client = answerer, responder, client
        self.ports = {settings.address: settings.port_inside for settings in declared}
        self._recorded_sessions: dict[str, str] = {}
        for address in self.ports:
            answerer.log.fact("container", address)

    async def relay(self, flight: Flight, recorded: Exchange | None) -> None:
        """The agent goes on using the recorded MCP session id, so that its requests still match."""
        live_sessions = {old: new for new, old in self._recorded_sessions.items()}
        request = _with_session(self._answerer.request_of(flight), live_sessions)
        asking = self._client.ask(
            self.ports[flight.address], self._answerer.stand_ins.request(request)
        )
        try:
            async with contextlib.aclosing(asking) as parts:
                async for part in parts:
                    if isinstance(part, Response):
                        self._responder.head(flight, self._as_recorded(part, recorded))
                    else:
                        self._answerer.weigh(flight, "server", part)
                        self._responder.chunks(flight, [part], [part])
        except ConnectionError as error:
            self._responder.drop(flight, f"the tool container {error}")
        else:
            self._responder.end(flight)

    def _as_recorded(self, head: Response, recorded: Exchange | None) -> Response:
        old = header(recorded.response.headers, _SESSION) if recorded and recorded.response else ""
        if old and (new := header(head.headers, _SESSION)):
            self._recorded_sessions[new] = old
        return _with_session(head, self._recorded_sessions)
