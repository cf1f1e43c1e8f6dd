"""The server's end of a replayed agent's WebSocket."""

import asyncio

from replay_mocks.codecs import websocket
from replay_mocks.exchange import Body, SocketMessage
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.replaying.response_writer import ResponseWriter


class AgentSocket:
    def __init__(
        self, pending: PendingExchange, answerer: Answerer, writer: ResponseWriter
    ) -> None:
        self.pending, self._answerer, self._writer = pending, answerer, writer
        self.request = answerer.request_of(pending)
        self.heard = asyncio.Event()
        self.place = -1
        """Where the message that was last received is in the pending exchange."""

    async def receive(self) -> SocketMessage:
        """Waits for the agent's next message."""
        messages = self.pending.messages
        while True:
            while self.place + 1 == len(messages):
                self.heard.clear()
                await self.heard.wait()
            self.place += 1
            if messages[self.place].sender == "agent":
                return messages[self.place]

    @property
    def last(self) -> SocketMessage:
        return self.pending.messages[self.place]

    def change_last(self, body: Body) -> None:
        """Has the trace hold another body for the message that was last received."""
        self.pending.messages[self.place] = self.last.model_copy(update={"body": body})

    def send(self, kind: websocket.MessageType, payload: bytes) -> None:
        frame = websocket.server_frame(kind, self._answerer.stand_ins.data(payload))
        self._writer.chunks(self.pending, [frame])
        self.pending.messages.append(
            SocketMessage(
                sender="server", type=kind, body=Body(payload), at=self._answerer.log.now()
            )
        )
