"""The answerer of a recording: it relays between the proxy and the forwarder, and takes notes."""

import asyncio
import errno
from collections.abc import Callable
from dataclasses import replace

from replay_mocks import hooks
from replay_mocks.exchange import Ending, Response, header
from replay_runner.engine.answerer import CONNECT_ERRORS, LOOKUP_ERRORS, Answerer
from replay_runner.engine.conversations.listening import Listening
from replay_runner.engine.log import RunLog
from replay_runner.engine.pending_exchange import PendingExchange
from replay_runner.engine.recording.failed_dials import FailedDials
from replay_runner.engine.recording.handshakes import Handshakes
from replay_runner.engine.recording.names import Names, is_ip_address
from replay_runner.proxy import messages as m
from replay_runner.proxy.link import Link
from replay_runner.proxy.messages import Message
from replay_runner.sandbox.observer import UNIX, Attempt, plain_host
from replay_runner.sandbox.sandbox import Sandbox
from replay_runner.trace.events import Outcome

_LONGEST_BLOCK = 0.5
"""Catching a connect() blocks its thread, even where the socket is non-blocking."""
_LOOKUP_FAILURES: dict[str, Outcome] = {"unknown": "name not found", "failed": "lookup failed"}


def _server_said_goodbye(pending: PendingExchange) -> bool:
    return any((m.sender, m.type) == ("server", "close") for m in pending.messages)


class Recorder(Answerer):
    """Answers the agent from the real world, through the forwarder, and logs the traffic."""

    forwarder: Link

    def __init__(
        self, log: RunLog, on_output: Callable[[int, bytes], None], warn: Callable[[str], None]
    ) -> None:
        super().__init__(log, on_output)
        self.exchanges.decodes_answers = True
        self._warn = warn
        self._warned: set[str] = set()
        self._undecided: set[int] = set()
        self._stalled: set[int] = set()
        self._handshakes = Handshakes(self, lambda: self.forwarder, self._warn_once)
        self._early_answers: dict[tuple[int, int], list[Message]] = {}
        """For each request that is still being sent."""
        self._names = Names()
        self._dials = FailedDials(self.note, lambda: self.log.now())
        self._challenged: dict[str, int] = {}
        """By host and port, a connection whose proxy asked for a password and has not got it."""
        self._resolved: set[str] = set()
        self._listening = Listening(self, self._forward_at_once, self.on_call)

    def attach(self, sandbox: Sandbox, proxy: Link) -> None:
        super().attach(sandbox, proxy)
        sandbox.handlers |= {
            "opened-pem": self._handshakes.reach.on_opened,
            "stood-in": self._handshakes.reach.on_stood_in,
            "looked-up": self._on_real_lookup,
            "reached": lambda _, address: self.log.fact(
                "reachable", address.decode(errors="replace")
            ),
            "withdrawn": lambda words, _: self.forwarder.send(m.Close(int(words[0]))),
        }

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._warn(self.log.redactor.text(text))

    def on_input_taken(self) -> None:
        """Does nothing: `RecordedInput` is told instead."""

    def on_lookup(self, lookup: int, name: str) -> None:
        if name in self._resolved:
            self.sandbox.answer_lookup(lookup, 0)
        else:
            self.forwarder.send(m.Lookup(lookup, name))

    def _on_real_lookup(self, words: list[str], data: bytes) -> None:
        name, *found = data.decode(errors="replace").split() or [""]
        name = name.lower().removesuffix(".")
        if not found or name == hooks.HOST:
            return
        if outcome := _LOOKUP_FAILURES.get(found[0]):
            self.note(name, outcome, protocol="dns")
            return
        self._names.learn(name, found, *map(int, words))
        if not is_ip_address(plain_host(name)):
            self.log.fact("address", f"{name} {min(found, key=lambda address: ':' in address)}")

    def host_at(self, host: str, process: int) -> str:
        return self._names.host_of(host, process, process)

    def on_passed(self, address: str, protocol: str) -> None:
        if protocol != "udp":
            self._warn_of_opaque(address)

    def on_connect(self, attempt: Attempt) -> None:
        if attempt.is_watched and is_ip_address(attempt.host):
            host = self._names.host_of(attempt.host, attempt.process, attempt.thread)
            attempt = replace(attempt, host=host)
        super().on_connect(attempt)

    def accepts_name(self, attempt: Attempt, claimed: str) -> bool:
        if not attempt.is_watched or not self._names.supports(attempt, claimed):
            return False
        if not is_ip_address(claimed):
            self.log.fact("address", f"{claimed} {attempt.dialled}")
        self.log.fact("reachable", replace(attempt, host=claimed).address)
        return True

    def dial(self, attempt: Attempt) -> None:
        dialled = attempt.dialled if attempt.is_watched else ""
        source, first = ("", attempt.way) if attempt.host.startswith(UNIX) else (attempt.way, "")
        self.forwarder.send(m.Dial(attempt.id, attempt.host, attempt.port, dialled, source, first))
        lookup = self._names.lookup_of(attempt.dialled, attempt.process, attempt.thread)
        self._dials.begin(attempt, lookup)
        self._undecided.add(attempt.id)
        if not attempt.blocking and attempt.port:
            asyncio.get_running_loop().call_later(_LONGEST_BLOCK, self._stall, attempt.id)

    def _stall(self, number: int) -> None:
        if number in self._undecided:
            self._stalled.add(number)
            self.sandbox.stall(number)

    def on_abandoned(self, attempt_id: int) -> None:
        self.forwarder.send(m.Close(attempt_id))
        if attempt_id in self._undecided:
            self._undecided.remove(attempt_id)
            self._dials.fail(attempt_id, "timed out")
        else:
            super().on_abandoned(attempt_id)

    def finish_all(self) -> None:
        for number in list(self._undecided):
            self.on_abandoned(number)
        self._dials.settle_all()
        for number in self._challenged.values():
            self.note_connection(number, "refused", detail="the proxy answered 407")
        self._listening.finish_all()
        self._handshakes.name_silent_clients()
        super().finish_all()

    def finish_exchange(self, pending: PendingExchange, ending: Ending, error: str = "") -> None:
        self._early_answers.pop(pending.key, None)
        self._before_answer(pending.key[0])
        super().finish_exchange(pending, ending, error)

    def _before_answer(self, connection: int) -> None:
        if self.log.open_contents:
            with self.log.sparing_the_run():
                self.log.open_contents.before_answer(connection)

    def on_roots(self, message: Message) -> None:
        self._handshakes.reach.files_heard += 1
        self.forwarder.send(message)

    def on_hello(self, number: int) -> None:
        """Does nothing: the forwarder shakes hands with the server first."""

    def on_expect(self, pending: PendingExchange) -> None:
        """Leaves it to the real server, where there is one."""
        if self.attempts[pending.key[0]].host == hooks.HOST:
            super().on_expect(pending)

    def use_client_certificates(self, files: dict[str, tuple[str, str]]) -> None:
        self._handshakes.identities = files

    def on_tunnel(self, number: int, host: str) -> None:
        """Answers a CONNECT only for the hooks' host, which the agent's own proxy cannot know."""
        if host == hooks.HOST:
            self.log.fact("reachable", self.attempts[number].address)
            super().on_tunnel(number, host)

    def on_proxy(self, message: Message) -> None:
        if self._listening.from_client(message):
            return
        super().on_proxy(message)
        number = message.connection
        if number in self.proxies and isinstance(message, m.RequestHead):
            self.log.fact("reachable", self.attempts[number].address)
        elif number in self.proxies and isinstance(message, m.Close):
            self.forwarder.send(m.Close(number))  # also where the last request was a hook's

    def _forward_at_once(self, message: Message) -> None:
        self.forwarder.send(message)
        self.forwarder.flush()

    def on_call(self, pending: PendingExchange) -> None:
        """Called as a call begins in a conversation."""
        attempt = self.attempts[pending.key[0]]
        if not pending.origin.position:
            self._handshakes.follow(pending.head)
            self._dials.settle_at(self.proxies.get(attempt.id, attempt))

    def respond(self, message: Message, pending: PendingExchange | None) -> None:
        attempt = self.attempts[message.connection]
        if isinstance(message, m.Hello):
            self._handshakes.begin(message)
            return
        self.forwarder.send(message)
        self._handshakes.follow(message)
        match message:
            case m.Raw():
                self.on_unreadable(message.connection, "tcp")
            case m.Malformed(error=error):
                self._warn_once(f"a request to {attempt.address} was blocked: {error}.")
            case m.RequestHead() if pending:
                self._dials.settle_at(self.proxies.get(attempt.id, attempt))
                self._early_answers[pending.key] = []
            case m.RequestEnd() if pending:
                for answer in self._early_answers.pop(pending.key, ()):
                    self.on_forwarder(answer)
            case m.RequestData(data=data) if pending and pending.is_upgraded:
                self.take_frames(pending, "agent", data)

    def on_unreadable(self, number: int, protocol: str, problem: str = "") -> None:
        if self.note_connection(number, "opaque", protocol, problem):
            self._warn_of_opaque(self.attempts[number].address, problem)

    def _warn_of_opaque(self, address: str, problem: str = "") -> None:
        what = f"unreadable: {problem}" if problem else "in no protocol that can be replayed"
        self._warn_once(
            f"the traffic to {address} is {what}. It is passed on, "
            "but it is not recorded, and a replay will block it."
        )

    def on_forwarder(self, message: Message) -> None:
        number = message.connection
        if isinstance(message, m.ResponseHead | m.Raw):
            self._before_answer(number)
        match message:
            case m.LookedUp():
                self._looked_up(number, message.name, message.failure)
            case m.Dialled():
                self._dialed(number, message.failure, message.errno)
            case m.Certify() | m.NoHandshake():
                self._handshakes.on_judged(message)
            case m.Tunnelled() | m.NotTunnelled():
                self._tunnel_answered(message)
            case m.Continue() if pending := self.pending_exchanges.get(message.key):
                self.send_continue(pending)
            case _ if self._listening.from_server(message):
                pass
            case m.ResponseHead(status=status) if status >= 300 and self._is_unsent(message.key):
                del self._early_answers[message.key]
                self.request_of(self.pending_exchanges[message.key])  # no body is part of it
                self._pass_to_agent(message)
            case _ if self._must_wait(message):
                self._early_answers[message.key].append(message)
                if self._is_unsent(message.key):
                    self.send_continue(self.pending_exchanges[message.key])
            case _:
                self._pass_to_agent(message)

    def _pass_to_agent(self, message: Message) -> None:
        self.proxy.send(message)
        if isinstance(message, m.Drop | m.Close) and message.error:
            address = self.attempts[message.connection].address
            self._warn_once(f"a request to {address} failed: {message.error}.")
        if isinstance(message, m.Raw):
            self.on_unreadable(message.connection, "tcp")
        elif pending := self.pending_exchanges.get(message.key):
            self._take_answer(pending, message)

    def _is_unsent(self, key: tuple[int, int]) -> bool:
        """Whether the client of this request still waits to be asked for the body."""
        pending = self.pending_exchanges.get(key)
        if pending is None or key not in self._early_answers:
            return False
        return pending.head.expects_continue and not (pending.continued or pending.sent["agent"])

    def _must_wait(self, message: Message) -> bool:
        """Whether to keep back an answer that overtakes its request. A replay answers only whole ones.

        A request of no stated length may be half of a dialogue, which waiting would stop.
        """
        key = message.key
        if key not in self._early_answers:
            return False
        head = self.pending_exchanges[key].head
        if self._early_answers[key] or header(head.headers, "content-length"):
            return True
        is_refusal = isinstance(message, m.Drop) or (
            isinstance(message, m.ResponseHead) and message.status >= 300
        )
        return is_refusal and not head.is_http2

    def _looked_up(self, lookup: int, name: str, outcome: Outcome | None) -> None:
        if outcome:
            self.note(name, outcome, protocol="dns")
        else:
            self._resolved.add(name)
        self.sandbox.answer_lookup(lookup, LOOKUP_ERRORS[outcome] if outcome else 0)

    def _dialed(self, number: int, outcome: Outcome | None, code: int | None) -> None:
        if number not in self._undecided:
            return
        self._undecided.remove(number)
        if not outcome:
            self.log.fact("reachable", self.attempts[number].address)
            self._dials.succeed(number)
            self.sandbox.decide(number)
            return
        if outcome == "unreachable" and number in self._stalled:
            outcome = "refused"  # the only failure that a connect() in progress can be given
        error, detail = CONNECT_ERRORS[outcome], ""
        if outcome == "unreachable" and code and self.attempts[number].is_watched:
            error, detail = code, errno.errorcode.get(code, "")
        self._dials.fail(number, outcome, detail)
        self.forwarder.send(m.Close(number))
        self.sandbox.decide(number, error)

    def _tunnel_answered(self, message: m.Tunnelled | m.NotTunnelled) -> None:
        number = message.connection
        address = self.attempts[number].address
        self.proxy.send(message)
        if isinstance(message, m.Tunnelled):
            self._challenged.pop(address, None)
            self.log.fact("reachable", address)
        elif message.status == 407:  # many clients give their password only now
            self._challenged[address] = number
        elif message.status is not None:
            self.note_connection(
                number, "refused", detail=f"the proxy answered {message.status or 'nothing'}"
            )

    def _take_answer(self, pending: PendingExchange, message: Message) -> None:
        match message:
            case m.ResponseHead(status=status, reason=reason, headers=headers):
                pending.response = Response(
                    status=status, reason=reason, headers=headers, at=self.log.now(),
                    continued=pending.continued if pending.head.expects_continue else None,
                )  # fmt: skip
                if pending.is_upgraded and pending.protocol != "websocket":
                    self.on_unreadable(message.connection, pending.protocol)
            case m.ResponseData(data=data) if pending.is_upgraded:
                self.take_frames(pending, "server", data)
            case m.ResponseData(data=data):
                self.check_size(pending, "server", data)
                pending.pieces.append((data, self.log.now()))
            case m.ResponseEnd() if pending.is_upgraded and not _server_said_goodbye(pending):
                self.finish_exchange(pending, "dropped", "the server closed the connection")
            case m.ResponseEnd(trailers=trailers):
                if pending.response and trailers:
                    pending.response = pending.response.model_copy(update={"trailers": trailers})
                self.proxy.flush()  # the agent need not wait while we write
                self.finish_exchange(pending, "complete")
            case m.Drop(error=error):
                self.finish_exchange(pending, "dropped", error)
