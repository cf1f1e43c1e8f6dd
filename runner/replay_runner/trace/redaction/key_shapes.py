"""Finds the keys that can be told by their shape alone.

Most of the prefixes, alphabets and lengths are those in the rules of gitleaks 8.30
(https://github.com/gitleaks/gitleaks, MIT licence, copyright Zachary Rice).
"""

import re
from collections.abc import Iterator

from replay_runner.trace.redaction import linear, values

_ALNUM, _HEX, _URL_SAFE = "[A-Za-z0-9]", "[0-9a-fA-F]", r"[\w-]"
_DOTTED, _BASE64 = r"[\w.=-]", "[A-Za-z0-9+/=]"

# For each alphabet and least length, the prefixes that such a key follows.
_PREFIXED = {
    (_URL_SAFE, 16): r"xox[abeprs]- xapp-\d- xoxe\.xox[bp]-",
    (_URL_SAFE, 20): r"sk-(?:ant-[a-z]+\d\d-|proj-|svcacct-|admin-|or-v1-|lf-)? GOCSPX- GR1348941 "
    r"gl(?:cbt|dt|ffct|ft|imt|agent|oas|ptt|soat)- whsec_ sq0(?:atp|csp)- tvly-",
    (_URL_SAFE, 30): r"AIza github_pat_ lsv2_(?:pt|sk)_ glsa_ fo1_ HRKU- sha256~ pypi-AgE tk-us- "
    r"xkeysib- hv[sb]\. PMAK- sgp_ pcsk_ nvapi- dapi",
    (_DOTTED, 20): r"ya29\. gl(?:pat|rt)-",
    (_DOTTED, 32): r"pscale_(?:tkn|oauth|pw)_ duffel_(?:test|live)_ fio-u- dt0c01\.",
    (_ALNUM, 10): "[sr]k_(?:live|test|prod)_",
    (_ALNUM, 16): "sm_[aps]at_",
    (
        _ALNUM,
        30,
    ): r"gh[pousr]_ hf_ api_org_ gsk_ xai- pplx- npm_ r8_ p8e- CLOJARS_ dp\.(?:pt|st|sa)\. "
    r"ico- lin_api_ ntn_ pnu_ rdme_",
    (_ALNUM, 54): "EZ[AT]K AKCp cmVmd",
    (_ALNUM, 100): "EAA[MC]",
    (_HEX, 32): "do[opr]_v1_ pul- rubygems_ sntryu_ shippo_(?:live|test)_ shp(?:at|ca|pa|ss)_ "
    "s-s4t2(?:ud|af)- FLWSECK(?:_TEST)?-",
    (_BASE64, 32): "glc_",
    (_BASE64, 70): "ops_eyJ eyJrIjoi ABSK bedrock-api-key- fm(?:1[ar]|2)_",
    (r"[\w+/=]", 60): "sntrys_",
    ("[A-Z0-9]", 58): "AGE-SECRET-KEY-1",
}
_STRUCTURED = (
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}\b",
    r"LTAI[A-Za-z0-9]{20}\b",
    r"API-[A-Z0-9]{26}\b",
    r"A3-[A-Z0-9]{6}-[A-Z0-9-]{29,30}\b",
    r"SG\.[\w-]{20,24}\.[\w-]{30,}",
    r"pat[A-Za-z0-9]{14}\.[0-9a-f]{64}",
    r"[ps]at\.[\w-]{22}\.[A-Za-z0-9]{24}\.[A-Za-z0-9]{20}",
    r"v1\.0-[0-9a-f]{24}-[0-9a-f]{146}",
    r"[A-Za-z0-9]{14}\.atlasv1\.[\w=-]{60,}",
    r"[\w~.]{3}\dQ~[\w~.-]{31,34}",
    r"[A-Za-z0-9]{6}_[A-Za-z0-9]{29}_mmk",
    r"\d{6,16}:AA[\w-]{32,34}",
)
# What comes before a key in the path of a URL. In JSON a slash may be escaped.
_BEFORE_KEY_IN_PATH = (
    r"hooks\.slack\.com/(?:services|workflows|triggers)/\w+/\w+/(?:\d+/)?",
    r"discord(?:app)?\.com/api/(?:v\d+/)?webhooks/\d+/",
    r"/IncomingWebhook/",
    r"hooks\.zapier\.com/hooks/catch/\d+/",
    r"/with/key/",
    r"(?:alchemy\.com|alchemyapi\.io|infura\.io)/v\d/",
    r"/bot\d{5,16}(?::|%3[Aa])",
    r"/token=",  # in a base URL of `replay gateway`
)
_WORD_START = r"(?:^|[^A-Za-z0-9]|\\[a-z]|%[0-9A-Fa-f]{2})"
_INSIDE_BASE64 = re.compile(rb"[A-Za-z0-9+/]{47}[+/]")
_PREFIXED_KEYS = [
    f"(?:{'|'.join(prefixes.split())}){alphabet}{{{least},}}"
    for (alphabet, least), prefixes in _PREFIXED.items()
]
_KEYS = "|".join((*_PREFIXED_KEYS, *_STRUCTURED))
_PATHS = "|".join(_BEFORE_KEY_IN_PATH).replace("/", r"\\?/")
_ANY_KEY = rf"(?:{_PATHS})([\w.~-]{{6,}}[\w-])|{_WORD_START}({_KEYS})".encode()
_ANY_PREFIX = "|".join([*" ".join(_PREFIXED.values()).split(), "AKIA", "ASIA", r"SG\."]).encode()


def find(data: bytes) -> Iterator[bytes]:
    for found in linear.cached(_ANY_KEY).finditer(data):
        key, start = found[1] or found[2], found.start(2)
        is_in_an_image = start >= 48 and _INSIDE_BASE64.match(data, start - 48, start)
        is_words = values.is_made_of_words(key) and not key.startswith(b"AKIA")
        if not (is_in_an_image or is_words):
            yield key.rstrip(b".")


def public_prefix(key: bytes) -> bytes:
    """Returns the start that all keys of this kind share, or nothing."""
    found = linear.cached(_ANY_PREFIX).match(key)
    return found[0] if found else b""
