"""Whether a replay of a trace has any use for the store's salt.

Whoever holds the salt can test a guess against each placeholder and pseudonym that it made, in any
export of that store. A replay needs it only to know a real value again.
"""

import re

from replay_mocks.exchange import header
from replay_runner.redaction.vault import PREFIX
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace

_UNNAMED = re.compile(PREFIX + rb"[0-9a-f]{12}")
_ONLY_NAMED = re.compile(rf"\w+ {PREFIX.decode()}\w+")
"""The note on a variable's secret. One that is kept, or that a file holds, reads otherwise."""


def is_needed(trace: Trace) -> bool:
    """False only where each secret came from a variable, and so is known by that one's name."""
    run, pack = trace.run, trace.blobs.pack
    if run.source or run.mounts or run.redaction:
        return True
    if not all(_ONLY_NAMED.fullmatch(fact.value) for fact in trace.facts("secret")):
        return True
    logins = (header(made.request.headers, "authorization") for made in trace.of_type(Http))
    if any(login.lower().startswith("basic ") for login in logins):  # base64 hides a placeholder
        return True
    return any(_UNNAMED.search(pack.read(record)) for record in pack.records.values()) or any(
        _UNNAMED.search(data) for _, data in trace.files()
    )
