"""One client's conversation. Each direction numbers its own requests."""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from replay_mocks.codecs import jsonrpc
from replay_mocks.codecs.jsonrpc import INVALID_REQUEST, PARSE_ERROR, Message
from replay_mocks.server.mcp_mock import McpMock, Outcome

type Send = Callable[[Any], Awaitable[None]]


def refusal(code: int, text: str) -> Message:
    """Returns an error for input with no id. MCP's schemas allow leaving the id out, but not null."""
    return {"jsonrpc": "2.0", "error": {"code": code, "message": text}}


def encoded(document: Any) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def _has_usable_id(message: Any) -> bool:
    return isinstance(message, dict) and type(message.get("id")) in (str, int)


def _is_well_formed(message: Any) -> bool:
    if not jsonrpc.is_message(message):
        return False
    if "method" not in message:
        return "result" in message or "error" in message
    return (
        isinstance(message["method"], str)
        and isinstance(message.get("params"), dict | None)
        and ("id" not in message or _has_usable_id(message))
    )


class Session:
    def __init__(self, mock: McpMock) -> None:
        self._mock = mock
        self._ids = itertools.count()
        self._questions: dict[str, asyncio.Future[Outcome]] = {}
        self._running: dict[str, asyncio.Task[Message]] = {}
        self._is_closed = False

    async def take(self, data: bytes, send: Send) -> Any:
        """The reply to a message or a batch, or None. What comes before it goes to `send`."""
        try:
            document = json.loads(data)
        except (ValueError, RecursionError) as error:
            return refusal(PARSE_ERROR, f"Not JSON: {error}")
        if not (isinstance(document, list) and document):
            return await self._take_one(document, send)
        replies = await asyncio.gather(*(self._take_one(message, send) for message in document))
        return [reply for reply in replies if reply] or None

    async def _take_one(self, message: Any, send: Send) -> Message | None:
        if not _is_well_formed(message):
            reply = refusal(INVALID_REQUEST, "Not a JSON-RPC 2.0 message as MCP defines it.")
            return reply | ({"id": message["id"]} if _has_usable_id(message) else {})
        if jsonrpc.is_request(message):
            return await self._run(message, send)
        if "method" not in message:
            question = self._questions.pop(jsonrpc.key(message.get("id")), None)
            if question and not question.done():
                question.set_result({k: message[k] for k in ("result", "error") if k in message})
        elif message["method"] == "notifications/cancelled":
            cancelled = jsonrpc.key(jsonrpc.params(message).get("requestId"))
            if task := self._running.get(cancelled):
                task.cancel()
        return None

    async def _run(self, request: Message, send: Send) -> Message | None:
        key = jsonrpc.key(request["id"])
        task = asyncio.create_task(self._mock.answer(request, _Client(self, send)))
        self._running[key] = task
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
            self._running.pop(key, None)
        return None if task.cancelled() else task.result()

    def new_question(self) -> tuple[int, asyncio.Future[Outcome]]:
        number, answer = next(self._ids), asyncio.get_running_loop().create_future()
        self._questions[jsonrpc.key(number)] = answer
        if self._is_closed:
            answer.cancel()
        return number, answer

    def close(self) -> None:
        """Ends the calls that wait for the client, which will say no more. The others finish."""
        self._is_closed = True
        for question in self._questions.values():
            question.cancel()


@dataclass
class _Client:
    session: Session
    send: Send

    async def notify(self, method: str, params: dict[str, Any]) -> None:
        await self.send(_message(method, params))

    async def ask(self, method: str, params: dict[str, Any]) -> asyncio.Future[Outcome]:
        number, answer = self.session.new_question()
        await self.send(_message(method, params) | {"id": number})
        return answer


def _message(method: str, params: dict[str, Any]) -> Message:
    return {"jsonrpc": "2.0", "method": method, **({"params": params} if params else {})}
