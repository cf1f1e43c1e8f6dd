"""The answerer of a recording: it relays between the gateway and the forwarder, and takes notes."""

import asyncio
from collections.abc import Callable

from replay_mocks.exchange import Ending, Response, header
from replay_runner.gateway.link import Link, Message
from replay_runner.sandbox.observer import Attempt, is_loopback
from replay_runner.session.answerer import CONNECT_ERRORS, LOOKUP_ERRORS, Answerer, Flight
from replay_runner.session.bodies import Pieces, decoded
from replay_runner.session.log import RunLog
from replay_runner.trace.events import Outcome

_LONGEST_BLOCK = 0.5
"""Catching a connect() blocks its thread, even where the socket is non-blocking."""
_TRUST_REMEDY = "Have it load the CA in $SSL_CERT_FILE; docs/runtimes.md has the ways."


def _server_said_goodbye(flight: Flight) -> bool:
    return any((m.sender, m.type) == ("server", "close") for m in flight.messages)


class Recorder(Answerer):
    forwarder: Link

    def __init__(
        self, log: RunLog, on_output: Callable[[int, bytes], None], warn: Callable[[str], None]
    ) -> None:
        super().__init__(log, on_output)
        self._warn = warn
        self._warned: set[str] = set()
        self._undecided: set[int] = set()
        self._stalled: set[int] = set()
        self._greeters: set[int] = set()
        """Connections that began TLS."""
        self._early_answers: dict[tuple[int, int], list[Message]] = {}
        """For each request that is still being sent."""
        self._reachable: set[str] = set()
        self._resolved: set[str] = set()

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._warn(self.log.redactor.text(text))

    def on_input_taken(self) -> None:
        """`RecordedInput` hears of that."""

    def on_lookup(self, lookup: int, name: str) -> None:
        if name in self._resolved:
            self.sandbox.answer_lookup(lookup, 0)
        else:
            self.forwarder.send("lookup", lookup, name=name)

    def dial(self, attempt: Attempt) -> None:
        self.forwarder.send("dial", attempt.id, host=attempt.host, port=attempt.port)
        if attempt.address in self._reachable and not is_loopback(attempt.host):
            # Waiting for each would make an event loop connect one round trip at a time.
            self.sandbox.decide(attempt.id)
            return
        self._undecided.add(attempt.id)
        if not attempt.blocking:
            asyncio.get_running_loop().call_later(_LONGEST_BLOCK, self._stall, attempt.id)

    def _stall(self, number: int) -> None:
        if number in self._undecided:
            self._stalled.add(number)
            self.sandbox.stall(number)

    def on_abandoned(self, attempt_id: int) -> None:
        self._undecided.discard(attempt_id)
        self.forwarder.send("close", attempt_id)
        super().on_abandoned(attempt_id)

    def land_all(self) -> None:
        for number in list(self._undecided):
            self.on_abandoned(number)
        self._name_silent_clients()
        super().land_all()

    def _name_silent_clients(self) -> None:
        """Node checks a certificate after the handshake, and then just hangs up."""
        greeters = {n: self.attempts[n] for n in self._greeters}
        heard = {
            (a.program, a.address) for n, a in greeters.items() if self.used[n] or n in self.noted
        }
        for attempt in greeters.values():
            if (attempt.program, attempt.address) not in heard:
                self._warn_once(
                    f"`{attempt.program}` began TLS with {attempt.host} and sent nothing. "
                    f"It may not trust the gateway's certificate. {_TRUST_REMEDY}"
                )

    def land(self, flight: Flight, ending: Ending, error: str = "") -> None:
        self._early_answers.pop(flight.key, None)
        super().land(flight, ending, error)

    def respond(self, message: Message, flight: Flight | None) -> None:
        self.forwarder.pass_on(message)
        attempt = self.attempts[message.connection]
        if message.verb == "raw":
            self.on_unreadable(message.connection, "tcp")
        elif message.verb == "hello":
            self._greeters.add(message.connection)
        elif message.verb == "rejected":
            self._warn_once(
                f"`{attempt.program}` does not trust the gateway's certificate for {attempt.host}. "
                + _TRUST_REMEDY
            )
        elif message.verb == "malformed":
            self._warn_once(
                f"a request to {attempt.address} was blocked: {message.fields['error']}."
            )
        elif flight and message.verb == "request" and flight.is_grpc:
            self.on_unreadable(message.connection, "grpc")
            del self.flights[flight.key]
        elif flight and message.verb == "request":
            self._early_answers[flight.key] = []
        elif flight and message.verb == "end":
            for answer in self._early_answers.pop(flight.key, ()):
                self.on_forwarder(answer)
        elif flight and message.verb == "data" and flight.is_upgraded:
            self.take_frames(flight, "agent", message.data)

    def on_unreadable(self, number: int, protocol: str) -> None:
        if self.note_connection(number, "opaque", protocol):
            what = "gRPC" if protocol == "grpc" else "not HTTP"
            self._warn_once(
                f"the traffic to {self.attempts[number].address} is {what}. It is passed on, "
                "but it is not recorded, and a replay will block it."
            )

    def on_forwarder(self, message: Message) -> None:
        verb, number, stream, fields, _ = message
        if verb == "looked-up":
            self._looked_up(number, fields["name"], fields["outcome"])
        elif verb == "dialed":
            self._dialed(number, fields["outcome"])
        elif self._must_wait(message):
            self._early_answers[number, stream].append(message)
        else:
            self.gateway.pass_on(message)
            if error := fields.get("error"):
                self._warn_once(f"a request to {self.attempts[number].address} failed: {error}.")
            if verb == "raw":
                self.on_unreadable(number, "tcp")
            elif flight := self.flights.get((number, stream)):
                self._take_answer(flight, message)

    def _must_wait(self, message: Message) -> bool:
        """A replay answers only a whole request, so an answer that overtakes one is kept back.

        A request of no stated length may be half of a dialogue, which waiting would stop.
        """
        key = message.connection, message.stream
        if key not in self._early_answers:
            return False
        head = self.flights[key].head
        if self._early_answers[key] or header(head["headers"], "content-length"):
            return True
        is_refusal = message.verb == "drop" or message.fields.get("status", 0) >= 300
        return is_refusal and not head["is_http2"]

    def _looked_up(self, lookup: int, name: str, outcome: Outcome | None) -> None:
        if outcome:
            self.note(name, outcome, protocol="dns")
        else:
            self._resolved.add(name)
        self.sandbox.answer_lookup(lookup, LOOKUP_ERRORS[outcome] if outcome else 0)

    def _dialed(self, number: int, outcome: Outcome | None) -> None:
        address = self.attempts[number].address
        if outcome:
            self._reachable.discard(address)
        else:
            self._reachable.add(address)
            self.log.fact("reachable", address)
        if number not in self._undecided:
            return
        self._undecided.remove(number)
        if outcome == "unreachable" and number in self._stalled:
            outcome = "refused"  # the only failure that a connect() in progress can be given
        if outcome:
            self.note_connection(number, outcome)
            self.forwarder.send("close", number)
        self.sandbox.decide(number, CONNECT_ERRORS[outcome] if outcome else 0)

    def _take_answer(self, flight: Flight, message: Message) -> None:
        verb, number, _, fields, data = message
        if verb == "head":
            flight.response = Response(**fields, at=self.log.now())
            if flight.is_upgraded and flight.protocol != "websocket":
                self.on_unreadable(number, flight.protocol)
        elif verb == "data" and flight.is_upgraded:
            self.take_frames(flight, "server", data)
        elif verb == "data":
            self.weigh(flight, "server", data)
            flight.pieces.append((data, self.log.now()))
        elif verb == "end" and flight.is_upgraded and not _server_said_goodbye(flight):
            self.land(flight, "dropped", "the server closed the connection")
        elif verb == "end":
            if flight.response and fields.get("trailers"):
                trailers = tuple(map(tuple, fields["trailers"]))
                flight.response = flight.response.model_copy(update={"trailers": trailers})
            self.gateway.flush()  # the agent need not wait while we write
            self.land(flight, "complete")
        elif verb == "drop":
            self.land(flight, "dropped", fields["error"])

    def body_of(self, head: Response, pieces: Pieces) -> tuple[Response, Pieces]:
        return decoded(head, pieces)
