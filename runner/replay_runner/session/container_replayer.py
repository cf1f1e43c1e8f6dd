"""Lets tool containers answer in the recording's place, for the addresses that they stand for."""

import contextlib
from collections.abc import Sequence

from replay_mocks.exchange import Exchange, Headers, Response, header
from replay_mocks.matching.matcher import Match
from replay_runner.config import ContainerSettings
from replay_runner.gateway.link import Message
from replay_runner.sandbox.sandbox import Attempt
from replay_runner.session.answerer import Flight
from replay_runner.session.container_client import ContainerClient
from replay_runner.session.tool_replayer import ToolReplayer
from replay_runner.tasks import spawn
from replay_runner.trace.events import Http

_SESSION = "mcp-session-id"


def _with_session(headers: Headers, sessions: dict[str, str]) -> Headers:
    return tuple((k, sessions.get(v, v) if k.lower() == _SESSION else v) for k, v in headers)


class ContainerReplayer(ToolReplayer):
    """An address that spoke HTTP in the recording is still read and compared. Any other is not."""

    def use_containers(self, declared: Sequence[ContainerSettings]) -> None:
        self._containers = {settings.address: settings for settings in declared}
        self._readable = {exchange.address for exchange in self._recording.of_type(Http)}
        self.client = ContainerClient()
        self._recorded_sessions: dict[str, str] = {}
        # The init cannot see whether a container is at work, so nothing may be skipped.
        self.pacer.sees_everything = not declared
        for address in self._containers:
            self.log.fact("container", address)

    def dial(self, attempt: Attempt) -> None:
        settings = self._containers.get(attempt.address)
        if settings is None:
            super().dial(attempt)
        elif attempt.address in self._readable:
            self.sandbox.decide(attempt.id)
        else:
            self.note_connection(attempt.id, "opaque")
            self.sandbox.divert(attempt.id, settings.container_port or settings.port)

    def on_gateway(self, message: Message) -> None:
        if self.client.takes(message):
            self.pacer.stir()
        else:
            super().on_gateway(message)

    def _missed(self, flight: Flight, asked: Exchange, match: Match) -> None:
        if flight.address in self._containers:
            self._serving[flight] = spawn(self._relay(flight, None))
        else:
            super()._missed(flight, asked, match)

    async def _serve(self, flight: Flight, recorded: Exchange) -> None:
        if flight.address not in self._containers:
            await super()._serve(flight, recorded)
            return
        recorded = await self._hold(flight, recorded)
        self.pacer.passed(recorded.step)
        await self._relay(flight, recorded)

    async def _relay(self, flight: Flight, recorded: Exchange | None) -> None:
        """The agent goes on using the recorded MCP session id, so that its requests still match."""
        settings, request = self._containers[flight.address], self.request_of(flight)
        live_sessions = {old: new for new, old in self._recorded_sessions.items()}
        request = request.model_copy(
            update={"headers": _with_session(request.headers, live_sessions)}
        )
        port = settings.container_port or settings.port
        try:
            async with contextlib.aclosing(
                self.client.ask(self.sandbox, self.gateway, port, request)
            ) as parts:
                async for part in parts:
                    if isinstance(part, Response):
                        self._send_head(flight, self._as_recorded(part, recorded))
                    else:
                        self._send(flight, "data", part)
                        self.weigh(flight, "server", part)
                        flight.pieces.append((part, self.log.now()))
        except ConnectionError as error:
            self._send(flight, "drop")
            self.land(flight, "dropped", str(error))
        else:
            self._send(flight, "end")
            self.land(flight, "complete")

    def _as_recorded(self, head: Response, recorded: Exchange | None) -> Response:
        old = header(recorded.response.headers, _SESSION) if recorded and recorded.response else ""
        if old and (new := header(head.headers, _SESSION)):
            self._recorded_sessions[new] = old
        return head.model_copy(
            update={"headers": _with_session(head.headers, self._recorded_sessions)}
        )
