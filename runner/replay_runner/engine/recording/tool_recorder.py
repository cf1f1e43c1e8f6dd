"""Adds to a recording what does not go to the forwarder: MCP over stdio, and the hooks."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Any

from replay_mocks import answers, hooks
from replay_mocks.exchange import Ending, Response
from replay_runner.base import limits
from replay_runner.base.config import ServerSettings
from replay_runner.base.tasks import spawn
from replay_runner.engine.children import Children
from replay_runner.engine.commands import CommandLog
from replay_runner.engine.log import RunLog
from replay_runner.engine.pending_exchange import PendingExchange, Sender
from replay_runner.engine.recording.recorder import Recorder
from replay_runner.engine.recording.tool_files import ToolFiles
from replay_runner.engine.recording.tool_work import ToolWork
from replay_runner.engine.request_lines import is_known_by_content
from replay_runner.engine.sent.connections import OpaqueConnections
from replay_runner.proxy import messages as m
from replay_runner.proxy.messages import Message
from replay_runner.sandbox.observer import Attempt, Spawn
from replay_runner.trace.events import Outcome


class ToolRecorder(Recorder):
    def __init__(
        self,
        log: RunLog,
        on_output: Callable[[int, bytes], None],
        warn: Callable[[str], None],
        workspace: str,
        servers: Sequence[ServerSettings],
        commands: CommandLog,
    ) -> None:
        super().__init__(log, on_output, warn)
        self.children = Children(self, servers)
        self._files = ToolFiles(log, workspace)
        self._input_closed_at: dict[int, float] = {}
        self._held: dict[int, deque[Message]] = defaultdict(deque)
        """For each server, what it has said while its files are being read."""
        self._running: dict[int, PendingExchange] = {}
        """The hooked calls whose functions run now, by step."""
        self._work, self._commands = ToolWork(self._running), commands
        self._opaque = OpaqueConnections(self)
        self._captures: set[asyncio.Task[None]] = set()

    def check_size(self, pending: PendingExchange, sender: Sender, data: bytes) -> None:
        """Stops logging once a body is past the limit. The body is still passed on."""
        pending.sent[sender] += len(data)
        if pending.sent[sender] > limits.BODY_BYTES:
            what = "a request to" if sender == "agent" else "an answer from"
            self.log.give_up(str(limits.body_too_large(f"{what} {pending.address}")))
            pending.request_data.clear()
            pending.pieces.clear()
            pending.messages.clear()

    def finish_exchange(self, pending: PendingExchange, ending: Ending, error: str = "") -> None:
        with self.log.sparing_the_run():
            super().finish_exchange(pending, ending, error)

    def on_spawn(self, child: Spawn) -> None:
        self.children.tap(child, is_replay=False)

    def on_owner(self, process: int, tap: int) -> None:
        self.children.nearest_tap[process] = tap

    def on_touch(self, path: str, process: int, program: str, thread: int) -> None:
        self.log.time_write(path, process, program, thread)
        self.log.place_write(path, thread)
        owner = self.children.owner_of(process)
        if owner not in self.children.servers:
            owner = self._work.call_of_thread(process, thread) or owner
        if owner:
            self._files.touch(owner, path, process, program)
        else:
            self._files.touched_by_agent(path, process, program)

    def runs_in_a_replay(self, process: int, thread: int) -> bool:
        is_servers = self.children.owner_of(process) in self.children.servers
        return not (is_servers or (thread and self._work.call_of_thread(process, thread)))

    def note(self, address: str, outcome: Outcome, **more: Any) -> None:
        super().note(address, outcome, **more, owner=self.children.owner_of(more.get("process", 0)))

    def on_unreadable(self, number: int, protocol: str, problem: str = "") -> None:
        attempt = self.attempts[number]
        if protocol != "tcp" or problem or self.used[number] or not attempt.port:
            super().on_unreadable(number, protocol, problem)
        elif self._opaque.begin(number, self.children.owner_of(attempt.process)):
            self._warn_once(
                f"the traffic to {attempt.address} is in no protocol that can be replayed. It is "
                "passed on, and a replay will block it unless a tool container answers."
            )

    def on_lookup(self, lookup: int, name: str) -> None:
        if name == hooks.HOST:
            self.sandbox.answer_lookup(lookup, 0)
        else:
            super().on_lookup(lookup, name)

    def dial(self, attempt: Attempt) -> None:
        if attempt.host == hooks.HOST:
            self.log.fact("reachable", attempt.address)
            self.sandbox.decide(attempt.id)
        else:
            super().dial(attempt)

    def on_proxy(self, message: Message) -> None:
        self.request_lines.catch_up()
        if is_known_by_content(message):
            self.sandbox.read_waiting()  # the report of its line was sent first
        super().on_proxy(message)

    def respond(self, message: Message, pending: PendingExchange | None) -> None:
        number = message.connection
        if number in self.children.names:
            self._on_tap(message)
            return
        if pending and isinstance(message, m.RequestHead):
            self._note_sender(pending, message)
        if self.attempts[number].host != hooks.HOST:
            super().respond(message, pending)
            if isinstance(message, m.Raw):
                is_tools = self._work.may_be_a_calls(self.attempts[number].process, message.port)
                self._opaque.hear(number, message.data, may_be_tools=is_tools)
            elif isinstance(message, m.Close):
                self._opaque.end(number)
        elif pending and isinstance(message, m.RequestEnd):
            self._on_hook(pending)

    def on_call(self, pending: PendingExchange) -> None:
        super().on_call(pending)
        self._note_sender(pending, pending.head)

    def _note_sender(self, pending: PendingExchange, head: m.RequestHead) -> None:
        owner = self.children.owner_of(pending.origin.process)
        sender = self._work.sender_of(pending.origin.process, head)
        if owner or sender:
            pending.origin = pending.origin.model_copy(update={"owner": owner, "sender": sender})

    def finish_all(self) -> None:
        self._files.give_to_agent(self.children.names.keys() - self.children.servers)
        self._files.give_to_agent(self._running)
        self.pending_exchanges |= {pending.key: pending for pending in self._running.values()}
        for capture in self._captures:
            capture.cancel()
        self._opaque.log_all()
        super().finish_all()

    def _on_tap(self, message: Message) -> None:
        number = message.connection
        if isinstance(message, m.ServerEnded) and number in self._input_closed_at:
            took = self.log.now() - self._input_closed_at.pop(number)
            self.log.fact("server exit", f"{took:.3f} {self.attempts[number].address}")
        if isinstance(message, m.RequestHead):
            self.children.servers.add(number)
        elif isinstance(message, m.ClientEnded):
            self._input_closed_at[number] = self.log.now()
        elif isinstance(message, m.NotMcp):
            self.children.plain.add(number)
            self._files.give_to_agent([number])
        elif isinstance(
            message, m.ResponseHead | m.ResponseData | m.ResponseEnd | m.Drop | m.ServerEnded
        ):
            self._held[number].append(
                m.Close(number) if isinstance(message, m.ServerEnded) else message
            )
            if len(self._held[number]) == 1:
                self._keep(spawn(self._pass_on_served(number)))

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._captures.add(task)
        task.add_done_callback(self._captures.discard)

    async def _pass_on_served(self, number: int) -> None:
        """Passes a server's lines to the agent, each once the files that the server wrote are saved."""
        held = self._held[number]
        while held:
            message = held[0]
            pending = self.pending_exchanges.get(message.key)
            if pending and isinstance(message, m.ResponseData) and pending.origin.position:
                await self.sandbox.catch_up()
                due = self._files.due(number, message.data)
                due |= self._files.elsewhere.due(number, pending.head.target)
                await self._files.capture(
                    self.sandbox, due, self.children.names[number], pending.step
                )
            self.on_forwarder(message)
            held.popleft()

    def _on_hook(self, pending: PendingExchange) -> None:
        kind = pending.head.target.removeprefix("/v1/")
        body = b"".join(pending.request_data)
        document = hooks.document(body)
        if kind in hooks.WITH_RESULT and isinstance(document.get("name"), str):
            # The step stays open: a replay answers this request with the result that follows.
            self._running[pending.step] = self.pending_exchanges.pop(pending.key)
            go_on = {"run": True, "id": pending.step, "watched": True}
            self.reply(pending, answers.made_up(200, go_on))
        elif kind in ("version", "working"):
            del self.pending_exchanges[pending.key]
            if kind == "working":
                self._work.hear(self.attempts[pending.key[0]], pending.head, document)
            self.reply(pending, answers.made_up(200, {"version": hooks.agreed_version(document)}))
        elif (
            kind == "result"
            and isinstance(document.get("id"), int)
            and document["id"] in self._running
        ):
            del self.pending_exchanges[pending.key]
            self._keep(spawn(self._finish_call(pending, document, body)))
        else:
            problem = {"message": f"not a hook event: {kind}. See docs/hooks.md."}
            is_note = kind in hooks.NOTES and document
            response = answers.made_up(200, {}) if is_note else answers.made_up(400, problem)
            self.reply(pending, response)
            self._finish_with(pending, response)

    async def _finish_call(
        self, report: PendingExchange, document: dict[str, Any], body: bytes
    ) -> None:
        call = self._running[document.pop("id")]
        await self.sandbox.catch_up()
        if self.log.open_contents:
            self.log.open_contents.after_hooked_function(call.step)
        beside = document.get("beside")
        if isinstance(beside, dict) and isinstance(started := beside.get("processes"), list):
            family = self._commands.family_of(each for each in started if isinstance(each, int))
            beside["processes"] = sorted(family)
            self._files.give_processes_to_agent(call.step, family)
        name = hooks.document(self.request_of(call).body.read())["name"]
        await self._files.capture(self.sandbox, self._files.due(call.step, body), name, call.step)
        del self._running[call.step]
        self.pending_exchanges[call.key] = call
        self._finish_with(call, answers.made_up(200, document | {"run": False}))
        self.reply(report, answers.made_up(200, {}))

    def _finish_with(self, pending: PendingExchange, response: Response) -> None:
        pending.response = response.model_copy(update={"at": self.log.now()})
        pending.pieces = [(response.body.read(), self.log.now())]
        self.finish_exchange(pending, "complete")
