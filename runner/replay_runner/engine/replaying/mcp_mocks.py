"""What a replay must know of MCP: which child is which server, a session's ids, and its errors."""

import json
from collections.abc import Sequence
from functools import cached_property

from replay_mocks.codecs import jsonrpc
from replay_mocks.exchange import Body, Exchange, Response
from replay_mocks.matching.comparer import Comparer
from replay_mocks.mcp import calls, stdio
from replay_mocks.mcp.live_ids import LiveIds
from replay_mocks.protocols import server_launched_by
from replay_runner.engine.answerer import Answerer
from replay_runner.engine.replaying.response_writer import ResponseWriter


class McpMocks:
    def __init__(
        self,
        answerer: Answerer,
        response_writer: ResponseWriter,
        comparer: Comparer,
        recorded: Sequence[Exchange],
    ) -> None:
        self._answerer, self._response_writer, self._comparer = answerer, response_writer, comparer
        # As they were started. Their steps say only which was spoken to first.
        launches = filter(server_launched_by, recorded)
        self._unlaunched = sorted(launches, key=lambda launch: launch.origin.connection)
        self.live_ids = LiveIds(recorded)
        self._recorded = recorded

    @cached_property
    def _methods(self) -> set[str]:
        return {c.method for c in calls.calls_in(self._recorded) if "result" in (c.reply or ())}

    def take_session(self, command: Sequence[str]) -> str:
        """The address of the first unused session that was launched with this command, or ""."""
        log = self._answerer.log
        redacted = [log.redactor.text(word) for word in command]
        for launch in self._unlaunched:
            recorded = json.loads(launch.request.body.read())["command"]
            moment = self._comparer.moment(launch.at, log.now())
            comparison = self._comparer.compare(
                recorded, redacted, moment, path=("body", "command"), url=launch.request.url
            )
            if not comparison.real:
                self._unlaunched.remove(launch)
                return launch.address
        return ""

    def miss(self, asked: Exchange) -> Response | None:
        """Returns an MCP error for a miss, so that the client neither hangs nor drops the session."""
        messages = jsonrpc.in_body(asked.request.body.read())
        requests = list(filter(jsonrpc.is_request, messages))
        if not requests:
            return None
        is_on_a_stream = asked.request.url in self.live_ids.endpoints.values()
        is_marked = stdio.is_stdio(asked) or calls.has_mcp_headers(asked)
        if not (is_on_a_stream or is_marked or any(map(stdio.is_mcp, messages))):
            return None
        errors = list(map(self._error, requests))
        reply = json.dumps(errors[0] if len(messages) == 1 else errors).encode()
        for pending in self._answerer.pending_exchanges.values():
            if self.live_ids.endpoints.get(pending.answered_from) == asked.request.url:
                self._response_writer.chunks(pending, [b"event: message\ndata: " + reply + b"\n\n"])
                return Response(status=202)
        headers = (("content-type", "application/json"),)
        return Response(status=200, headers=headers, body=Body(reply + b"\n"))

    def _error(self, request: jsonrpc.Message) -> jsonrpc.Message:
        is_known = request["method"] in self._methods
        code = jsonrpc.INVALID_PARAMS if is_known else jsonrpc.METHOD_NOT_FOUND
        text = f"Replay Runner: this {request['method']} is not in the recording."
        return jsonrpc.error(request["id"], code, text)
