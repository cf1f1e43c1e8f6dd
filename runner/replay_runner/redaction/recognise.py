"""What looks like a credential: by its shape, or by the name it goes under.

These patterns read text that a stranger may have written. Each must take linear time: a match
that fails may not run over a place at which another can start.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

SHORTEST_SECRET = 8

# Each starts with a literal, which the regex engine finds fast. Group 1, if any, is the secret.
_KEY_SHAPES = [
    re.compile(shape)
    for shape in (
        rb"sk-[\w-]{20,}",  # OpenAI, Anthropic and others
        rb"sk_(?:live|test)_\w{10,}", rb"rk_(?:live|test)_\w{10,}", rb"whsec_\w{20,}",
        rb"AIza[\w-]{30,}", rb"ya29\.[\w.-]{20,}", rb"GOCSPX-[\w-]{20,}",
        rb"AKIA[A-Z0-9]{16}\b", rb"ASIA[A-Z0-9]{16}\b",
        rb"gh[pousr]_[A-Za-z0-9]{30,}", rb"github_pat_\w{30,}", rb"glpat-[\w-]{20,}",
        rb"hf_[A-Za-z0-9]{30,}", rb"gsk_[A-Za-z0-9]{30,}", rb"xai-[A-Za-z0-9]{30,}",
        rb"pplx-[A-Za-z0-9]{30,}", rb"lsv2_(?:pt|sk)_\w{30,}", rb"tvly-[\w-]{24,}",
        rb"xox[abeprs]-[\w-]{16,}", rb"npm_[A-Za-z0-9]{36}\b", rb"pypi-AgE[\w-]{40,}",
        rb"SG\.[\w-]{20,}+\.[\w-]{30,}", rb"hooks\.slack\.com/services/\w++/\w++/(\w{16,})",
        rb"token=([\w.~-]{16,}+)/",  # in a base URL of `replay gateway`
    )
]  # fmt: skip
# Without its signature a JWT opens nothing, and clients read the expiry from the rest.
JWT = re.compile(rb"\.eyJ[\w-]{4,}+\.([\w-]{16,})")
_PRIVATE_KEY = re.compile(
    rb"PRIVATE KEY(?: BLOCK)?-----(?:\\[rn]|\s)*+"
    rb"(?:(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{0,200}+(?:\\[rn]|\s)++){0,4}+"
    rb"((?:(?:\\[rn]|\s)*+(?:[A-Za-z0-9+/=]++|\\/))++)(?:\\[rn]|\s)*+-----END"
)
URL_PASSWORD = re.compile(rb"(://[^\s/:@\"'<>\\{}]*+:)([^\s/@\"'<>\\{}]++)@(?=[\w\[])")
_FIELD_NAMES = (
    rb"(?:access|refresh|id|session|auth|bearer|api)[_-]?token|token|(?:x-)?api[_-]?key"
    rb"|passw(?:or)?d|(?:client[_-]?)?secret|secret[_-]?(?:access[_-]?)?key"
)
_SECRET_WORDS = re.compile(
    r"(?:^|_)(?:[A-Z]*(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|APIKEY)|KEY|API_KEYS|PASS|PAT"
    r"|CREDENTIALS?|AUTH|AUTHORIZATION|COOKIE)(?:_|\d*+$)|_PWD$"
)
_HARMLESS_NAMES = re.compile(
    r"_(?:FILE|PATH|DIR|URL|URI|SOCK|ENDPOINT|HOST|DOMAIN|NAME|TYPE|MODE|METHOD|PROVIDER|LIMIT|COUNT"
    r"|BUDGET|TTL|EXPIRY|EXPIRATION|TIMEOUT|SECONDS|MINUTES|MS|SIZE|LENGTH|ALGORITHM|MODEL|ENCODING"
    r"|SCOPES?|AUDIENCE|ISSUER|PREFIX|VERSION|ENABLED|USER|USERNAME|EMAIL|SCHEME|REGION)$"
    r"|KEY_HEADER$|(?:IDEMPOTENCY|PUBLIC|CACHE|PARTITION|SORT|PRIMARY|ROUTING|SOCKET|PROJECT|ISSUE"
    r"|GPG|SURROGATE|OBJECT|CONFIG)_KEY|(?:PAGE|NEXT|CONTINUATION|SYNC|MAX|PAGINATION)_?TOKEN"
)
# Replacing one of these everywhere would break the code around it, and protect nothing.
_STOCK_VALUES = {
    b"password", b"postgres", b"postgresql", b"changeme", b"username", b"disabled", b"required",
    b"optional", b"anything", b"anonymous", b"undefined", b"placeholder", b"not-needed",
    b"lm-studio", b"localhost", b"minioadmin", b"rabbitmq", b"redacted", b"********",
    b"authorization", b"x-api-key",
}  # fmt: skip
_WORDS = re.compile(rb"(?:(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}+(?![a-z]))[_./-]?+)++")
_REFERENCE = re.compile(rb"\$[A-Z_][A-Z0-9_]*+|\$\{[^}]*+\}|\$\(.*\)|%\w++%|%(?:\(\w++\))?s")


def _starts_a_word(data: bytes, start: int) -> bool:
    before = data[max(start - 3, 0) : start]
    return not before[-1:].isalnum() or before[-2:-1] == b"\\" or before[:1] == b"%"


def by_shape(data: bytes) -> Iterator[bytes]:
    for shape in _KEY_SHAPES:
        for found in shape.finditer(data):
            key = found[found.lastindex or 0]
            is_slug = key.startswith(b"sk-") and len(key) < 200 and _WORDS.fullmatch(key)
            if _starts_a_word(data, found.start()) and not is_slug:
                yield key
    yield from JWT.findall(data)
    yield from (key for key in _PRIVATE_KEY.findall(data) if len(key) >= 40)


def field_patterns(more_names: Sequence[str]) -> list[re.Pattern[bytes]]:
    """For JSON, also inside a JSON string, and for multipart forms. Groups: name and value."""
    names = b"|".join([_FIELD_NAMES, *(re.escape(name.encode()) for name in more_names)])
    return [
        re.compile(rb'"((?i:' + names + rb"))" + rest)
        for rest in (
            rb'\\?"\s{0,4}:\s{0,4}\\?"((?:[^"\\\s]++|\\/|\\u00[2-7][0-9a-fA-F])++)\\?"',
            rb'"\r\n\r\n([^"\s]++)\r\n--',
        )
    ]


def could_be_secret(value: bytes) -> bool:
    """Not if it is short, a stock word, or only says where the secret is (`${API_KEY}`)."""
    return len(value) >= SHORTEST_SECRET and not is_stock(value) and not is_reference(value)


def is_stock(value: bytes) -> bool:
    return value.lower() in _STOCK_VALUES


def is_reference(value: bytes) -> bool:
    return bool(_REFERENCE.fullmatch(value))


def looks_generated(value: bytes) -> bool:
    """Unlike words, such a value can be replaced wherever it occurs."""
    if len(value) < SHORTEST_SECRET or value.isdigit() or re.search(rb"\s", value):
        return False
    if re.search(rb"\d", value):
        return len(value) >= 16 or bool(re.search(rb"[A-Za-z]", value))
    has_endless_word = re.search(rb"[a-z]{24}|[A-Z]{24}", value)
    return len(value) >= 16 and bool(has_endless_word or not _WORDS.fullmatch(value))


def looks_like_a_key(value: bytes) -> bool:
    """Stricter, for a value with no telling name. Model names and uuids do not pass."""
    runs = re.findall(rb"[A-Za-z0-9+]{16,}", value)
    is_one_word = re.fullmatch(rb"[\w+=-][\w+/=-]++", value)
    return bool(is_one_word) and any(len(re.findall(rb"\d+", run)) > 1 for run in runs)


@lru_cache(1024)
def is_secret_name(name: str) -> bool:
    """For variables, headers, parameters and flags."""
    words = re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name).upper()
    return bool(_SECRET_WORDS.search(words)) and not _HARMLESS_NAMES.search(words)
