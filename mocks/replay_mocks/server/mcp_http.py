"""An MCP mock over streamable HTTP, at any path."""

import itertools
from typing import Any

from replay_mocks.codecs import jsonrpc
from replay_mocks.codecs.jsonrpc import INVALID_REQUEST, PARSE_ERROR, Message
from replay_mocks.exchange import Headers, Request, header
from replay_mocks.matching.fields import host_and_path
from replay_mocks.mcp import headers as mcp_headers
from replay_mocks.mcp import protocol
from replay_mocks.server import revisions
from replay_mocks.server.mcp_mock import McpMock
from replay_mocks.server.mcp_session import Session, encoded, refusal
from replay_mocks.server.web import Reply

_SESSION = "mcp-session-id"
_JSON = (("content-type", "application/json"),)
_STREAM = (("content-type", "text/event-stream"), ("cache-control", "no-cache"))
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_NO_SESSION = refusal(INVALID_REQUEST, "There is no such session. Begin one with `initialize`.")


def _status(reply: Any, *, stateless: bool) -> int:
    error = reply.get("error") if isinstance(reply, dict) else None
    code = error.get("code") if isinstance(error, dict) else None
    if code in (PARSE_ERROR, INVALID_REQUEST, revisions.UNSUPPORTED_VERSION):
        return 400
    if stateless and code in (revisions.HEADER_MISMATCH, revisions.MISSING_CAPABILITY):
        return 400
    # To a handshake client, a 404 would say that its session has ended.
    return 404 if stateless and code == jsonrpc.METHOD_NOT_FOUND else 200


class McpEndpoint:
    def __init__(self, mock: McpMock) -> None:
        self._mock = mock
        self._sessions: dict[str, Session] = {}
        # Counted, so that a run against a fresh mock can be replayed against another.
        self._numbers = itertools.count(1)
        self._sessionless = Session(mock)

    async def __call__(self, request: Request, reply: Reply) -> None:
        origin, name = header(request.headers, "origin"), header(request.headers, _SESSION)
        if origin and host_and_path(origin)[0] not in _LOOPBACK:
            text = f"A web page at {origin} may not use this mock."
            await reply.whole(403, _JSON, encoded(refusal(INVALID_REQUEST, text)))
        elif "/.well-known/" in request.url.partition("?")[0]:
            # To a client that looks for OAuth's metadata, only a 404 says that it needs no login.
            text = "This mock asks for no credentials."
            await reply.whole(404, _JSON, encoded(refusal(INVALID_REQUEST, text)))
        elif request.method == "POST":
            await self._post(request, reply, name)
        elif request.method == "DELETE" and name and name not in self._sessions:
            await reply.whole(404, _JSON, encoded(_NO_SESSION))
        elif request.method == "DELETE":
            if session := self._sessions.pop(name, None):
                session.close()
            await reply.whole(200)
        else:
            text = "This mock speaks streamable HTTP. POST a JSON-RPC message."
            headers = (*_JSON, ("allow", "POST, DELETE"))
            await reply.whole(405, headers, encoded(refusal(INVALID_REQUEST, text)))

    def _header_error(self, message: Message, headers: Headers) -> Message | None:
        version = header(headers, mcp_headers.VERSION)
        stated = protocol.stated_version(jsonrpc.params(message))
        if jsonrpc.is_request(message) and (stated or version == protocol.STATELESS):
            code = revisions.HEADER_MISMATCH
            text = mcp_headers.mismatch(message, self._mock.tools, headers)
        elif version in ("", protocol.STATELESS, *protocol.HANDSHAKE):
            return None
        else:
            code, text = INVALID_REQUEST, f"The protocol version {version} is not supported."
        named = {"id": message["id"]} if jsonrpc.is_request(message) else {}
        return refusal(code, text) | named if text else None

    async def _post(self, request: Request, reply: Reply, name: str) -> None:
        messages = jsonrpc.in_body(request.body.read())
        for message in messages:
            # `initialize` is where a version is agreed, so its header may name any.
            is_greeting = message.get("method") == "initialize"
            if not is_greeting and (error := self._header_error(message, request.headers)):
                await reply.whole(400, _JSON, encoded(error))
                return
        stateless = any(protocol.stated_version(jsonrpc.params(m)) for m in messages)
        headers: Headers = ()
        if any(message.get("method") == "initialize" for message in messages):
            name = f"mock-{next(self._numbers)}"
            headers = ((_SESSION, name),)
            self._sessions[name] = Session(self._mock)
        elif name and not stateless and name not in self._sessions:
            await reply.whole(404, _JSON, encoded(_NO_SESSION))
            return
        session = Session(self._mock) if stateless else self._sessions.get(name, self._sessionless)

        async def send(document: Any) -> None:
            if not reply.has_started:
                await reply.start(200, (*_STREAM, *headers))
            await reply.write(b"event: message\ndata: " + encoded(document) + b"\n\n")

        answer = await session.take(request.body.read(), send)
        if reply.has_started:
            if answer:
                await send(answer)
            await reply.end()
        elif answer:
            status = _status(answer, stateless=stateless)
            await reply.whole(status, (*_JSON, *headers), encoded(answer))
        elif any(map(jsonrpc.is_request, messages)):
            await reply.whole(200, _STREAM)  # it was cancelled
        else:
            await reply.whole(202)
