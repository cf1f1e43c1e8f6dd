"""Finds values under a telling name in any text: JSON, XML, forms, settings and a tool's output.

The text may be escaped, as a file is inside a model's request. It may also be source code, where
a name is mostly followed by an expression. Each search after a name is bounded.
"""

import contextlib
import functools
import html
import json
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple
from urllib.parse import unquote_to_bytes

from replay_mocks.codecs import lazy
from replay_runner.trace.redaction import linear, names, values

type Text = Literal["unknown", "code", "settings", "unlabelled"]
"""`unlabelled` is for vocabularies and translations, whose names say nothing of their values."""


class Labelled(NamedTuple):
    name: str
    value: bytes
    """With its escapes undone."""
    label: bytes
    """The text from the name to the value."""
    spelled: bytes
    quote: bytes = b""
    """For a number in JSON: the quote that a text in its place needs."""
    is_signature: bool = False


_ENDINGS = (
    rb"pass(?:w(?:or)?d|phrase|code)?|pwd?|pin|secret(?:_?string)?|token|key|credential"
    rb"|authorization|sig|signature|hmac"
)
_AFTER_NAME = (
    rb"""\d?(?:(\\*["'])?[ \t]{0,20}(=>|:=|[:=])|(?: [\w:]{1,20}=\\*"[^<>"]{0,200}")?(>)"""
    rb"""|("\r\n\r\n))"""
)
_LONGEST_NAME = 64
_NOT_IN_A_NAME = lazy.compile(rb"\\[nrt]|\\u00\w\w|%[0-9A-F]{2}|[^\w.-]")
_OF_AN_ACTION = lazy.compile(
    r"(?:TEST|CHANGE|RESET|FORGOT|GENERATE|ENTER|SHOW|HIDE|INVALID|WRONG)_"
)
_NO_PASSWORD = lazy.compile(
    rb"[\^~]?\d++\.\d++\.\d++|\d{4}-\d\d-\d\d|0x[0-9a-fA-F]{40}|#[a-z-]*password"
)
_IN_BRACES = lazy.compile(rb"\{((?:[^}\r\n]|\}\}){1,200}+)\}")
_GAP = lazy.compile(rb"[ \t]{0,20}+")
_OPENING = lazy.compile(rb"""[bru]?(\\{0,7}+["'])""")
_IN_ELEMENT = lazy.compile(
    rb"\s{0,40}+(?:<!\[CDATA\[(.{1,512}?)\]\]>|([^<]{1,8192}+))\s{0,40}+<\\?/"
)
_IN_PART = lazy.compile(rb"[^\r\n]{1,8192}+(?=\r\n--)")
_BARE = lazy.compile(rb"""(?:[^\s"'`\\&;<>]|\\+/|\\u003[dD]){1,8192}+""")
_REST_OF_LINE = lazy.compile(rb"""(?:[^\s"\\]|\\+/|\\u00[23][0-9a-fA-F]){1,8192}+""")
_LINE_START = lazy.compile(rb"""(?:\A|[\r\n"]|\\[nrt]|\t|\xe2\x86\x92|\d:|export |- )\Z""")
_LINE_END = lazy.compile(rb"""[ \t]{0,20}+(?:\Z|[\r\n#]|\\+[nr]|\\*+["'])""")
_SCHEME = lazy.compile(rb"(?i)(?:bearer|basic|token) ++(?=\S)")
_EXPRESSION = lazy.compile(
    rb"[A-Za-z_][\w.]*+[(\[].*|[A-Za-z_]\w{0,23}+(?:\.\w{1,40}+)++|.*,[\w.]++[=:].*|[${(\[*&%@!|-].{0,3}|[${(\[].*|[*&][a-z_]++"
)
_IDENTIFIER = lazy.compile(rb"[A-Za-z_]\w{0,40}+")
_VARIABLE = lazy.compile(rb"_?[A-Z]++(?:_[A-Z0-9]++)++|os\.environ/\w++")
_BLANK = lazy.compile(rb"(?i)\byour[_-]|\.\.\.|\*\*\*|x{5}|<\w++>|\n|\Astring\?")
_PLACE = lazy.compile(values.PLACE.pattern + rb"|arn:.*")
_ABOUT_SECRETS = lazy.compile(rb"(?i)passw|passph|secret|token|key|auth|bearer|credential")
_PROSE = lazy.compile(rb"[^ ]++(?: [^ ]++)++")
_CODE = lazy.compile(
    rb"(?:\b|\\[nt])(?:def \w++\(|class \w++[:( ]|assert[ E(]|import \w|return [\w{(\[]|const \w"
    rb"|function[ (]|await \w|self\.\w|=> ?[{(])"
)
_LABEL = lazy.compile(
    rb"(?=[A-Z])[A-Za-z ]*?\b(?i:password|passphrase|key|token)\b[A-Za-z ]*+[*?]?"
)
_AROUND = 240


@functools.cache
def _labels(more_names: tuple[str, ...]) -> re.Pattern[bytes]:
    endings = b"|".join([_ENDINGS, *(re.escape(name.encode()) for name in more_names)])
    return linear.compile(b"((?i:" + endings + b"))" + _AFTER_NAME)


@functools.lru_cache(16)
def _up_to(quote: bytes) -> re.Pattern[bytes]:
    escaped = re.escape(quote)
    return re.compile(rb"((?:(?!%b)(?:[^\\\r\n]|\\++.)){1,8192}+)%b" % (escaped, escaped))


def unescaped(spelled: bytes, depth: int) -> bytes:
    for _ in range(depth if b"\\" in spelled else 0):
        with contextlib.suppress(ValueError):
            spelled = str(json.loads(b'"' + spelled + b'"', strict=False)).encode()
    return spelled


def name_ending_at(data: bytes, start: int, ending: bytes) -> str:
    """Returns the whole name whose last part begins at `start`."""
    before = data[max(start - _LONGEST_NAME, 0) : start]
    return (_NOT_IN_A_NAME.split(before)[-1] + ending).decode("latin-1")


def is_in_code(data: bytes, at: int, text: Text) -> bool:
    if text != "unknown":
        return text == "code"
    return bool(_CODE.search(data, max(at - _AROUND, 0), at + _AROUND))


class Finder:
    def __init__(self, data: bytes, own_names: frozenset[str], text: Text) -> None:
        """`own_names` are the user's, in lower case."""
        self._data, self._own_names, self._text = data, own_names, text

    def __iter__(self) -> Iterator[Labelled]:
        data = b"" if self._text == "unlabelled" else self._data
        taken = 0
        for found in _labels(tuple(sorted(self._own_names))).finditer(data):
            if found.start() < taken:
                continue
            end = min(filter(lambda at: at >= 0, map(found.start, (2, 3, 4, 5))))
            ending = data[found.start() : end].partition(b" ")[0].rstrip(b"\t")
            name = name_ending_at(data, found.start(), ending)
            start = found.start() + len(ending) - len(name)
            if self._is_telling(name) and (field := self._field(name, start, found)):
                taken = start + len(field.label) + len(field.spelled)
                yield field

    def _is_telling(self, name: str) -> bool:
        is_own = name.lower() in self._own_names
        return is_own or names.is_secret(name) or names.is_certain(name) or _is_signature(name)

    def _field(self, name: str, start: int, found: re.Match[bytes]) -> Labelled | None:
        data, (_, name_quote, sign, element, part) = self._data, found.groups()
        is_signature = _is_signature(name) and name.lower() not in self._own_names
        if is_signature and sign != b"=":
            return None  # a model signs its thinking, and that is no credential
        at = next(_GAP.finditer(data, found.end())).end()
        quote, is_bare = b"", False
        if element:
            is_tag = re.search(rb"<(?:\w++:)?\Z", data[max(start - 20, 0) : start])
            if not (is_tag and (inside := _IN_ELEMENT.match(data, at))):
                return None
            at, spelled = inside.start(inside.lastindex or 0), (inside[1] or inside[2]).rstrip()
            value = html.unescape(spelled.decode("latin-1")).encode("latin-1", "replace")
        elif part:
            if not (inside := _IN_PART.match(data, at)):
                return None
            value = spelled = inside[0]
        elif data[start - 1 : start] == b";" and (inside := _IN_BRACES.match(data, at)):  # ODBC
            at, spelled, value = inside.start(1), inside[1], inside[1].replace(b"}}", b"}")
            if _IDENTIFIER.fullmatch(value) and not values.looks_generated(value):
                return None  # a blank in a template
        elif opening := _OPENING.match(data, at):
            if not (inside := _up_to(opening[1]).match(data, opening.end())):
                return None
            at, spelled = inside.start(), inside[1]
            # In `input("Password: ") + "x"`, that quote ends a text.
            if not name_quote and re.match(rb"[\s),;+.%\]}]|\\+n", spelled):
                return None
            value = unescaped(spelled, len(opening[1]).bit_length())
        elif spelled := self._bare(name, start, found, at):
            value, is_bare = unescaped(spelled, 2), True
            quote = name_quote if name_quote and value.isdigit() else b""
            if data[start - 1 : start] in (b"?", b"&") or _is_signature(name):
                value = unquote_to_bytes(value)
        else:
            return None
        if scheme := _SCHEME.match(spelled):
            at, spelled, value = at + scheme.end(), spelled[scheme.end() :], value[scheme.end() :]
        field = Labelled(name, value, data[start:at], spelled, quote, is_signature)
        return field if self._is_secret(field, start, is_bare=is_bare) else None

    def _bare(self, name: str, start: int, found: re.Match[bytes], at: int) -> bytes:
        """Returns a value that has no quotes, unless it is more likely to be code or prose."""
        data, name_quote = self._data, found[2]
        if name_quote:
            number = re.match(rb"\d{4,20}+(?=[\s,}\\])", data[at : at + 21])
            return number[0] if number and names.is_password(name) else b""
        scheme = _SCHEME.match(data, at)
        is_spaced = found[3] != b"=" or data[found.start(3) - 1 : found.start(3)] in b" \t"
        begins_line = _LINE_START.search(data[max(start - 8, 0) : start].rstrip(b" ") or b"\n")
        is_whole_line = is_spaced or (name.isupper() and begins_line)
        word = (_REST_OF_LINE if is_whole_line else _BARE).match(
            data, scheme.end() if scheme else at
        )
        if not word or word[0].startswith(b"=") or (at > found.end() and not is_spaced):
            return b""
        value = word[0].rstrip(b",;)]}'`")
        if _EXPRESSION.fullmatch(word[0]) or _EXPRESSION.fullmatch(value):
            return b""
        if scheme or values.looks_like_a_key(value):
            return data[at : word.start() + len(value)]
        if found[3] == b":" and at == found.end():
            return b""  # settings have a space here, and packed code has none
        if is_spaced and not (value == word[0] and _LINE_END.match(data, word.end())):
            return b""
        is_an_argument = value != word[0] and _IDENTIFIER.fullmatch(value)
        names_a_variable = _IDENTIFIER.fullmatch(value) and _ABOUT_SECRETS.search(value)
        may_be_code = is_spaced or (self._text != "settings" and not name.isupper())
        if is_an_argument or (
            may_be_code and names_a_variable and not values.looks_generated(value)
        ):
            return b""
        is_setting = not is_spaced and name.isupper() and not _IDENTIFIER.fullmatch(value)
        return value if is_setting or not is_in_code(self._data, start, self._text) else b""

    def _is_secret(self, field: Labelled, start: int, *, is_bare: bool) -> bool:
        name, value = field.name, field.value
        if values.is_no_value(value) or b"PRIVATE KEY" in value or b"REPLAY_SECRET_" in value:
            return False
        if name.lower() in self._own_names:
            return True
        if field.is_signature:
            is_a_name = b"." in value or b" " in field.label or _VARIABLE.fullmatch(value)
            return len(value) >= 16 and values.looks_generated(value) and not is_a_name
        if _BLANK.search(value) or len(value.decode(errors="replace")) < 3:
            return False
        if _VARIABLE.fullmatch(value) or _PLACE.fullmatch(value) or value[:2] in (b'{"', b'["'):
            return False
        words = names.words(name).rstrip("0123456789")
        is_a_message = re.search(rb"(?i)error", self._data[max(start - 16, 0) : start])
        if _NO_PASSWORD.fullmatch(value) or (
            (is_a_message or _OF_AN_ACTION.match(words)) and values.is_made_of_words(value)
        ):
            return False
        if words == "PWD" and value.startswith((b"/", b"~", b".")):
            return False
        if not names.is_certain(name) or words in ("TOKEN", "PASS", "PW", "PIN"):
            if values.SETTING.fullmatch(value) and words != "PIN":
                return False
            if words == "PIN":
                return value.isdigit() and len(value) >= 4
            if words.endswith(("KEY", "PASS", "PW")):
                return words != "KEY" and values.looks_like_a_key(value)
            return values.looks_generated(value) and (words == "TOKEN" or len(value) >= 16)
        if values.is_stock(value) or (is_bare and not (names.is_password(name) or value[7:])):
            return False  # as in `API_KEY=ollama`, which an agent may test for
        if _PROSE.fullmatch(value) and _is_a_sentence(value):
            return False
        if value.isdigit() and len(value) < 4:
            return False
        is_ordinary = values.is_plain(value) or (
            not values.looks_generated(re.sub(rb"(?i)\Ax-", b"", value))
            and (_ABOUT_SECRETS.search(value) or _IDENTIFIER.fullmatch(value) or b" " in value)
        )
        has_blank = not is_bare and re.search(rb"\{\w[\w.]*+\}|%s", value)
        # `TOKEN_HEADER = "X-Auth-Token"` is code wherever it is seen.
        is_assigned = not is_bare and re.search(rb"\w ?[=:] ?\\*+[\"']\Z", field.label)
        if (
            is_assigned
            and is_ordinary
            and self._text != "settings"
            and _ABOUT_SECRETS.search(value)
        ):
            return False
        return not ((is_ordinary or has_blank) and is_in_code(self._data, start, self._text))


def is_no_credential(name: str, value: bytes) -> bool:
    """Whether a value under a telling name is a path, a date or a blank, or tells of an action."""
    is_of_an_action = _OF_AN_ACTION.match(names.words(name)) and not values.is_made_up(value)
    is_other = _PLACE.fullmatch(value) or _NO_PASSWORD.match(value) or _VARIABLE.fullmatch(value)
    return bool(is_of_an_action or is_other or _BLANK.search(value) or value.startswith(b"/"))


def _is_a_sentence(value: bytes) -> bool:
    """Whether a value is prose. A passphrase has spaces too, but no full stop or talk of passwords."""
    has_small_word = re.search(rb"(?i)\b(?:the|your|an?|for|to|of|be|must|not|enter)\b", value)
    is_a_label = _LABEL.fullmatch(value)
    return bool(
        is_a_label
        or value.endswith((b".", b":"))
        or (has_small_word and _ABOUT_SECRETS.search(value))
    )


def _is_signature(name: str) -> bool:
    return bool(re.search(r"(?:^|_)(?:SIG|SIGNATURE|HMAC)$", names.words(name)))
