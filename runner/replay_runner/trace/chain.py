"""The hash chain: one line for each entry, naming the blob that holds it."""

import hashlib
import json
import re
from typing import NamedTuple

HEADER_FILE = "header.json"
CHAIN_FILE = "events.jsonl"
PACK_FILE = "blobs.pack"
SEAL_FILE = "seal.json"
SIGNATURES_FILE = "signatures.jsonl"
UNSEALED = b'{"open": true}\n'
"""The seal of a trace that is being written, so that a lost seal is not mistaken for a crash."""
_LINE = re.compile(
    rb'\{"clock":([1-9]\d{0,11}),"kind":"([\w .-]+)","blob":"(\w*)","hash":"(\w{64})"\}'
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


def parse(header: bytes, text: bytes, seal: bytes) -> list[Link]:
    """Returns the entries, once each line is known to follow from the one before."""
    links = [anchor(header)]
    *lines, torn = text.split(b"\n")
    for number, line in enumerate(lines, 1):
        if not (fields := _LINE.fullmatch(line)):
            raise ChainError(f"line {number} of {CHAIN_FILE} is not an entry")
        link = links[-1].followed_by(fields[2].decode(), fields[3].decode())
        if (int(fields[1]), fields[4].decode()) != (link.clock, link.hash):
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
