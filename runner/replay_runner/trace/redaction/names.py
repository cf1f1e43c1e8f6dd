"""Tells from the name of a variable, header, flag or field whether its value is a credential."""

import re
from functools import lru_cache

from replay_mocks.codecs import lazy

_SECRET = lazy.compile(
    r"(?:^|_)(?:[A-Z]*(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|APIKEY)|KEY|API_KEYS|PASS|PAT"
    r"|(?:SSH|DB|PG|SQL|SMTP|MAIL|ROOT|ADMIN|STORE|KEY)PASS|PASSCODE|CREDS|CREDENTIALS?|AUTH|AUTHORIZATION|COOKIE)(?:_|\d*+$)|_(?:PWD?|PSW|PIN)$"
)
_HARMLESS = lazy.compile(
    r"_(?:FILE|PATH|DIR|URL|URI|SOCK|ENDPOINT|HOST|DOMAIN|NAME|TYPE|MODE|METHOD|PROVIDER|LIMIT|COUNT"
    r"|BUDGET|TTL|EXPIRY|EXPIRATION|TIMEOUT|SECONDS|MINUTES|MS|SIZE|LENGTH|ALGORITHM|MODEL|ENCODING"
    r"|SCOPES?|AUDIENCE|ISSUER|PREFIX|VERSION|ENABLED|USER|USERNAME|EMAIL|SCHEME|REGION|QUOTA)$"
    r"|KEY_HEADER$|(?:IDEMPOTENCY|PUBLIC|CACHE|PARTITION|SORT|PRIMARY|ROUTING|SOCKET|PROJECT|ISSUE"
    r"|GPG|SURROGATE|OBJECT|CONFIG)_KEY"
    r"|(?:PAGE|NEXT|CONTINUATION|SYNC|MAX|PAGINATION|PROGRESS|RESUME|CLIENT_REQUEST)_?TOKEN"
)
_PASSWORD = lazy.compile(
    r"(?:PASSWORD|PASSWD|PASSPHRASE|PASSCODE|(?:SSH|DB|PG|SQL|SMTP|MAIL|ROOT|ADMIN|STORE|KEY)PASS|(?:^|_)PWD?|_PASS|_PSW|(?:^|_)PIN)\d*+$"
)
_CERTAIN = lazy.compile(
    r"(?:^|_)(?:[A-Z]*SECRET|SECRETS|SECRET_STRING|PASS|API_?KEYS?|AUTHORIZATION"
    r"|(?:SECRET|PRIVATE|ACCESS|ACCOUNT|LICENSE|MASTER|SIGNING|ENCRYPTION)_?KEY|KEY_DATA"
    r"|(?:ACCESS|REFRESH|SESSION|SECURITY|O?AUTH|BEARER|API|ID|IDENTITY|REGISTRY)_?TOKEN"
    r"|AUTH_IDENT|EXTRA_?HEADER)\d*+$|^_*+TOKEN$|^_AUTH$"
)
_ID = lazy.compile(
    r"(?:^|_)(?:IDS?|SHA\d*+|HASH|DIGEST|COMMIT|REF|REV|REVISION|CHECKSUM|NAME)(?:_|$)"
)


@lru_cache(1024)
def words(name: str) -> str:
    """Returns `apiKey` and `api-key` as `API_KEY`."""
    return re.sub(r"\W|(?<=[a-z])(?=[A-Z])", "_", name).upper()


@lru_cache(1024)
def is_secret(name: str) -> bool:
    return bool(_SECRET.search(words(name))) and not _HARMLESS.search(words(name))


def is_password(name: str) -> bool:
    """Whether a person may have chosen the value, so that it can be a word or a number."""
    return bool(_PASSWORD.search(words(name)))


def is_certain(name: str) -> bool:
    """Whether it names a credential whatever the value is. `key` and `eos_token` do not."""
    return is_password(name) or bool(_CERTAIN.search(words(name)))


def is_of_an_id(name: str) -> bool:
    """Whether it says that a random-looking value is no credential."""
    return bool(_ID.search(words(name)) or _HARMLESS.search(words(name)))
