"""Answers MCP requests from a recording, whatever transport they come by."""

import asyncio
from collections.abc import Sequence
from typing import Any, Protocol

from replay_mocks.codecs import jsonrpc
from replay_mocks.codecs.jsonrpc import Message
from replay_mocks.mcp import protocol
from replay_mocks.server import revisions
from replay_mocks.server.data import Interim, McpCall, MockData
from replay_mocks.server.lookup import REMEDY, Lookup, shown, tree
from replay_mocks.server.overrides import McpRule, Rules

type Outcome = dict[str, Any]
"""A `result` or an `error`, under that key."""

_RESOURCE_NOT_FOUND = -32002


class Client(Protocol):
    """The way back to the client, for the length of one call."""

    async def notify(self, method: str, params: dict[str, Any]) -> None: ...

    async def ask(self, method: str, params: dict[str, Any]) -> asyncio.Future[Outcome]: ...


def _error(code: int, text: str, **data: Any) -> Outcome:
    return {"error": {"code": code, "message": text, **({"data": data} if data else {})}}


def _subject(params: dict[str, Any]) -> Any:
    return params.get("name", params.get("uri"))


def _described(method: str, params: dict[str, Any]) -> str:
    if (subject := _subject(params)) is None:
        return f"{method} {shown(params)}" if params else method
    arguments = f" with {shown(params['arguments'])}" if "arguments" in params else ""
    return f"{method} {shown(subject)}{arguments}"


def _gist(answer: Outcome | None) -> Any:
    """Returns the comparable part of a client's answer. Each client words its refusals differently."""
    result = (answer or {}).get("result")
    if not isinstance(result, dict):
        return {"error": "(any)"} if answer else {}
    return tree({"result": {k: v for k, v in result.items() if k != "_meta" and v is not None}})


class McpMock:
    def __init__(self, data: MockData, rules: Sequence[McpRule] = ()) -> None:
        self._calls, self.tools = data.mcp, data.tools()
        questions = [tree({"method": c.method, "params": c.params}) for c in data.mcp]
        self._greetings = revisions.Greetings(data)
        self._lookup = Lookup(questions, data.placeholder_prefix)
        self._rules = Rules(rules)

    async def answer(self, request: Message, client: Client) -> Message:
        outcome = await self._outcome(request, client)
        if isinstance(result := outcome.get("result"), dict):
            stateless = protocol.stated_version(jsonrpc.params(request)) is not None
            outcome = {"result": revisions.fitted(request["method"], result, stateless=stateless)}
        return {"jsonrpc": "2.0", "id": request["id"], **outcome}

    async def _outcome(self, request: Message, client: Client) -> Outcome:
        method, params = request["method"], jsonrpc.params(request)
        if rule := self._rules.take(lambda rule: rule.fits(method, params)):
            await asyncio.sleep(rule.delay)
            if outcome := rule.outcome(self.tools.get(rule.tool or "", {})):
                return outcome
        if outcome := self._greeting(method, params):
            return outcome
        outcome = await self._recorded(request, client)
        while protocol.stated_version(params) is None and protocol.needs_input(outcome):
            # A handshake client cannot retry with its input, so the mock asks and retries for it.
            retry = await _gather_input(jsonrpc.result(outcome), client)
            outcome = await self._recorded(request | {"params": params | retry}, client)
        return outcome

    def _greeting(self, method: str, params: dict[str, Any]) -> Outcome | None:
        if method == "initialize":
            return {"result": self._greetings.initialize(params.get("protocolVersion"))}
        if method == "server/discover" and not self._greetings.is_stateless:
            return _error(jsonrpc.METHOD_NOT_FOUND, "Method not found: server/discover")
        version = protocol.stated_version(params)
        if version not in (None, protocol.STATELESS):
            text, supported = "Unsupported protocol version", [protocol.STATELESS]
            return _error(
                revisions.UNSUPPORTED_VERSION, text, requested=str(version), supported=supported
            )
        if method == "server/discover":
            return {"result": self._greetings.discover()}
        return {"result": {}} if method in ("ping", "logging/setLevel") else None

    async def _recorded(self, request: Message, client: Client) -> Outcome:
        method, params = request["method"], jsonrpc.params(request)
        stateless = protocol.stated_version(params) is not None
        asked = revisions.question(method, params)
        live = tree({"method": method, "params": asked})
        equal = self._lookup.equal(live)
        if not equal and method.endswith("/list") and not asked.get("cursor"):
            # An empty cursor can name a page. Where none was recorded so, it is like no cursor.
            other = {k: v for k, v in asked.items() if k != "cursor"}
            other |= {} if "cursor" in asked else {"cursor": ""}
            equal = self._lookup.equal(tree({"method": method, "params": other}))
        if not equal:
            return self._unrecorded(method, asked, live, stateless)
        equal = [i for i in equal if self._calls[i].stateless == stateless] or equal
        call = self._calls[self._lookup.take_turn(equal)]
        if stateless and (asking := next((m for m in call.interim if m.is_request), None)):
            return _error(
                jsonrpc.INTERNAL_ERROR,
                f"During {_described(method, asked)} the server sent {asking.method}, which a "
                "stateless client cannot take. Connect with `initialize`.",
            )
        return await self._play(call, [self._calls[i] for i in equal], request, client)

    async def _play(
        self, call: McpCall, equal: list[McpCall], request: Message, client: Client
    ) -> Outcome:
        """Plays a call. After a question, only a recorded call that had the same answer goes on."""
        position = questions = 0
        while position < len(call.interim):
            message = call.interim[position]
            position += 1
            if not message.is_request:
                await _notify(message, request, client)
                continue
            pending = await client.ask(message.method, message.params)
            if message.answer is None:
                continue
            answer = _gist(await pending)
            equal = [c for c in (call, *equal) if self._went_so(c, questions, message, answer)]
            if not equal:
                return _error(
                    jsonrpc.INVALID_PARAMS,
                    f"No recording of {_described(call.method, call.params)} has this answer to "
                    f"{message.method} ({self._lookup.explain(_gist(message.answer), answer)}). "
                    + REMEDY,
                )
            call = equal[0]
            position = _answered(call)[questions] + 1
            questions += 1
        return call.outcome

    def _went_so(self, call: McpCall, question: int, asked: Interim, answer: Any) -> bool:
        return any(
            (call.interim[at].method, call.interim[at].params) == (asked.method, asked.params)
            and self._lookup.is_same(_gist(call.interim[at].answer), answer)
            for at in _answered(call)[question : question + 1]
        )

    def _unrecorded(
        self, method: str, asked: dict[str, Any], live: Any, stateless: bool
    ) -> Outcome:
        is_known = any(call.method == method for call in self._calls)
        if method == "tools/list" and self.tools and not is_known:
            # SDKs list the tools by themselves, to check a result against its schema.
            return {"result": {"tools": list(self.tools.values())}}
        code = jsonrpc.INVALID_PARAMS if is_known else jsonrpc.METHOD_NOT_FOUND
        if is_known and method == "resources/read" and not stateless:
            code = _RESOURCE_NOT_FOUND
        text = f"No recorded call matches {_described(method, asked)}."
        if not self._calls:
            return _error(code, f"{text} {REMEDY}")
        unlike = [(c.method != method, _subject(c.params) != _subject(asked)) for c in self._calls]
        index, why = self._lookup.nearest(live, unlike)
        nearest = self._calls[index]
        text += f" The nearest is {_described(nearest.method, nearest.params)} ({why}). {REMEDY}"
        return _error(code, text, nearest={"method": nearest.method, "params": nearest.params})


def _answered(call: McpCall) -> list[int]:
    return [at for at, message in enumerate(call.interim) if message.answer is not None]


async def _notify(message: Interim, request: Message, client: Client) -> None:
    if message.method == "notifications/progress":
        if (token := jsonrpc.progress_token(request)) is not None:
            await client.notify(message.method, message.params | {"progressToken": token})
    elif message.method != "notifications/message" or revisions.wants_logs(jsonrpc.params(request)):
        await client.notify(message.method, message.params)


async def _gather_input(needs: dict[str, Any], client: Client) -> dict[str, Any]:
    responses = {}
    for name, asked in (needs.get("inputRequests") or {}).items():
        answer = await (await client.ask(asked["method"], jsonrpc.params(asked)))
        responses[name] = answer.get("result", answer)
    await asyncio.sleep(0)  # a recording that only ever says "retry" must not stop other calls
    state = {"requestState": needs["requestState"]} if "requestState" in needs else {}
    return state | ({"inputResponses": responses} if responses else {})
