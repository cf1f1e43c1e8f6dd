"""Adds to a replay the mocks of MCP servers, and the files that tools wrote."""

import asyncio
import json
import os
from collections import defaultdict
from collections.abc import Callable, Sequence

from replay_mocks.codecs import jsonrpc, rewrite
from replay_mocks.exchange import Body, Exchange, Response
from replay_mocks.matching.judge import Judge
from replay_mocks.matching.matcher import Match
from replay_mocks.mcp import calls, stdio
from replay_runner.config import ServerSettings
from replay_runner.sandbox.sandbox import Spawn
from replay_runner.session.answerer import Flight
from replay_runner.session.children import Children
from replay_runner.session.log import RunLog
from replay_runner.session.replayer import Replayer
from replay_runner.trace.events import FileChange, Http
from replay_runner.trace.reader import Trace

_RECHECK = 0.001


class ToolReplayer(Replayer):
    def __init__(
        self,
        log: RunLog,
        on_output: Callable[[int, bytes], None],
        recording: Trace,
        judge: Judge,
        servers: Sequence[ServerSettings],
        *,
        real_time: bool,
    ) -> None:
        super().__init__(log, on_output, recording, judge, real_time=real_time)
        self._children = Children(self, servers)
        exchanges = recording.of_type(Http)
        # As they were started. Their steps say only which was spoken to first.
        launches = filter(stdio.is_launch, exchanges)
        self._unlaunched = sorted(launches, key=lambda launch: launch.origin.connection)
        self._stray_times = {
            e.step: [at for _, at in e.response.pieces()] for e in self._unlaunched if e.response
        }
        self._streams = {e.step: url for e in exchanges if (url := calls.endpoint_of(e))}
        self._methods = {
            call.method for call in calls.calls_in(exchanges) if "result" in (call.reply or ())
        }
        self._session_ids: dict[str, dict[tuple[str, str], object]] = defaultdict(dict)
        self._asked: set[tuple[str, str]] = set()
        self._files: dict[int, list[FileChange]] = defaultdict(list)
        for change in recording.of_type(FileChange):
            if change.written_by:
                self._files[change.after_step].append(change)

    def on_spawn(self, child: Spawn) -> None:
        self.pacer.stir()
        command = [self.log.redactor.text(word) for word in child.command]
        for launch in self._unlaunched:
            recorded = json.loads(launch.request.body.read())["command"]
            moment = self._judge.moment(launch.at, self.log.now())
            ruling = self._judge.weigh(
                recorded, command, moment, path=("body", "command"), url=launch.request.url
            )
            if not ruling.real:
                self._unlaunched.remove(launch)
                self._children.tap(child, is_replay=True, address=launch.address)
                return
        # It runs, with no way out like the rest. If it speaks MCP, the recording answers for it.
        self._children.tap(child, is_replay=True)

    def on_owner(self, process: int, tap: int) -> None:
        self._children.nearest_tap[process] = tap

    async def _serve(self, flight: Flight, recorded: Exchange) -> None:
        if recorded.request.url in self._streams.values():
            ids = jsonrpc.changed_ids(
                recorded.request.body.read(), self.request_of(flight).body.read()
            )
            self._session_ids[recorded.request.url] |= ids
            self._asked |= {
                (recorded.request.url, jsonrpc.key(message["id"]))
                for message in filter(
                    jsonrpc.is_request, jsonrpc.in_body(recorded.request.body.read())
                )
            }
        await super()._serve(flight, recorded)

    def _miss(self, asked: Exchange, match: Match) -> Response:
        """In MCP's own terms, so that the client neither hangs nor drops the session."""
        messages = jsonrpc.in_body(asked.request.body.read())
        endpoint = asked.request.url if asked.request.url in self._streams.values() else ""
        is_mcp = (
            stdio.is_stdio(asked)
            or calls.has_mcp_headers(asked)
            or any(map(stdio.is_mcp, messages))
        )
        requests = list(filter(jsonrpc.is_request, messages))
        if stdio.is_stdio(asked) and not requests:
            return Response(status=202)
        if not (requests and (is_mcp or endpoint)):
            return super()._miss(asked, match)
        errors = [_error(request, request["method"] in self._methods) for request in requests]
        reply = json.dumps(errors[0] if len(messages) == 1 else errors).encode()
        for flight in list(self.flights.values()) if endpoint else ():
            if self._streams.get(flight.answered_from) == endpoint:
                self._send(flight, "data", b"event: message\ndata: " + reply + b"\n\n")
                return Response(status=202)
        return Response(
            status=200, headers=(("content-type", "application/json"),), body=Body(reply + b"\n")
        )

    def _wire(self, recorded: Exchange, data: bytes) -> bytes:
        """An HTTP+SSE session answers on its stream what was asked in other exchanges."""
        endpoint = self._streams.get(recorded.step)
        if not endpoint:
            return data

        def is_wanted(line: bytes) -> bool:
            """The reply to a call that was not made would be taken for another's."""
            replies = filter(jsonrpc.is_reply, jsonrpc.in_answer(line))
            return all((endpoint, jsonrpc.key(reply["id"])) in self._asked for reply in replies)

        lines = jsonrpc.one_per_line(data).splitlines(keepends=True)
        wanted = b"".join(line for line in lines if is_wanted(line))
        return jsonrpc.echo_ids(wanted, self._session_ids[endpoint])

    async def _reach(self, flight: Flight, recorded: Exchange, at: float) -> None:
        await super()._reach(flight, recorded, at)
        if stdio.is_stdio(recorded) and not stdio.is_launch(recorded):
            await self._after_stray_output(flight, at)
        waiting = self._files.get(recorded.step, [])
        while waiting and waiting[0].at <= at:
            await self._put(waiting.pop(0), flight.step)

    async def _after_stray_output(self, flight: Flight, at: float) -> None:
        """A banner shares one pipe with the replies, and must keep its place among them."""
        for launch in list(self.flights.values()):
            if launch.key[0] == flight.key[0] and launch.answered_from in self._stray_times:
                due = sum(time < at for time in self._stray_times[launch.answered_from])
                while launch.key in self.flights and len(launch.pieces) < due:
                    await asyncio.sleep(_RECHECK)

    async def _put(self, change: FileChange, step: int) -> None:
        substitutions = self._judge.substitutions
        path = os.fsdecode(rewrite.replace(os.fsencode(change.path), substitutions))
        data = rewrite.replace(change.body.read(), substitutions)
        self.log.foreign.add(path)
        kind = "absent" if change.change == "deleted" else change.type
        self.pacer.stir()
        await self.sandbox.put_file(
            os.path.join(self._recording.run.workspace, path), kind, change.mode, data
        )
        self.pacer.stir()
        now = {"step": self.log.next_step(), "at": self.log.now(), "after_step": step, "path": path}
        self.log.append(change.model_copy(update=now | {"body": Body(data)}))


def _error(request: jsonrpc.Message, is_known_method: bool) -> jsonrpc.Message:
    code = jsonrpc.INVALID_PARAMS if is_known_method else jsonrpc.METHOD_NOT_FOUND
    text = f"Replay Runner: this {request['method']} is not in the recording."
    return jsonrpc.error(request["id"], code, text)
