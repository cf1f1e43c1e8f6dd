"""Finds the values that `[redact] patterns` hid, and that are data and not credentials.

In a replay of an outside trace any key will do, but any customer's number will not.
"""

import os
import re

from replay_mocks import placeholders
from replay_mocks.exchange import Request
from replay_runner.trace.redaction.redactor import Redactor

_NAME_BEFORE = re.compile(rb'([\w-]+)"?\s*[:=]\s*"?(?:\w+ )?\Z')
_LOOK_BACK = 80


def patterned_data(redactor: Redactor, redacted: Request) -> list[str]:
    """Their placeholders, where the request has them under no name that says it is a secret."""
    if not redactor.patterned:
        return []
    head = "\n".join((redacted.url, *map(": ".join, redacted.headers), ""))
    text, found = os.fsencode(head) + redacted.body.read(), set()
    for place in placeholders.UNNAMED.finditer(text):
        if place[0] in redactor.patterned and place[0] not in found:
            name = _NAME_BEFORE.search(text[max(0, place.start() - _LOOK_BACK) : place.start()])
            if not (name and redactor.is_secret_name(name[1].decode())):
                found.add(place[0])
    return sorted(map(bytes.decode, found))
