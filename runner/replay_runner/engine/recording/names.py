"""Gives the real addresses of a watched run the names by which a replay will know them."""

import ipaddress
import socket
from collections import defaultdict
from dataclasses import dataclass

from replay_runner.sandbox.observer import Attempt, is_loopback, plain_host


def is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _spelled(address: str) -> str:
    """Returns an address as the init spells it."""
    return address.partition("%")[0].removeprefix("::ffff:")


@dataclass(frozen=True)
class Lookup:
    host: str
    addresses: frozenset[str]


class Names:
    def __init__(self) -> None:
        self._latest: dict[tuple[str, str, int], Lookup] = {}
        """By address, and by the thread or the process that asked; or for anyone."""
        self._hosts: dict[str, set[str]] = defaultdict(set)

    def learn(self, name: str, addresses: list[str], process: int, thread: int) -> None:
        if is_ip_address(name) and (_spelled(name), "anyone", 0) in self._latest:
            return  # a replay, too, takes a name's address for that name
        host = "127.0.0.1" if name == socket.gethostname() and is_loopback(addresses[0]) else name
        lookup = Lookup(plain_host(host), frozenset(map(_spelled, addresses)))
        for address in lookup.addresses:
            self._hosts[address].add(lookup.host)
            self._latest[address, "thread", thread] = lookup
            self._latest[address, "process", process] = lookup
            if not is_loopback(address):  # which programs dial by number all the time
                self._latest[address, "anyone", 0] = lookup

    def lookup_of(self, address: str, process: int, thread: int) -> Lookup | None:
        """Returns the lookup that most likely gave this address to its caller."""
        askers = ("thread", thread), ("process", process), ("anyone", 0)
        return next(filter(None, (self._latest.get((_spelled(address), *a)) for a in askers)), None)

    def host_of(self, address: str, process: int, thread: int) -> str:
        lookup = self.lookup_of(address, process, thread)
        return lookup.host if lookup else plain_host(address)

    def supports(self, attempt: Attempt, claimed: str) -> bool:
        """Whether the name in a handshake or a request is the one that the client looked up.

        It is taken on trust from a client whose lookups we cannot see.
        """
        address = _spelled(attempt.dialled)
        if is_ip_address(claimed):
            return claimed == plain_host(address)
        is_unseen = (address, "process", attempt.process) not in self._latest
        return is_unseen or claimed in self._hosts[address]
