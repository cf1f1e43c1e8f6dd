"""Shows the redactor the names that a call's values have in their protocol, and inside packed blobs."""

import re
from collections.abc import Iterable

from replay_mocks.codecs.byte_text import to_bytes
from replay_mocks.protocols.wire import as_json
from replay_runner.trace.redaction import names
from replay_runner.trace.redaction.redactor import Redactor

_LONGEST_NAME, _LONGEST_SECRET = 100, 8192
_NAME_A_SETTING = ("key", "name")
# A key and its text as pickle and MessagePack have them, once `byte_text` and JSON have spelled those.
_PACKED_FIELD = re.compile(
    r"(?:\\u00..|\\.)?([A-Za-z_-]{3,40}+)"
    r"(?:(?:(?:\u2894)?\u288c|\u28d9)(?:\\u00..|\\.|[ -~])|[\u28a0-\u28bf])([!#-\[\]-~]{6,512}+)"
)
_NO_TEXT = "\u2880".encode()[:2]
_MAY_BE_NAMED = re.compile(rb"(?i)pass|pwd|secret|token|key|cred")


def learn_labelled(redactor: Redactor, labelled: Iterable[tuple[str, str]]) -> None:
    """Learns from values as it would from the fields of a JSON object."""
    pairs = [(n, v) for n, v in labelled if len(n) < _LONGEST_NAME and 0 < len(v) < _LONGEST_SECRET]
    if any(redactor.is_secret_name(name) or name in _NAME_A_SETTING for name, _ in pairs):
        redactor.scan(b"{%b}" % b",".join(b"%b:%b" % tuple(map(as_json, pair)) for pair in pairs))
        for name, value in pairs:
            if names.is_password(name) and redactor.is_secret_name(name):
                redactor.learn_under(name, to_bytes(value))


def learn_packed(redactor: Redactor, stored: bytes) -> None:
    if _NO_TEXT in stored and _MAY_BE_NAMED.search(stored):
        learn_labelled(redactor, _PACKED_FIELD.findall(stored.decode()))
