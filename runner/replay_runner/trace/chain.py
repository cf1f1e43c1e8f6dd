"""The hash chain: one line for each entry, naming the blob that holds it."""

import hashlib
import json
import re
from typing import NamedTuple

from pydantic_core import from_json

HEADER_FILE = "header.json"
CHAIN_FILE = "events.jsonl"
PACK_FILE = "blobs.pack"
SEAL_FILE = "seal.json"
SIGNATURES_FILE = "signatures.jsonl"
UNSEALED = b'{"open": true}\n'
"""The seal of a trace that is being written, so that a lost seal is not mistaken for a crash."""
_PLAIN_LINE = re.compile(
    rb'\{"clock":([1-9]\d{0,11}),"kind":"(\w+)","blob":"(\w*)","hash":"(\w{64})"\}\n'
)
_compact_json = json.JSONEncoder(separators=(",", ":")).encode


class Link(NamedTuple):
    clock: int
    kind: str
    blob: str
    hash: str

    def line(self) -> bytes:
        return _compact_json(self._asdict()).encode() + b"\n"

    def followed_by(self, kind: str, blob: str) -> "Link":
        clock = self.clock + 1
        digest = hashlib.sha256(f"{self.hash} {clock} {kind} {blob}".encode()).hexdigest()
        return Link(clock, kind, blob, digest)

    def seal(self) -> bytes:
        """Returns the seal of a closed trace, by which a lost end is told from a crash."""
        return json.dumps({"entries": self.clock, "hash": self.hash}).encode() + b"\n"


class ChainError(Exception):
    pass


def anchor(header: bytes) -> Link:
    return Link(0, "header", "", hashlib.sha256(header).hexdigest())


def _plain_links(header: bytes, text: bytes) -> list[Link]:
    """The anchor, and the opening lines that are sound and need no JSON parser to show it."""
    links, start = [last := anchor(header)], 0
    while line := _PLAIN_LINE.match(text, start):
        clock, kind, blob, digest = line.groups()
        made = b"%b %b %b %b" % (last.hash.encode(), clock, kind, blob)
        if int(clock) != len(links) or hashlib.sha256(made).hexdigest().encode() != digest:
            break
        links.append(last := Link(len(links), kind.decode(), blob.decode(), digest.decode()))
        start = line.end()
    return links


def parse(header: bytes, text: bytes, seal: bytes) -> list[Link]:
    links = _plain_links(header, text)
    *lines, torn = text.split(b"\n")
    for number, line in enumerate(lines[len(links) - 1 :], len(links)):
        try:
            fields = from_json(line)
            link = links[-1].followed_by(str(fields["kind"]), str(fields["blob"]))
        except (ValueError, KeyError, TypeError, RecursionError):
            raise ChainError(f"line {number} of {CHAIN_FILE} is not an entry") from None
        if link.line() != line + b"\n":
            what = "it or the header" if number == 1 else "it"
            raise ChainError(
                f"the chain breaks at entry {number}: {what} was edited, dropped or moved"
            )
        links.append(link)
    if seal != UNSEALED and (torn or seal != links[-1].seal()):
        raise ChainError(
            f"{CHAIN_FILE} does not end where {SEAL_FILE} says: entries were cut or added"
        )
    return links[1:]
