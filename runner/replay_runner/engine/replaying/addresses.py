"""What a replay knows of the real addresses and certificates that its recording met."""

import ipaddress
from contextlib import suppress

from replay_runner.proxy.standing import Standing
from replay_runner.sandbox.observer import UNIX, Attempt, host_and_port, is_loopback, plain_host
from replay_runner.trace.events import INBOUND, Connection, Http
from replay_runner.trace.reader import Trace


class Addresses:
    def __init__(self, recording: Trace) -> None:
        pairs = [fact.value.partition(" ")[::2] for fact in recording.facts("address")]
        self._pairs = {(name, plain_host(address)) for name, address in pairs}
        connections = [c for c in recording.of_type(Connection) if c.protocol != INBOUND]
        self._known = {fact.value for fact in recording.facts("reachable")}
        self._known |= {connection.address for connection in connections}
        self._known |= {exchange.address for exchange in recording.of_type(Http)}
        self.beyond_tcp = {a for a in self._known if a.startswith(UNIX)} | {
            c.address for c in connections if (c.protocol, c.outcome) == ("udp", "opaque")
        }
        """The Unix sockets that the recording used, and where its datagrams went."""
        self._given = _one_address_each(pairs)
        self._standings: dict[str, Standing] = {}
        for fact in recording.facts("certificate"):
            address, *words = fact.value.rsplit(" ", 3)
            self._standings.setdefault(address, Standing(*words))

    def given_to(self, name: str) -> str:
        """Returns the address with which a lookup is answered, or "" for a made-up one."""
        return self._given.get(name, "")

    def host_of(self, attempt: Attempt) -> str:
        """Returns an attempt's host. ::1 becomes 127.0.0.1, unless a recording in a sandbox kept it apart."""
        return (
            "127.0.0.1"
            if attempt.host == "::1" and attempt.address not in self._known
            else attempt.host
        )

    def supports(self, attempt: Attempt, claimed: str) -> bool:
        """Whether the recording named a connection after its handshake or request, as this one is."""
        dialled = plain_host(attempt.dialled)
        if attempt.host == dialled:
            return (claimed, dialled) in self._pairs
        return claimed == dialled and self.given_to(attempt.host) == dialled

    def standing_at(self, attempt: Attempt) -> Standing:
        for_all = self._standings.get(attempt.address, Standing())
        return self._standings.get(f"{attempt.program}@{attempt.address}", for_all)

    def to_announce(self) -> list[tuple[str, int]]:
        return [host_and_port(address) for address in sorted(self.beyond_tcp)]


def _one_address_each(pairs: list[tuple[str, str]]) -> dict[str, str]:
    """Gives each name its own address, which must reveal the name. Names that shared one get neighbours."""
    given: dict[str, str] = {}
    taken: set[ipaddress.IPv4Address] = set()
    for name, text in pairs:
        with suppress(ValueError):  # the sandbox's resolver gives no IPv6 address
            if name not in given and not is_loopback(text):
                address = ipaddress.IPv4Address(text)
                while address in taken:
                    address += 1
                taken.add(address)
                given[name] = str(address)
    return given
