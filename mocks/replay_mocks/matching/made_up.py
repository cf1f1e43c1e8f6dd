"""The forms of the values that a run may make up, and how a text is cut at them."""

import base64
import re
from functools import lru_cache
from typing import Any

from replay_mocks import placeholders
from replay_mocks.matching import timestamps
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.fields import body_fields
from replay_mocks.matching.rules import Rules

_HEX = "[0-9a-fA-F]"
_SIGNATURE = placeholders.SIGNATURE_PREFIX.decode() + "[0-9a-f]{12}"
UNNAMED_SECRET = placeholders.PREFIX.decode() + "[0-9a-f]{12}"
_MADE_UP = {
    "jwt": rf"eyJ[\w-]{{1,512}}+\.eyJ[\w-]{{1,8192}}+\.{_SIGNATURE}",
    "signature": _SIGNATURE,
    "uuid": rf"(?<!{_HEX})(?:{_HEX}{{8}}-{_HEX}{{4}}-[1467]{_HEX}{{3}}-[89abAB]{_HEX}{{3}}-{_HEX}{{12}}"
    rf"|{_HEX}{{12}}[14]{_HEX}{{3}}[89abAB]{_HEX}{{15}})(?!{_HEX})",
    "ulid": r"(?<![0-9A-Za-z])01(?:[0-9A-HJKMNP-TV-Z]{24}|[0-9a-hjkmnp-tv-z]{24})(?![0-9A-Za-z])",
    "temporary": r"(?<=/tmp/)(?:tmp[a-z0-9_]{8}|tmp\.[A-Za-z0-9]{10}"
    r"|[\w.-]*-(?=[A-Za-z0-9]{0,5}[A-Z])[A-Za-z0-9]{6})(?![\w-])"
    r"|(?<=/)\.tmp[A-Za-z0-9]{6}(?![\w-])",  # Rust's, which it makes from the monotonic clock
    "port": r"(?:(?<=localhost:)|(?<=127\.0\.0\.1:))(?:3[3-9]|[4-6]\d|32(?=[789]))\d{3}(?!\d)",
    "chunk": r"Chunk ID: [0-9a-f]{6}(?=(?:\n|\\n)Wall time)",
    "session": r"Process running with session ID \d{4,5}(?=\n|\\n)",
    "session_argument": r'session_id": ?\d{4,5}(?![\d.])',
    "address": r"(?<= at )0x(?:0000)?[57af][0-9a-f]{10}0(?!\w)",
    "thread": r"(?<![\w.])1[2-4]\d{13}(?![\w]|\.\d)",  # the address of its stack
    "time": timestamps.PATTERN,
}
# Shorter ones may be git's ids, and longer ones are digests.
OWN_TOKEN = r"(?<![0-9A-Za-z])(?=[0-9]*[a-f])[0-9a-f]{16,30}(?![0-9A-Za-z])"
REASONS = {
    "signature": "a signature that the agent made, in the replay with a stand-in for its key",
    "secret": "a secret that cannot be compared without the key that sealed the recording",
    "uuid": "a random uuid",
    "ulid": "a ULID that holds a time within its run",
    "task": "an id that LangGraph works out from that of a checkpoint",
    "version": "the random end of the version of one of LangGraph's channels",
    "reply_to": "an id that Celery works out from its process id",
    "temporary": "a temporary path",
    "port": "a temporary port",
    "chunk": "the random id of a piece of a command's output",
    "session": "the random number of a command that was left running",
    "session_argument": "the random number of a command that was left running",
    "address": "the address of an object in memory",
    "thread": "the address by which a thread is known",
    "own": "a name that the agent, which is unchanged, made up for itself",
    "token": Doubt.OWN_TOKEN,
    "time": "a timestamp at the same offset from its run's clock",
}
# Two random draws share few characters; a value with a slip or a counter in it shares most.
LEAST_DIFFERING = {"uuid": 5, "token": 8, "temporary": 4, "port": 1, "chunk": 2}

type Token = tuple[str, str]


@lru_cache(64)
def scanner(user_patterns: tuple[tuple[str, str], ...]) -> re.Pattern[str]:
    patterns = (*user_patterns, *_MADE_UP.items())
    return re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns))


@lru_cache(16384)
def split(pattern: re.Pattern[str], text: str) -> tuple[tuple[str, ...], tuple[Token, ...]]:
    """The fixed text, and the values between its pieces that might be made up."""
    fixed, tokens, position = [], [], 0
    for found in pattern.finditer(text):
        fixed.append(text[position : found.start()])
        tokens.append((found.lastgroup or "", found[0]))
        position = found.end()
    return (*fixed, text[position:]), tuple(tokens)


def values_that_may_bind(text: str, rules: Rules) -> tuple[Token, ...]:
    """Returns the values in a text that a run may have made up, each with its kind."""
    patterns = tuple((f"bind{n}", rule.pattern) for n, rule in enumerate(rules.bind))
    return split(scanner(patterns), text)[1]


def are_temporary_names(old: str, new: str) -> bool:
    """Whether both are Node's temporary names. `export-Client` has their shape, but is words."""
    (stem, _, ending), (new_stem, _, new_ending) = (name.rpartition("-") for name in (old, new))
    are_words = all(re.fullmatch(r"[A-Z][a-z]+\d*|[A-Z\d]+", e) for e in (ending, new_ending))
    return stem == new_stem and not are_words


def parts_of_jwt(token: str) -> dict[str, Any]:
    *encoded, signature = token.split(".")
    header, claims = (
        body_fields(base64.urlsafe_b64decode(part + "==")) if len(part) % 4 != 1 else part
        for part in encoded
    )
    return {"header": header, "claims": claims, "signature": signature}
