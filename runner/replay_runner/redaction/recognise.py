"""What looks like a credential: by its shape, or by the name it goes under."""

import re
from collections.abc import Iterator

SHORTEST_SECRET = 8

# Each starts with a literal, which the regex engine finds fast. Group 1, if any, is the secret.
_KEY_SHAPES = [
    re.compile(shape)
    for shape in (
        rb"sk-(?=[\w-]*[\dA-Z])[\w-]{20,}",  # OpenAI, Anthropic and others
        rb"sk_(?:live|test)_\w{10,}", rb"rk_(?:live|test)_\w{10,}", rb"whsec_\w{20,}",
        rb"AIza[\w-]{30,}", rb"ya29\.[\w.-]{20,}", rb"GOCSPX-[\w-]{20,}",
        rb"AKIA[A-Z0-9]{16}\b", rb"ASIA[A-Z0-9]{16}\b",
        rb"gh[pousr]_[A-Za-z0-9]{30,}", rb"github_pat_\w{30,}", rb"glpat-[\w-]{20,}",
        rb"hf_[A-Za-z0-9]{30,}", rb"gsk_[A-Za-z0-9]{30,}", rb"xai-[A-Za-z0-9]{30,}",
        rb"pplx-[A-Za-z0-9]{30,}", rb"lsv2_(?:pt|sk)_\w{30,}", rb"tvly-[\w-]{24,}",
        rb"xox[abeprs]-[\w-]{16,}", rb"npm_[A-Za-z0-9]{36}\b", rb"pypi-AgE[\w-]{40,}",
        rb"SG\.[\w-]{20,}\.[\w-]{30,}", rb"hooks\.slack\.com/services/\w+/\w+/(\w{16,})",
    )
]  # fmt: skip
# Without its signature a JWT opens nothing, and clients read the expiry from the rest.
JWT = re.compile(rb"eyJ[\w-]{8,}+\.eyJ[\w-]{4,}+\.([\w-]{16,})")
_ANYWHERE = [
    JWT,
    re.compile(rb"://[^\s/:@\"'<>\\{}$]*:([^\s/@\"'<>\\{}$]+)@[\w\[]"),
    re.compile(
        rb"PRIVATE KEY-----(?:\\[rn]|\s)+((?:[A-Za-z0-9+/=\s]|\\[rn/]){40,}?)(?:\\[rn]|\s)*-----END"
    ),
]
_FIELD_NAMES = (
    rb"(?:access|refresh|id|session|auth|bearer|api)[_-]?token|token|api[_-]?key|passw(?:or)?d"
    rb"|(?:client[_-]?)?secret|secret[_-]?(?:access[_-]?)?key"
)
_JSON_FIELD = re.compile(rb'"(?i:' + _FIELD_NAMES + rb')\\?": ?\\?"([^"\\\s]{8,4096})\\?"')
_SECRET_WORDS = re.compile(
    r"(?:^|_)(?:[A-Z]*(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|APIKEY)|KEY|PASS|PAT|CREDENTIALS?"
    r"|AUTH|AUTHORIZATION|COOKIE)(?:_|\d*$)|_PWD$"
)
_HARMLESS_NAMES = re.compile(
    r"_(?:FILE|PATH|DIR|URL|URI|SOCK|ENDPOINT|HOST|DOMAIN|NAME|TYPE|MODE|METHOD|PROVIDER|LIMIT|COUNT"
    r"|BUDGET|TTL|EXPIRY|HEADER|PREFIX|VERSION|ENABLED|USER|USERNAME|SCHEME|REGION)$"
    r"|(?:IDEMPOTENCY|PUBLIC|CACHE|PARTITION|SORT|PRIMARY|ROUTING|WEBSOCKET|PROJECT|ISSUE|GPG"
    r"|SURROGATE|OBJECT|CONFIG)_KEY|(?:PAGE|NEXT|CONTINUATION|SYNC|MAX|PAGINATION)_?TOKEN"
)
_DOTENV_LINE = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|(.*))""",
    re.MULTILINE,
)


def _starts_a_word(data: bytes, start: int) -> bool:
    before = data[max(start - 3, 0) : start]
    return not before[-1:].isalnum() or before[-2:-1] == b"\\" or before[:1] == b"%"


def by_shape(data: bytes) -> Iterator[bytes]:
    for shape in _KEY_SHAPES:
        for found in shape.finditer(data):
            if _starts_a_word(data, found.start()):
                yield found[found.lastindex or 0]
    for shape in _ANYWHERE:
        yield from (found[1] for found in shape.finditer(data))
    yield from filter(looks_generated, (found[1] for found in _JSON_FIELD.finditer(data)))


def looks_generated(value: bytes) -> bool:
    """Unlike a word, such a value can be replaced wherever it occurs."""
    if len(value) < SHORTEST_SECRET or value.isdigit() or re.search(rb"\s", value):
        return False
    return len(value) >= 16 or bool(re.search(rb"\d", value) and re.search(rb"[A-Za-z]", value))


def looks_like_a_key(value: bytes) -> bool:
    """Stricter, for a value with no telling name. Model names and uuids do not pass."""
    runs = re.findall(rb"[A-Za-z0-9+]{16,}", value)
    is_one_word = re.fullmatch(rb"[\w+=-][\w+/=-]+", value)
    return bool(is_one_word) and any(re.search(rb"\d\D+\d", run) for run in runs)


def is_secret_name(name: str) -> bool:
    """For variables, headers, parameters and flags."""
    words = re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name).upper()
    return bool(_SECRET_WORDS.search(words)) and not _HARMLESS_NAMES.search(words)


def is_dotenv(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name in (".env", ".envrc") or name.startswith(".env.") or name.endswith(".env")


def dotenv_entries(data: bytes) -> Iterator[tuple[str, str]]:
    for found in _DOTENV_LINE.finditer(data.decode("utf-8-sig", "surrogateescape")):
        name, double_quoted, single_quoted, bare = found.groups()
        yield name, double_quoted or single_quoted or re.sub(r"\s+#.*", "", bare or "").strip()
