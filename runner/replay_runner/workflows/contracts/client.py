"""The client's side of MCP, for the handshake revisions and the stateless ones."""

import abc
import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count

from replay_mocks.codecs import jsonrpc
from replay_mocks.codecs.jsonrpc import Message
from replay_mocks.mcp import protocol
from replay_runner.base.loose_json import mapping
from replay_runner.workflows.contracts import results
from replay_runner.workflows.contracts.format import AnyFile, Json
from replay_runner.workflows.contracts.results import as_list

_IDENTITY = {"name": "replay-contract", "version": "1"}
_MOST_ROUNDS = 32
_MOST_PAGES = 1000
_LEAST_START_TIME = 60
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0

type Answering = Callable[[str], Json | None]
"""Gives the result for a request from the server, by its method."""


class NoReply(Exception):
    def __init__(self, what: str, detail: str = "") -> None:
        super().__init__(what)
        self.what, self.detail = what, detail


@dataclass
class Effects:
    """What a server was seen to do, besides replying."""

    writes: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """The paths that changed, which are not among `writes`."""
    began: float = 0
    ended: float = 0
    """On the clock of the server's process."""
    as_recorded: set[str] = field(default_factory=set)
    """The requests that got a recorded answer, named as in `writes`."""
    unrecorded: dict[str, str] = field(default_factory=dict)
    """Each request or connection that got no recorded answer, with what is known of why."""


class Server(abc.ABC):
    """The server under test. Of one that runs elsewhere, nothing shows but its messages."""

    @abc.abstractmethod
    async def start(self) -> None: ...

    @abc.abstractmethod
    async def stop(self) -> None: ...

    @abc.abstractmethod
    async def send(self, message: Message) -> None: ...

    @abc.abstractmethod
    async def receive(self) -> Message:
        """Raises NoReply once the server is gone."""

    @abc.abstractmethod
    async def effects(self) -> Effects:
        """Returns the server's effects since this was last asked."""

    @abc.abstractmethod
    def attribute_to(self, call: int, *, is_recorded: bool) -> None:
        """Names the call, or 0, for which the server makes its next requests."""

    @abc.abstractmethod
    async def put(self, written: Sequence[AnyFile]) -> None:
        """Writes the files that others had written before a call."""

    @abc.abstractmethod
    async def read(self, path: str) -> AnyFile | None:
        """Returns a file as it is now, redacted. None if it cannot be read."""

    @abc.abstractmethod
    def unsent_writes(self) -> Iterable[tuple[str, tuple[int, ...]]]:
        """Returns each recorded write that was not made again, with the calls that it was made in."""


class Client:
    def __init__(self, server: Server, version: str, capabilities: Json, timeout: float) -> None:
        self._server, self._capabilities, self._timeout = server, capabilities, timeout
        self.version = version
        self._is_stateless = version >= protocol.STATELESS
        self._ids = count(1)

    async def open(self) -> dict[str, Json]:
        """Returns the server's tools by name."""
        if self._is_stateless:
            found = await self._setup("server/discover", {})
            if self.version not in (versions := as_list(found.get("supportedVersions"))):
                raise NoReply(f"dropping protocol {self.version}", f"it now speaks {versions}")
        else:
            hello = {"protocolVersion": self.version, "capabilities": self._capabilities}
            found = await self._setup("initialize", hello | {"clientInfo": _IDENTITY})
            agreed = found.get("protocolVersion")
            if agreed not in (self.version, *protocol.HANDSHAKE):
                raise NoReply("an unknown protocol", f"it answered `initialize` with {agreed!r}")
            self.version = str(agreed)
            await self._server.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return await self.tools()

    async def tools(self) -> dict[str, Json]:
        """Follows an empty cursor too. Some servers end their list with one, and then give no more."""
        tools: dict[str, Json] = {}
        params: Json = {}
        for _ in range(_MOST_PAGES):
            may_have_ended, known = params.get("cursor") == "", len(tools)
            page = await self._setup("tools/list", params, may_refuse=may_have_ended)
            tools |= {str(t.get("name")): t for t in map(mapping, as_list(page.get("tools")))}
            if page.get("nextCursor") is None or (may_have_ended and len(tools) == known):
                return tools
            params = {"cursor": page["nextCursor"]}
        raise NoReply("a tool list that never ends")

    async def _setup(self, method: str, params: Json, *, may_refuse: bool = False) -> Json:
        timeout = max(self._timeout, _LEAST_START_TIME)
        reply = await self._request(method, params, lambda _: None, timeout)
        if (failure := results.failure_of(reply)) and not may_refuse:
            raise NoReply(f"refusing `{method}` in protocol {self.version}", failure.message)
        return jsonrpc.result(reply)

    async def call_as_task(self, name: str, arguments: Json, answering: Answering) -> Message:
        params = {"name": name, "arguments": arguments, "task": {}}
        reply = await self._request("tools/call", params, answering, self._timeout)
        if results.failure_of(reply):
            return reply
        if (task := protocol.task_of(reply)) is None:
            raise NoReply("a plain result in place of a task")
        return await self._request("tasks/result", {"taskId": task}, answering, self._timeout)

    async def call(self, name: str, arguments: Json, answering: Answering) -> Message:
        more: Json = {}
        for _ in range(_MOST_ROUNDS):
            params = {"name": name, "arguments": arguments, **more}
            reply = await self._request("tools/call", params, answering, self._timeout)
            if self._is_stateless and (task := protocol.task_of(reply)) is not None:
                return await self._follow(task, answering)
            if not protocol.needs_input(reply):
                return reply
            result = jsonrpc.result(reply)
            more = {"requestState": result["requestState"]} if "requestState" in result else {}
            if answers := _answers(mapping(result.get("inputRequests")), answering):
                more["inputResponses"] = answers
        raise NoReply("asking for input without end")

    async def _follow(self, task: object, answering: Answering) -> Message:
        """Polls a stateless server's task until it ends, and answers its questions."""
        named: Json = {"taskId": task}
        answered: set[str] = set()
        pause = _FIRST_PAUSE
        try:
            async with asyncio.timeout(self._timeout):
                while True:
                    reply = await self._request("tasks/get", named, answering, self._timeout)
                    if outcome := protocol.task_outcome(reply):
                        return outcome
                    asked = mapping(jsonrpc.result(reply).get("inputRequests"))
                    if new := {key: asked[key] for key in asked if key not in answered}:
                        answered.update(new)
                        update = named | {"inputResponses": _answers(new, answering)}
                        reply = await self._request(
                            "tasks/update", update, answering, self._timeout
                        )
                        if "error" in reply:
                            return reply
                    await asyncio.sleep(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE)
        except TimeoutError:
            detail = f"its task did not end in {self._timeout:g} s; --timeout allows more"
            raise NoReply("a hang", detail) from None

    async def _request(
        self, method: str, params: Json, answering: Answering, timeout: float
    ) -> Message:
        if self._is_stateless:
            meta = {
                protocol.VERSION_KEY: self.version,
                protocol.CAPABILITIES_KEY: self._capabilities,
                protocol.RESERVED + "clientInfo": _IDENTITY,
            }
            params = params | {"_meta": meta}
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        try:
            async with asyncio.timeout(timeout):
                await self._server.send(request)
                while True:
                    message = await self._server.receive()
                    if jsonrpc.is_request(message):
                        await self._server.send(_reply_to(message, answering))
                    elif jsonrpc.is_reply(message) and message["id"] == request["id"]:
                        return message
        except TimeoutError:
            detail = f"no reply to `{method}` in {timeout:g} s; --timeout allows more"
            raise NoReply("a hang", detail) from None


def _answers(requests: Json, answering: Answering) -> Json:
    answers = {}
    for key, request in requests.items():
        method = str(mapping(request).get("method"))
        if (answer := answering(method)) is None:
            raise NoReply(f"a `{method}` request that has no recorded answer")
        answers[key] = answer
    return answers


def _reply_to(request: Message, answering: Answering) -> Message:
    result = {} if request["method"] == "ping" else answering(str(request["method"]))
    if result is None:
        return jsonrpc.error(request["id"], jsonrpc.METHOD_NOT_FOUND, "no answer was recorded")
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}
