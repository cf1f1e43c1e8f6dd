"""Takes one recorded session through a server, and notes what differs."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import filterfalse

from replay_mocks.codecs import jsonrpc
from replay_mocks.codecs.jsonrpc import Message
from replay_runner.calls.effects import of_mcp_tool
from replay_runner.engine.recording.server_writes import is_elsewhere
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
from replay_runner.workflows.contracts.values import Values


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


def _is_gits(path: str) -> bool:
    return ".git" in path.split("/")


def _rules_out(change: Change) -> bool:
    return change.rating == "breaking" and change.kind in ("tool", "argument")


class _CannotStart(Exception):
    pass


class Trial:
    def __init__(
        self,
        contract: Contract,
        index: int,
        server: Server,
        tally: Tally,
        timeout: float,
        values: Values | None = None,
        *,
        shape_only: bool = True,
    ) -> None:
        """`values` is None for a server whose files cannot be seen."""
        self._values, self._compares_values = values, not shape_only
        self._changed: set[str] = set()
        """The files that have changed, and are yet to be compared."""
        self._to_compare: set[str] = set()
        self._disturbed: set[str] = set()
        """The logs to which a call that was not recorded has added."""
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
                if self._place(call) not in refused and await self._is_offered(call):
                    await self._check(call)
            self._note_unsent_writes()
            if self._is_up and any(call.listed_later for call in calls):
                await self._list_again(calls[-1])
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
            effects = await self._server.effects()
            self._changed.update(filterfalse(is_elsewhere, effects.files))
            for request, why in effects.unrecorded.items():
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
            if _rules_out(change):
                refused.update(places)
        return refused

    async def _list_again(self, call: Call) -> bool:
        try:
            self._listed = await self._client.tools()
        except NoReply as problem:
            self._breaks(call, "protocol", f"{problem.what} after earlier calls", problem.detail)
            await self._stop()
        return self._is_up

    async def _is_offered(self, call: Call) -> bool:
        """Whether the call can be made, where earlier calls must first have changed the tool list."""
        if not call.listed_later:
            return True
        earlier = (c for c in self._session.calls if c.number < call.number and c.is_finished)
        if not all(c.number in self._sound for c in earlier):
            self._tally.not_checked(
                f"calls of `{call.tool}`: it appears after calls that broke or were not made"
            )
            return False
        if not await self._list_again(call):
            return False
        changes = list(rating.rate_later_listing(self._place(call), call, self._listed))
        for change in changes:
            self._note(call, change)
        return not any(map(_rules_out, changes))

    async def _send(
        self, call: Call, arguments: Json, answers: _Answers, *, is_recorded: bool
    ) -> tuple[Message | NoReply, Effects]:
        await self._start()
        self._server.attribute_to(call.number, is_recorded=is_recorded)
        arguments = results.substituted(arguments, self.substitutions)
        send = self._client.call_as_task if call.as_task else self._client.call
        reply: Message | NoReply
        try:
            reply = await send(call.tool, arguments, answers)
        except NoReply as problem:
            await self._stop()
            reply = problem
        effects = await self._server.effects()
        if not is_recorded:
            self._disturbed.update(filter(self._is_log, effects.files))
            effects.writes += self._as_writes(set(effects.files) - self._disturbed)
        return reply, effects

    def _as_writes(self, paths: Iterable[str]) -> list[str]:
        counted = (path for path in paths if not (self._values and self._values.is_ignored(path)))
        return [f"file {path}" for path in sorted(counted)]

    def _is_log(self, path: str) -> bool:
        """Whether a file outside the project's own is one that any call may write to."""
        return is_elsewhere(path) and (path.endswith(".log") or path in self._written_by_reads)

    @cached_property
    def _written_by_reads(self) -> set[str]:
        reads = (call for call in self._session.calls if self._was_read_only(call))
        paths = {file.path for call in reads for file in call.files_after or ()}
        return set(map(self._values.path_of, paths)) if self._values else paths

    def _was_read_only(self, call: Call) -> bool:
        listed = call.listed_later or self._contract.tools[call.tool]
        return not of_mcp_tool(listed.definition or {}).may_write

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
        if call.listed_later:
            tool = tool.model_copy(update={"definition": call.listed_later.definition})
        was_read_only, due = self._was_read_only(call), self._take_in(call, reply, effects)
        effects.writes += self._as_writes(effects.files)
        effects.as_recorded.update(f"file {path}" for path in (*due, *self._written_by_reads))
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
        if self._values and self._compares_values and call.number in self._sound:
            await self._compare_values(self._values, call, reply)

    def _take_in(self, call: Call, reply: Message | NoReply, effects: Effects) -> list[str]:
        """Notes the ids and files that a call made. Returns the files that it wrote in the recording."""
        values = self._values
        if values:
            values.at(call, effects.began, effects.ended)
        found = {} if isinstance(reply, NoReply) else results.ids_in(jsonrpc.result(reply))
        for handle in call.handles:
            if 0 <= handle.position < len(words := found.get(handle.path, [])):
                self.substitutions[handle.value] = words[handle.position]
                if values:
                    values.carry(handle.value, words[handle.position])
        self._changed.update(effects.files)
        self._to_compare = set()
        if not values or call.files_after is None:
            return []
        due = values.expect(call.files_after, self._changed)
        self._to_compare, self._changed = self._changed | set(due), set()
        return due

    async def _compare_values(self, values: Values, call: Call, reply: Message) -> None:
        wrote_to_git = any(map(_is_gits, self._to_compare))
        if call.ran_git or (wrote_to_git and any(c.ran_git for c in self._session.calls)):
            self._tally.not_checked(f"the values that `{call.tool}` returns: they depend on `.git`")
        else:
            for change in values.of_reply(call, reply):
                self._note(call, change)
        live, unwatched = {}, tuple(f"{values.path_of(p)}/" for p in self._session.unwatched)
        for path in values.with_companions(self._to_compare):
            if _is_gits(path):
                self._tally.not_checked("what the server wrote in `.git`")
            elif path in self._disturbed:
                self._tally.not_checked(f"the content of `{path}`: a declined call added to it")
            elif f"{path}/".startswith(unwatched) or not (file := await self._server.read(path)):
                self._tally.not_checked(f"the content of `{path}`: it is too large, or holds a key")
            else:
                live[path] = file
        for change in values.of_files(live):
            self._note(call, change)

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
