"""What is known of Celery's messages, which name their sender by its process id.

`origin` holds that id. `reply_to` is a hash of it and of two addresses in memory, and the body of
a chain repeats that, in base64.
"""

import base64
import binascii
import re
from collections.abc import Callable

from replay_mocks.matching.variations import SAME_PROCESS, Explained

_BODY = re.compile(r'\A\{"body": "([\w+/=]*+)"(?=, "content-encoding": "utf-8".*"argsrepr": )')
_ORIGIN = re.compile(r'(?<="origin": "gen)\d++(?=@)')
PATTERNS = (("reply_to", r'(?<="reply_to": ")[0-9a-f]{8}-[0-9a-f]{4}-[35][0-9a-f-]{21}(?=")'),)


def _decoded(message: str) -> str | None:
    if not (found := _BODY.match(message)):
        return None
    try:
        body = base64.b64decode(found[1], validate=True).decode()
    except (binascii.Error, UnicodeDecodeError):
        return None
    return body + "\n" + message[found.end() :]


def decoded(old: str, new: str) -> tuple[str, str] | None:
    """Returns two texts with their bodies decoded, if both are Celery's messages."""
    return (was, now) if (was := _decoded(old)) and (now := _decoded(new)) else None


def without_origin(text: str) -> str:
    """Returns a message with its body decoded and no process id, or "" if the text is none."""
    return _ORIGIN.sub("", _decoded(text) or "")


def with_recorded_origin(
    old: str, new: str, are_one_process: Callable[[str, str], bool]
) -> Explained:
    was, now = _ORIGIN.findall(old), _ORIGIN.findall(new)
    if len(was) == len(now) == 1 and was != now and are_one_process(was[0], now[0]):
        return Explained(_ORIGIN.sub(was[0], new), [(was[0], now[0], SAME_PROCESS)])
    return Explained(new)
