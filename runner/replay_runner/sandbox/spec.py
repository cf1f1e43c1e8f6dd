"""The description of one run of an agent, for a recording and a replay alike."""

import enum
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field


class Start(enum.IntEnum):
    AFRESH = 0
    AS_TEMPLATE = 1
    FROM_TEMPLATE = 2


@dataclass(frozen=True)
class RunSpec:
    """All that the init needs to start an agent and to answer its calls."""

    command: Sequence[str]
    environment: Mapping[str, str]
    workspace: str
    cwd: str
    seed: bytes = b""
    clock_start: float = 0
    """The Unix time at which the agent's clock starts; 0 leaves it the real clock."""
    umask: int = 0o022
    start: Start = Start.AFRESH
    entropy_scheme: int = 1
    readings: bytes = b""
    """The clock readings of a recording, to be given back."""
    has_other_code: bool = False
    """Whether a thread that is much slower than it was is to have the running clock."""
    streams: Sequence[int] = (0, 0, 0, 0, 0)
    """The kind of each standard stream, then the terminal's rows and columns."""
    terminal_modes: bytes = b""
    descriptors: Sequence[int] = ()
    """Those from 3 on that are open. In a sandbox they lead nowhere."""
    outputs: Mapping[int, int] = field(default_factory=dict)
    """Those of them whose writes are reported, each with the lowest one that has the same file."""
    sockets: Sequence[int] = ()
    """Those outputs that are sockets."""
    sees_every_write: bool = False
    """Whether calls other than write() count on an output, and its copies above 9."""
    collects: bool = False
    """Whether the init reports each path that is used, and waits before a first change."""
    notes_inputs: bool = False
    """Whether the init notes each path that is asked about. It must be so for all runs of a sandbox."""
    quiet: Sequence[str] = ()
    """Folders of programs and libraries. What is read in them is not reported."""
    store: str = ""
    """A folder that the agent finds empty when it lists it, and cannot remove."""
    statuses: bytes = b""
    listings: bytes = b""
    """What stat() and a folder's listing are to give, in the init's form."""
    refused_locks: Sequence[tuple[int, str]] = ()
    """The attempts to lock a file that are to fail, each with its number among those on that file."""

    def preparations(self) -> Iterator[tuple[str, Sequence[int], bytes]]:
        """Yields the commands that the init must have before it starts the agent."""
        yield "entropy", [self.entropy_scheme], b""
        yield "streams", self.streams, self.terminal_modes
        if self.descriptors:
            yield "descriptors", [int(self.sees_every_write), max(self.descriptors)], b""
        for number in sorted({*self.descriptors}):
            verb = "socket-descriptor" if number in self.sockets else "descriptor"
            yield verb, [number, self.outputs.get(number, 0)], b""
        yield "readings", [int(self.has_other_code)], self.readings
        if self.notes_inputs:
            yield "note-inputs", (), b""
        yield "quiet", (), joined(self.quiet)
        yield "statuses", (), self.statuses
        yield "listings", (), self.listings
        for attempt, path in self.refused_locks:
            yield "refuse-lock", [attempt], os.fsencode(path)
        if self.collects:
            yield "collect", (), b""
        if self.store:
            yield "store", (), os.fsencode(self.store)


def joined(strings: Iterable[str]) -> bytes:
    """Returns the strings as the init reads them, each ended by a NUL."""
    return b"".join(os.fsencode(string) + b"\0" for string in strings)
