"""Lets tool containers answer in the recording's place, for the addresses that they stand for."""

import contextlib
from collections.abc import Sequence

from replay_mocks.exchange import Exchange, Request, Response, header
from replay_runner.base.config import ContainerSettings
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.replaying.response_writer import ResponseWriter
from replay_runner.engine.replaying.sandbox_http_client import SandboxHttpClient

_SESSION = "mcp-session-id"


def _with_session[M: (Request, Response)](message: M, sessions: dict[str, str]) -> M:
    headers = ((k, sessions.get(v, v) if k.lower() == _SESSION else v) for k, v in message.headers)
    return message.model_copy(update={"headers": tuple(headers)})


class ContainerRelay:
    def __init__(
        self,
        answerer: Answerer,
        response_writer: ResponseWriter,
        client: SandboxHttpClient,
        declared: Sequence[ContainerSettings],
    ) -> None:
        self._answerer, self._response_writer, self._client = answerer, response_writer, client
        self.ports = {settings.address: settings.port_inside for settings in declared}
        self._recorded_sessions: dict[str, str] = {}
        for address in self.ports:
            answerer.log.fact("container", address)

    async def relay(self, pending: PendingExchange, recorded: Exchange | None) -> None:
        """The agent goes on using the recorded MCP session id, so that its requests still match."""
        live_sessions = {old: new for new, old in self._recorded_sessions.items()}
        request = _with_session(self._answerer.request_of(pending), live_sessions)
        asking = self._client.ask(
            self.ports[pending.address], self._answerer.stand_ins.request(request)
        )
        try:
            async with contextlib.aclosing(asking) as parts:
                async for part in parts:
                    if isinstance(part, Response):
                        self._response_writer.head(pending, self._as_recorded(part, recorded))
                    else:
                        self._answerer.check_size(pending, "server", part)
                        self._response_writer.chunks(pending, [part], [part])
        except ConnectionError as error:
            self._response_writer.drop(pending, f"the tool container {error}")
        else:
            self._response_writer.end(pending)

    def _as_recorded(self, head: Response, recorded: Exchange | None) -> Response:
        old = header(recorded.response.headers, _SESSION) if recorded and recorded.response else ""
        if old and (new := header(head.headers, _SESSION)):
            self._recorded_sessions[new] = old
        return _with_session(head, self._recorded_sessions)
