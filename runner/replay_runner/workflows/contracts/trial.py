"""Takes one recorded session through a server, and notes what differs."""

from collections.abc import Collection, Sequence

from replay_mocks.codecs import jsonrpc
from replay_mocks.codecs.jsonrpc import Message
from replay_runner.calls.effects import of_mcp_tool
from replay_runner.workflows.contracts import rating, results, schemas
from replay_runner.workflows.contracts.client import Client, Effects, NoReply, Server
from replay_runner.workflows.contracts.format import (
    ELICITATION,
    Call,
    Contract,
    Json,
    Place,
    Question,
)
from replay_runner.workflows.contracts.report import Change, Kind, Tally


class _Answers:
    """Answers as the agent did, and declines whatever it was not asked."""

    def __init__(self, recorded: Sequence[Question]) -> None:
        self._left = list(recorded)
        self.asked = self.unexpected = 0

    def __call__(self, method: str) -> Json | None:
        question = next((q for q in self._left if q.method == method), None)
        if question:
            self._left.remove(question)
        answer = question.answer if question else None
        if method != ELICITATION:
            return answer
        self.asked += 1
        self.unexpected += question is None
        return answer or {"action": "decline"}


def _declining(call: Call) -> _Answers:
    return _Answers([question for question in call.questions if question.method != ELICITATION])


class _CannotStart(Exception):
    pass


class Trial:
    def __init__(
        self, contract: Contract, index: int, server: Server, tally: Tally, timeout: float
    ) -> None:
        self._contract, self._index, self._session = contract, index, contract.sessions[index]
        self._server, self._tally, self._timeout = server, tally, timeout
        self._is_up = self._has_run = False
        self._sound: set[int] = set()
        """The calls in which nothing has broken."""
        self.substitutions: dict[str, str] = {}

    def _place(self, call: Call) -> Place:
        return Place(self._session.trace, self._index, call.number)

    def _note(self, call: Call, change: Change) -> None:
        self._tally.add(call.tool, change, [self._place(call)])
        if change.rating == "breaking":
            self._sound.discard(call.number)

    def _breaks(self, call: Call, kind: Kind, what: str, detail: str = "") -> None:
        self._note(call, Change("breaking", kind, what, detail))

    async def run(self, allowed: Collection[Place]) -> None:
        try:
            await self._start()
            refused = self._rate_listing()
            calls = [c for c in self._session.calls if self._place(c) in allowed]
            for call in calls:
                await self._start()
                await self._server.put(call.files_before)
                if self._place(call) not in refused:
                    await self._check(call)
            self._note_unsent_writes()
            # Last, because a server that accepts them may not be the same afterwards.
            for call in calls:
                is_usable = call.number in self._sound and not call.error
                if is_usable and call.tool not in self._tally.invalid_calls:
                    await self._try_invalid_arguments(call)
        except _CannotStart:
            self._tally.not_checked(f"the rest of {self._session.trace}: the server did not start")
        finally:
            await self._stop()

    async def _start(self) -> None:
        if self._is_up:
            return
        session = self._session
        everything = list(map(self._place, session.calls))
        self._server.attribute_to(0, is_recorded=not self._has_run)
        await self._server.start()
        self._is_up = self._has_run = True
        self._client = Client(
            self._server, session.protocol_version, session.client_capabilities, self._timeout
        )
        try:
            self._listed = await self._client.open()
        except NoReply as problem:
            change = Change("breaking", "protocol", f"{problem.what} at start-up", problem.detail)
            self._tally.add("", change, everything)
            raise _CannotStart from None
        finally:
            for request, why in (await self._server.effects()).unrecorded.items():
                what = f"unrecorded request `{request}` at start-up"
                self._tally.add("", Change("breaking", "request", what, why), everything)
        if self._client.version != session.protocol_version:
            what = f"protocol {self._client.version} in place of {session.protocol_version}"
            self._tally.add("", Change("compatible", "protocol", what), everything)

    async def _stop(self) -> None:
        if self._is_up:
            self._is_up = False
            await self._server.stop()

    def _rate_listing(self) -> set[Place]:
        """Returns the calls that the server's own list now rules out."""
        refused = set()
        for tool, change, places in rating.rate_listing(self._contract, self._listed):
            self._tally.add(tool, change, places)
            if change.rating == "breaking" and change.kind in ("tool", "argument"):
                refused.update(places)
        return refused

    async def _send(
        self, call: Call, arguments: Json, answers: _Answers, *, is_recorded: bool
    ) -> tuple[Message | NoReply, Effects]:
        await self._start()
        self._server.attribute_to(call.number, is_recorded=is_recorded)
        arguments = results.substituted(arguments, self.substitutions)
        send = self._client.call_as_task if call.as_task else self._client.call
        try:
            reply = await send(call.tool, arguments, answers)
        except NoReply as problem:
            await self._stop()
            return problem, await self._server.effects()
        return reply, await self._server.effects()

    async def _check(self, call: Call) -> None:
        if not (call.is_finished or call.is_guarded):
            self._tally.not_checked(f"calls of `{call.tool}` whose result the agent never got")
            return
        self._tally.checked[call.tool].add(self._place(call))
        self._sound.add(call.number)
        if call.is_guarded and not await self._holds_back(call):
            return
        if not call.is_finished:
            return
        answers = _Answers(call.questions)
        reply, effects = await self._send(call, call.arguments, answers, is_recorded=True)
        tool, listed = self._contract.tools[call.tool], self._listed.get(call.tool, {})
        was_read_only = not of_mcp_tool(tool.definition or {}).may_write
        for write in effects.writes if was_read_only or not of_mcp_tool(listed).may_write else ():
            # What such a tool sent in the recording too is how it reads, and no change.
            if not (was_read_only and write in effects.as_recorded):
                self._breaks(call, "read-only", f"a write by a read-only tool (`{write}`)")
        for request, why in effects.unrecorded.items():
            self._breaks(call, "request", f"unrecorded request `{request}`", why)
        if isinstance(reply, NoReply):
            self._breaks(call, "call", reply.what, reply.detail)
            return
        if answers.unexpected:
            self._breaks(call, "approval", "a new question to the user")
            return
        if answers.asked < sum(question.method == ELICITATION for question in call.questions):
            self._breaks(call, "approval", "asking fewer questions than were recorded")
        for change in rating.rate_reply(tool, listed, call, reply):
            self._note(call, change)
        found = results.ids_in(jsonrpc.result(reply))
        for handle in call.handles:
            if 0 <= handle.position < len(words := found.get(handle.path, [])):
                self.substitutions[handle.value] = words[handle.position]

    async def _holds_back(self, call: Call) -> bool:
        """Makes the call and declines it. If that does nothing, the recorded call can follow."""
        answers = _declining(call)
        reply, effects = await self._send(call, call.arguments, answers, is_recorded=False)
        if isinstance(reply, NoReply):
            what = f"{reply.what} when declined" if answers.asked else reply.what
            self._breaks(call, "approval" if answers.asked else "call", what, reply.detail)
        elif not (answers.asked or effects.writes) and (failure := results.failure_of(reply)):
            self._breaks(call, "call", "an error in place of a question", failure.message)
        elif not answers.asked:
            self._breaks(
                call, "approval", "no longer asking for approval", ", ".join(effects.writes)
            )
        if answers.asked:
            for write in effects.writes:
                self._breaks(call, "approval", f"a write without approval (`{write}`)")
        for request, why in effects.unrecorded.items():
            if request not in effects.writes:
                self._breaks(call, "request", f"unrecorded request `{request}`", why)
        return call.number in self._sound

    def _note_unsent_writes(self) -> None:
        for request, during in self._server.unsent_writes():
            if not during:
                self._tally.not_checked(f"`{request}`: it was sent outside any call, and not again")
            calls = [call for call in self._session.calls if call.number in during]
            if all(call.number in self._sound and call.is_finished for call in calls):
                change = Change("breaking", "request", f"no longer sending `{request}`")
                for call in calls:
                    self._tally.add(call.tool, change, [self._place(call)])

    async def _try_invalid_arguments(self, call: Call) -> None:
        schema = self._listed.get(call.tool, {}).get("inputSchema")
        try:
            attempts = list(schemas.invalid_arguments(schema, call.arguments))
        except schemas.UnusableSchema as error:
            self._tally.not_checked(f"invalid arguments for `{call.tool}`: {error}")
            return
        self._tally.invalid_calls[call.tool] = len(attempts)
        for how, arguments in attempts:
            reply, effects = await self._send(call, arguments, _declining(call), is_recorded=False)
            if isinstance(reply, NoReply):
                what, detail = reply.what, reply.detail
            elif not results.failure_of(reply):
                what, detail = "no error", ""
            elif effects.writes:
                what, detail = "a write", ", ".join(effects.writes)
            else:
                continue
            change = Change("breaking", "invalid input", f"{what} when called {how}", detail)
            self._tally.add(call.tool, change)
