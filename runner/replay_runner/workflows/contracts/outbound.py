"""Answers a checked server's own requests from its contract. Nothing here can reach anything.

Invariants:
- Only a request that matches a recorded one gets its answer; a similar one is a miss.
- A recorded write answers once, and not for a call other than those it was recorded in.
"""

import json
import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from replay_mocks import answers
from replay_mocks.exchange import Body, Exchange, Request, Response
from replay_mocks.matching import telemetry
from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.fields import path_text, request_fields
from replay_mocks.matching.provenance import RunFacts
from replay_mocks.matching.rules import Rule, Rules
from replay_mocks.matching.setups import Setups
from replay_mocks.protocols import protocol_of, wire_protocol_of
from replay_mocks.protocols.wire import is_setup
from replay_runner.calls import effects
from replay_runner.calls.call import plain_call
from replay_runner.engine.answerer import CONNECT_ERRORS, LOOKUP_ERRORS, Answerer
from replay_runner.engine.conversations.serving import Serving
from replay_runner.engine.log import RunLog
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.recording import server_writes
from replay_runner.proxy import messages as m
from replay_runner.proxy.messages import Message
from replay_runner.sandbox.observer import Attempt, Spawn
from replay_runner.trace.events import Connection, Entry
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.workflows.contracts.client import Effects
from replay_runner.workflows.contracts.format import PLACEHOLDER, Outbound, Session

# These come from a store's salt, which a contract does not carry. They bind one to one.
_SALTED = PLACEHOLDER + r"[0-9a-f]{12}\b"


def _exchange(recorded: Outbound) -> Exchange:
    request = Request(
        method=recorded.method, url=recorded.url, headers=recorded.headers,
        body=Body(recorded.body.read()),
    )  # fmt: skip
    response = None if recorded.status is None else Response(
        status=recorded.status, headers=recorded.response_headers,
        body=Body(recorded.response_body.read()), encoding=recorded.response_encoding,
    )  # fmt: skip
    return Exchange(
        request=request, response=response, address=recorded.address, at=recorded.at,
        ending="dropped" if recorded.dropped or not response else "complete",
    )  # fmt: skip


def _may_write(exchange: Exchange) -> bool:
    is_wire = wire_protocol_of(exchange)
    return (plain_call(exchange).effect if is_wire else effects.of_exchange(exchange)).may_write


def _route(request: Request | Outbound) -> str:
    return f"{request.method} {request.url.partition('?')[0]}"


def _why(first: Difference) -> str:
    return f"{path_text(first.path)} was {first.recorded!r} and is {first.replayed!r}"


class Recording:
    """One session's requests, and which of them have been made again."""

    def __init__(
        self, session: Session, rules: Rules, files: Callable[[], Iterable[bytes]]
    ) -> None:
        self.session, self.rules, self._files = session, rules, files
        self.exchanges = [_exchange(recorded) for recorded in session.requests]
        self._fields = [request_fields(exchange) for exchange in self.exchanges]
        self._used: set[int] = set()
        facts = RunFacts(session.started, session.utc_offset, self._inputs)
        bind = (*rules.bind, Rule(pattern=_SALTED))
        self.comparer = Comparer(rules.model_copy(update={"bind": bind}), facts, facts)
        self._setups = Setups(filter(is_setup, self.exchanges), self.comparer)

    def _inputs(self) -> Iterator[bytes]:
        calls = self.session.calls
        given = json.dumps([[call.arguments for call in calls], self.session.variables])
        for handle in (handle for call in calls for handle in call.handles):
            given = given.replace(handle.value, "")
        for data in (given.encode(), *self._files()):
            yield re.sub(_SALTED.encode(), b"", data)

    def fresh(self) -> "Recording":
        """Returns an unused copy, so that an unrecorded call uses up no answer and binds no id."""
        return Recording(self.session, self.rules, self._files)

    def answer(self, asked: Exchange, call: int) -> Exchange | str:
        """The recorded exchange, or how the nearest one differs."""
        if is_setup(asked):
            return self._answer_setup(asked)
        requests, fields = self.session.requests, request_fields(asked)
        is_read = not _may_write(asked)
        candidates = [
            n for n, recorded in enumerate(requests)
            if (recorded.method, recorded.address) == (asked.request.method, asked.address)
            and recorded.status != 101
        ]  # fmt: skip
        candidates.sort(key=lambda n: (call not in requests[n].during, n in self._used))
        reasons = []
        for n in candidates:
            recorded, during = self.exchanges[n], requests[n].during
            moment = self.comparer.moment(recorded.at, asked.at)
            comparison = self.comparer.compare(
                self._fields[n], fields, moment, url=recorded.request.url
            )
            if comparison.real:
                reasons.append((len(comparison.real), _why(comparison.real[0])))
            elif not is_read and n in self._used:
                reasons.append((0, "it is sent more often than it was recorded"))
            elif not is_read and call and during and call not in during:
                reasons.append((0, "it was recorded for another call"))
            else:
                self.comparer.accept(comparison, recorded)
                self._used.add(n)
                return recorded
        return min(reasons, key=lambda reason: reason[0])[1] if reasons else ""

    def _answer_setup(self, asked: Exchange) -> Exchange | str:
        recorded, comparison, usual = self._setups.find(asked)
        if comparison and comparison.real:
            return _why(comparison.real[0])
        return recorded or (Exchange(request=asked.request, response=usual) if usual else "")

    def answer_uncounted(self, request: Request) -> Exchange:
        if telemetry.is_exported_by_grpc(request):
            return Exchange(request=request, response=telemetry.GRPC_ANSWER)
        alike = (e for e in self.exchanges if _route(e.request) == _route(request))
        return next(alike, Exchange(request=request, response=answers.made_up(200, {})))

    def unsent_writes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        for n, recorded in enumerate(self.session.requests):
            is_counted = not self.rules.reason_to_skip(self.exchanges[n].request)
            if n not in self._used and is_counted and _may_write(self.exchanges[n]):
                yield _route(recorded), recorded.during


@dataclass
class _NoTrace:
    """A `Writer` for a check, which writes no trace."""

    on_connection: Callable[[Connection], None]

    def append(self, entry: Entry) -> None:
        if isinstance(entry, Connection):
            self.on_connection(entry)

    def scrub(self, *_: object) -> None: ...
    def close(self) -> None: ...


class OutboundAnswerer(Answerer):
    def __init__(
        self, recording: Recording, redactor: Redactor, on_output: Callable[[int, bytes], None]
    ) -> None:
        super().__init__(RunLog(_NoTrace(self._on_connection), redactor), on_output)
        self.recording = recording
        self._conversations = Serving(self, recording.exchanges)
        self.call = 0
        """The number of the call in progress, or 0."""
        self.effects = Effects()
        self.touched: set[str] = set()
        self.touched_elsewhere: dict[str, None] = {}
        """Outside the workspace and in its caches, the latest last."""

    def start_clock(self) -> None:
        started = time.monotonic()
        self.log.now = lambda: time.monotonic() - started

    def _on_connection(self, connection: Connection) -> None:
        if not self.recording.rules.reason_to_skip_connection(connection.address):
            why = connection.detail or "its protocol cannot be answered from a contract"
            self.effects.unrecorded[f"{connection.protocol} {connection.address}"] = why

    def on_output(self, stream: int, data: bytes) -> None:
        self._on_output(stream, data)

    def on_touch(self, path: str, process: int, program: str, thread: int) -> None:
        if not path.startswith("/"):  # in the workspace
            self.touched.add(path)
        if server_writes.is_kept(path, program):
            self.touched_elsewhere.pop(path, None)
            self.touched_elsewhere[path] = None

    def on_spawn(self, child: Spawn) -> None:
        self.sandbox.decide_spawn(child.id, "leave")

    def on_owner(self, process: int, tap: int) -> None:
        """Does nothing: every process here is the server's."""

    def on_input_taken(self) -> None:
        """Does nothing: the client waits for replies, not for its requests to be read."""

    def on_lookup(self, lookup: int, name: str) -> None:
        failure = self.recording.session.unreachable.get(name, "")
        self.sandbox.answer_lookup(lookup, LOOKUP_ERRORS.get(failure, 0))

    def dial(self, attempt: Attempt) -> None:
        failure = self.recording.session.unreachable.get(attempt.address, "")
        self.sandbox.decide(attempt.id, CONNECT_ERRORS.get(failure, 0))
        if not failure:
            self._conversations.greet(attempt.id)

    def on_proxy(self, message: Message) -> None:
        if not self._conversations.from_client(message):
            super().on_proxy(message)
        if isinstance(message, m.Secured):
            self._conversations.greet(message.connection)

    def on_unreadable(self, number: int, protocol: str, problem: str = "") -> None:
        self.note_connection(number, "blocked", protocol, problem)
        self.proxy.send(m.Close(number))

    def respond(self, message: Message, pending: PendingExchange | None) -> None:
        if isinstance(message, m.Raw):
            self.on_unreadable(message.connection, "tcp")
        elif pending and isinstance(message, m.RequestEnd):
            self._play(pending, self._find_answer(pending))

    def _find_answer(self, pending: PendingExchange) -> Exchange:
        request = self.request_of(pending)
        if self.recording.rules.reason_to_skip(request):
            return self.recording.answer_uncounted(request)
        asked = Exchange(request=request, address=pending.address, at=pending.at)
        found = self.recording.answer(asked, self.call)
        if _may_write(asked):
            self.effects.writes.append(_route(request))
        if isinstance(found, Exchange):
            self.effects.as_recorded.add(_route(request))
            return found
        self.effects.unrecorded[_route(request)] = found
        text = (
            f"Replay Runner: {_route(request)} is not in the contract, and a check sends nothing."
        )
        return Exchange(request=request, response=protocol_of(asked).miss(request, text))

    def _play(self, pending: PendingExchange, recorded: Exchange) -> None:
        request, send = self.request_of(pending), self._conversations.to_client
        if response := recorded.response:
            changes = self.stand_ins.in_answer(response, self.recording.comparer.substitutions)
            answer = answers.prepare(recorded, response, request, changes)
            send(m.ResponseHead(*pending.key, response.status, headers=answer.headers))
            if request.method != "HEAD" and any(answer.wire):
                send(m.ResponseData(*pending.key, b"".join(answer.wire)))
        end = m.ResponseEnd(*pending.key, telemetry.trailers_for(request))
        send(m.Drop(*pending.key) if recorded.ending == "dropped" else end)
        self.finish_exchange(pending, recorded.ending)
