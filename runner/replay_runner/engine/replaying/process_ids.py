"""Makes a recorded answer's `kill 4711` name the same process in a replay."""

import re
from collections.abc import Mapping

from replay_mocks.codecs import rewrite
from replay_mocks.exchange import Body

# A command that takes process ids, up to its last number. Any other number may be an amount.
_PHRASE = re.compile(
    rb"(?:(?<![\w-])|(?<=\\n))(?:kill|pkill|pgrep|ps|pstree|lsof|pwdx|pmap|renice)"
    rb"(?:[ ,=]{1,4}[\w%-]{1,24}){0,32}(?<=\d)(?!\w)"
    rb"|(?:/proc/|--pid[ =])\d{1,7}(?!\w)"
)
_PARTS_OF_NAMES = (
    b"kill",
    b"pgrep",
    b"ps",
    b"lsof",
    b"pwdx",
    b"pmap",
    b"renice",
    b"/proc/",
    b"--pid",
)
_NUMBER = re.compile(rb"(?<!\w)(-[sn] |-)?(\d{1,7})(?!\w)")
_LAST_SIGNAL = 64


def _may_have_a_phrase(text: bytes) -> bool:
    """Whether a text has a part of one of the commands' names. This is far quicker than `_PHRASE`."""
    return any(part in text for part in _PARTS_OF_NAMES)


class ProcessIds:
    def __init__(self, recorded: Mapping[str, str], replayed: Mapping[str, int]) -> None:
        """`recorded` has each id's key. `replayed` has each key's id, and grows as the run goes."""
        self._recorded, self._replayed = recorded, replayed

    def substitutions(self, body: Body) -> dict[bytes, bytes]:
        """Returns each phrase of the answer that names a recorded process, with this run's id."""
        if not self._replayed:
            return {}
        texts = (answer := body.read()), *rewrite.reassembled(answer)
        phrases = {p for text in texts if _may_have_a_phrase(text) for p in _PHRASE.findall(text)}
        return {old: new for old in phrases if (new := _NUMBER.sub(self._own_id, old)) != old}

    def _own_id(self, number: re.Match[bytes]) -> bytes:
        is_a_signal = number[1] and int(number[2]) <= _LAST_SIGNAL
        own = self._replayed.get(self._recorded.get(number[2].decode(), ""))
        return b"%s%d" % (number[1] or b"", own) if own and not is_a_signal else number[0]
