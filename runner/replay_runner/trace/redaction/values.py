"""Tells from a value itself how likely it is to be a credential. Each test takes linear time."""

import re

from replay_mocks.codecs import lazy

SHORTEST_SECRET = 8

# Replacing one of these everywhere would break the code around it, and protect nothing.
_STOCK = {
    b"password", b"postgres", b"postgresql", b"changeme", b"username", b"disabled", b"required",
    b"optional", b"anything", b"anonymous", b"undefined", b"placeholder", b"not-needed",
    b"lm-studio", b"localhost", b"minioadmin", b"rabbitmq", b"authorization", b"x-api-key",
    b"admin", b"root", b"guest", b"user", b"test", b"pass", b"secret", b"example", b"default",
    b"mysql", b"redis", b"mongo", b"dummy", b"invalid", b"missing", b"expired", b"enabled",
    b"function", b"content", b"message", b"object", b"system", b"assistant", b"success",
    b"passed", b"failed", b"skipped", b"current-password", b"new-password", b"passwd",
}  # fmt: skip
_NO_VALUE = lazy.compile(
    rb"(?i:true|false|null|none|nil|yes|no|on|off|str|string|bytes|text|redacted|hidden|masked"
    rb"|x++|n/a|bearer\W*+|\*++[a-z]++\*++)"
    rb"|[^A-Za-z0-9\x80-\xff]++|<[\w -]++>|\[[\w -]++\]|\{+[\w .:|-]*+\}++"
)
_WORDS = lazy.compile(rb"(?:(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}+(?![a-z]))[_./-]?+)++")
_REFERENCE = lazy.compile(rb"\$[A-Z_][A-Z0-9_]*+|\$\{[^}]*+\}|\$\(.*\)|%\w++%|%(?:\(\w++\))?s")
_ONE_WORD = lazy.compile(rb"[A-Z]?[a-z]{1,15}+|[A-Z]{1,15}+|\d{1,11}+")
# Under a vague name such as S3_KEY or EOS_TOKEN: a number, a marker, or a file's path.
SETTING = lazy.compile(
    rb"\d{1,11}+|\d*+\.[\de-]++|[<\[].*[>\]]|(?:[\w.=-]++/)++[\w=-]*+(?:\.\w{1,7}+)++"
)
PLACE = lazy.compile(rb"(?:~|\.\.?)?(?:/[a-z._][\w.-]*+){2,}+|\w++://.*")
"""A path or a URL."""
_UUID = lazy.compile(rb"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")

_NOT_MADE_UP = lazy.compile(
    rb"[0-9a-f]{40}|[0-9a-f]{8,19}|0x\w++|\w++://.*|[\w.-]++=.*[^=]|[\d.:T+Z-]++|v?\d++\.\d.*"
    rb"|[\w./-]+\.[a-z]{1,5}+(?::\d++)*+:?|[A-Z\d]++(?:_[A-Z\d]++)++|[a-z\d]{1,12}+(?:[_./-][a-z\d]{1,12}+)++"
    rb"|[a-z][a-z_-]*+:\d{2,5}+"
)


def could_be_secret(value: bytes) -> bool:
    """Whether a value is long enough, no common word, and no mere reference such as `${API_KEY}`."""
    return len(value) >= SHORTEST_SECRET and not (is_stock(value) or is_no_value(value))


def is_stock(value: bytes) -> bool:
    return value.lower() in _STOCK


def is_reference(value: bytes) -> bool:
    return bool(_REFERENCE.fullmatch(value))


def is_no_value(value: bytes) -> bool:
    """Whether it is empty, a switch, a mask, a blank to fill in or a reference."""
    return not value or bool(_NO_VALUE.fullmatch(value)) or is_reference(value)


def is_made_of_words(value: bytes) -> bool:
    return len(value) < 200 and bool(_WORDS.fullmatch(value)) and not _has_endless_word(value)


def is_plain(value: bytes) -> bool:
    """Whether it is short, one word or a number, and so may occur by chance."""
    return len(value) < SHORTEST_SECRET or bool(_ONE_WORD.fullmatch(value))


def is_uuid(value: bytes) -> bool:
    return bool(_UUID.fullmatch(value))


def is_commit_id(value: bytes) -> bool:
    return bool(re.fullmatch(rb"[0-9a-f]{40}", value))


def _has_endless_word(value: bytes) -> bool:
    return bool(re.search(rb"[a-z]{24}|[A-Z]{24}", value))


def looks_generated(value: bytes) -> bool:
    """Whether a value looks generated, and so, unlike words, can be replaced wherever it occurs."""
    if len(value) < SHORTEST_SECRET or value.isdigit() or re.search(rb"\s", value):
        return False
    if re.search(rb"\d", value):
        return len(value) >= 16 or bool(re.search(rb"[A-Za-z]", value))
    return len(value) >= 16 and (_has_endless_word(value) or not _WORDS.fullmatch(value))


def looks_like_a_key(value: bytes) -> bool:
    """Whether a value with no telling name looks like a key. Model names and uuids do not."""
    runs = re.findall(rb"[A-Za-z0-9+]{16,}", value)
    is_one_word = re.fullmatch(rb"[\w+=-][\w+/=-]++", value)
    return bool(is_one_word) and any(len(re.findall(rb"\d+", run)) > 1 for run in runs)


def is_made_up(value: bytes) -> bool:
    """Whether it is plainly a password or a key, and no id, version, path or blank."""
    has_signs = len(re.findall(rb"[\d!#$%&*@^~]", value)) > 1 and looks_generated(value)
    is_a_blank = re.search(rb"\*\*\*|\.\.\.", value)
    is_ordinary = is_a_blank or (
        _NOT_MADE_UP.fullmatch(value) or is_uuid(value) or b"REPLAY_SECRET" in value
    )
    return has_signs and not is_ordinary
