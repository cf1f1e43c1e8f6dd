"""Which lookups and connections worked in a recording, and which failure is due in its replay."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable

from replay_mocks.matching.matcher import Matcher
from replay_runner.calls.ownership import Ownership
from replay_runner.engine.answerer import AT_SEVERAL, CONNECT_ERRORS, LOOKUP_ERRORS
from replay_runner.sandbox.observer import Attempt, is_loopback
from replay_runner.trace.events import Connection, Outcome
from replay_runner.trace.reader import Trace


class Reachability:
    def __init__(self, recording: Trace, ownership: Ownership, matcher: Matcher) -> None:
        self._matcher = matcher
        self.reachable = {fact.value for fact in recording.facts("reachable")}
        if recording.run.source:
            self.reachable |= {exchange.address for exchange in ownership.exchanges}
        self._has_own_servers = bool(recording.facts("own port"))
        self._failures: dict[str, deque[Connection]] = defaultdict(deque)
        self._last_failure: dict[str, Connection] = {}
        self._other_tries: Counter[tuple[int, str, str]] = Counter()
        """How many times a process may fail at localhost's other address for no new failure."""
        self.unreadable: dict[str, str] = {}
        """For each address, the protocol in it that the recording could not hold."""
        for connection in ownership.connections:
            if connection.protocol == "tls":
                self._failures[f"tls {connection.program} {connection.address}"].append(connection)
            elif connection.outcome in CONNECT_ERRORS or connection.outcome in LOOKUP_ERRORS:
                self._failures[connection.address].append(connection)
            elif connection.outcome == "opaque":
                self.unreadable[connection.address] = connection.protocol

    def _next_failure(self, address: str, reaches: Callable[[str], bool]) -> Connection | None:
        """The recorded failure that is due, unless a request that got through comes first."""
        failures = self._failures[address]
        if not failures:
            never_worked = not any(map(reaches, self.reachable))
            return self._last_failure.get(address) if never_worked else None
        answered = (e for e in self._matcher.unused() if reaches(e.address))
        if any(exchange.step < failures[0].step for exchange in answered):
            return None
        self._last_failure[address] = failures.popleft()
        return self._last_failure[address]

    def failure_of_lookup(self, name: str) -> Outcome | None:
        failure = self._next_failure(name, lambda address: address.rpartition(":")[0] == name)
        return failure.outcome if failure else None

    def failure_of_handshake(self, attempt: Attempt) -> Connection | None:
        key = f"tls {attempt.program} {attempt.address}"
        return self._next_failure(key, attempt.address.__eq__) if self._failures[key] else None

    def repeated_failure(self, attempt: Attempt) -> Connection | None:
        """The failure that a client has just met, if it now tries the name's other address."""
        key = attempt.process, attempt.address, attempt.dialled
        if not self._other_tries[key]:
            return None
        self._other_tries[key] -= 1
        return self._last_failure[attempt.address]

    def failure_of(self, attempt: Attempt) -> tuple[Outcome, str] | None:
        """The outcome and its detail."""
        address = attempt.address
        if failure := self._next_failure(address, address.__eq__):
            if AT_SEVERAL in failure.detail and attempt.host == "127.0.0.1":
                other = "127.0.0.1" if attempt.dialled == "::1" else "::1"
                self._other_tries[attempt.process, address, other] += 1
            return failure.outcome, failure.detail
        if self.unreadable.get(address) in ("tcp", "unix"):
            return "blocked", ""
        # Probably the agent's own server, which is not listening yet.
        may_be_own = self._has_own_servers and is_loopback(attempt.host)
        return ("refused", "") if may_be_own and address not in self.reachable else None
