"""The hash chain: one line for each entry, naming the blob that holds it."""

import hashlib
import json
from dataclasses import dataclass

from pydantic_core import from_json

HEADER_FILE = "header.json"
CHAIN_FILE = "events.jsonl"
PACK_FILE = "blobs.pack"
SEAL_FILE = "seal.json"
SIGNATURES_FILE = "signatures.jsonl"
UNSEALED = b'{"open": true}\n'
"""The seal of a trace that is being written, so that a lost seal is not mistaken for a crash."""
_compact_json = json.JSONEncoder(separators=(",", ":")).encode


@dataclass(frozen=True)
class Link:
    clock: int
    kind: str
    blob: str
    hash: str

    def line(self) -> bytes:
        return _compact_json(vars(self)).encode() + b"\n"

    def followed_by(self, kind: str, blob: str) -> "Link":
        clock = self.clock + 1
        digest = hashlib.sha256(f"{self.hash} {clock} {kind} {blob}".encode()).hexdigest()
        return Link(clock, kind, blob, digest)

    def seal(self) -> bytes:
        """Written when a trace is closed, so that losing its end is not mistaken for a crash."""
        return json.dumps({"entries": self.clock, "hash": self.hash}).encode() + b"\n"


class ChainError(Exception):
    pass


def anchor(header: bytes) -> Link:
    return Link(0, "header", "", hashlib.sha256(header).hexdigest())


def parse(header: bytes, text: bytes, seal: bytes) -> list[Link]:
    links = [anchor(header)]
    *lines, torn = text.split(b"\n")
    for number, line in enumerate(lines, 1):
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
