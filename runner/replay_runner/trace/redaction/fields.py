"""Finds the named values in settings files and commands, and the place of each in the text.

A file may be damaged or half written, and must keep its layout, so none is parsed as a whole.
Each finder takes linear time.
"""

import codecs
import contextlib
import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from replay_mocks.codecs import lazy


class Field(NamedTuple):
    name: str
    value: bytes
    """With its escapes undone."""
    label: int
    """Where the text that names the value begins."""
    start: int
    end: int
    needs_quotes: bool = False
    """Whether a word in its place would not parse, as with a number in JSON."""
    is_comment: bool = False


_DOUBLE_QUOTED = rb'"(?P<double>(?:[^"\\\r\n]++|\\.)*+)'
_JSON_TOKEN = lazy.compile(
    _DOUBLE_QUOTED + rb'"?(?P<colon>\s*+:)?|(?P<number>-?\d[\w.+-]*+)|[][{}]'
)
_NAME = lazy.compile(
    rb"""(?P<comment>(?<![^\s])[#;])|(?P<newline>[\r\n])|(?<![\w.-])(?P<name>[\w.-]++)"""
    rb"""["']?(?:[ \t]|\xc2\xa0)*+(?P<sign>[=:])(?:[ \t]|\xc2\xa0)*+"""
)
_QUOTED = lazy.compile(
    rb'"""\r?\n?(?P<long>(?:[^"]++|"(?!""))*+)"""|\'\'\'\r?\n?(?P<raw>(?:[^\']++|\'(?!\'\'))*+)\'\'\'|'
    + _DOUBLE_QUOTED
    + rb""""|'(?P<single>(?:[^'\r\n]++|'')*+)'"""
)
_REST_OF_LINE = lazy.compile(rb"[^\r\n]*+")
_REST_OF_ITEM = lazy.compile(rb"[^\r\n,\]}]*+")
_REST_OF_TEXT = {quote: lazy.compile(rb"[^\r\n%b]*+" % quote) for quote in (b'"', b"'")}
_BEFORE_COMMENT = lazy.compile(rb"(?:[^ \t]++|[ \t]++(?![#;]))*+")
_YAML_TAGS = lazy.compile(rb"(?:[&!]\S*+[ \t]++)*+")
_YAML_BLOCK = lazy.compile(rb"[|>][\d+-]{0,2}[ \t]*+(?:#[^\r\n]*+)?(?![^\r\n])")
_NEXT_LINE = lazy.compile(rb"[ \t]*+(?:#[^\r\n]*+)?[\r\n]++(?P<indent>[ \t]*+)(?P<dash>- ++)?")
_MAPPING = lazy.compile(rb"""(?:"[^"\r\n]*+"|[^\s:]++)[ \t]*+:(?!\S)|[\w.-]++[ \t]++=[ \t]""")
_LIST_GAP = lazy.compile(rb"(?:[\s,]++|#[^\r\n]*+)*+")
_SHELL_NAME = lazy.compile(
    rb"(?<![\w$-])(?:(?:setenv|set(?:[ \t]++-[\w-]++){1,4}+|SETUVAR(?: --export)?)[ \t]++"
    rb"(?P<spaced>[A-Z_][A-Z0-9_]*+)[ \t:]++|(?P<export>export[ \t]++)?(?P<name>[A-Za-z_]\w*+)=)"
)
_SHELL_WORD = lazy.compile(
    _DOUBLE_QUOTED + rb""""(?![\w"'])|\$?'(?P<single>[^'\r\n]*+)'(?![\w"'\\])"""
    rb"""|(?P<bare>(?:[^\s;&|()<>\\'"]++|\\.|'[^'\r\n]*+'|"[^"\r\n]*+")++)"""
)
_SHELL_QUOTING = lazy.compile(rb"""\\(.)|'([^']*+)'|"([^"]*+)\"""")
_WORD = lazy.compile(rb"(?:\xef\xbb\xbf)?(?:" + _DOUBLE_QUOTED + rb'"(?!\S)|(?P<bare>\S++))')
_XML = lazy.compile(
    rb"<(?P<name>[\w.-]++)>\s*+(?P<value>[^<\r\n]++)|"
    rb'key="(?P<key>[\w.-]++)"\s++value="(?P<setting>[^"]++)"'
)
_PASSWORD_OPTIONS = {
    rb"(?:mysql|mariadb)[\w-]{0,12}": rb"-p",
    rb"sshpass|login|mongo(?:sh|dump|restore|export|import)?": rb"-p ?",
    rb"(?:redis|valkey)-cli": rb"-a ",
    rb"sqlcmd|mosquitto_[ps]ub": rb"-P ?",
    rb"ldap(?:search|add|modify|delete|whoami)": rb"-w ?",
    rb"curl": rb"""(?:-[uU]|--(?:proxy-)?user) ?\\?["']?[^\s:]{0,100}+:""",
}
# The first such option counts, since `sshpass -p x ssh -p 22` has another.
_WITH_PASSWORD = lazy.compile(
    rb"(?<![\w-])(?:%s)" % b"|".join(
        rb"(?:%s)(?: ++[^\s;|&]{1,200}+){0,24}? ++%s" % pair for pair in _PASSWORD_OPTIONS.items()
    )
    + rb"""(?:'([^'\n]{1,200}+)'|"([^"\n]{1,200}+)"|([^\s;|&'"\\]{1,200}+))"""
)  # fmt: skip


def password_at(found: re.Match[bytes], group: int, value: bytes | None = None) -> Field:
    """Returns the field of a password that has no name. `value` is it with its escapes undone."""
    return Field("password", value or found[group], found.start(), *found.span(group))


def _without_escapes(spelled: bytes) -> bytes:
    if b"\\" in spelled:
        with contextlib.suppress(ValueError):
            return str(json.loads(b'"' + spelled + b'"', strict=False)).encode()
        return re.sub(rb"\\(.)", rb"\1", spelled)
    return spelled


def in_json(data: bytes) -> Iterator[Field]:
    """Yields JSON's fields. A list's items go under its name, or under the flag before them."""
    name, label, flag = "", 0, ""
    outer: list[str] = []
    for token in _JSON_TOKEN.finditer(data):
        if token["colon"]:
            name, label, flag = token["double"].decode(errors="replace"), token.start(), ""
        elif token[0] in (b"[", b"{"):
            outer.append(name)
        elif token[0] in (b"]", b"}"):
            name, flag = outer.pop() if outer else "", ""
        elif token["number"]:
            yield Field(name, token[0], label, *token.span(), needs_quotes=True)
        else:
            value, (start, end) = _without_escapes(token["double"]), token.span("double")
            if pair := re.match(rb"(?:--([\w-]++)|([A-Z][A-Z0-9_]*+))=(?=[^=])", token["double"]):
                inner = (pair[1] or pair[2]).decode()
                yield Field(inner, value[pair.end() :], start, start + pair.end(), end)
            yield Field(flag or name, value, label, start, end)
            flag = value[2:].decode() if re.fullmatch(rb"--[\w-]++", value) else ""


class Settings:
    """Reads YAML, TOML, INI and the formats like them."""

    def __init__(self, data: bytes, *, is_typed: bool) -> None:
        """`is_typed` means that every text has quotes, as in TOML."""
        self._data = data
        self._is_typed = is_typed
        self._at = 0

    def fields(self, is_wanted: Callable[[str], bool]) -> Iterator[Field]:
        line = len(codecs.BOM_UTF8) if self._data.startswith(codecs.BOM_UTF8) else 0
        is_comment = False
        while found := _NAME.search(self._data, self._at):
            self._at = found.end()
            if found["newline"]:
                line, is_comment = found.end(), False
            elif found["comment"]:
                is_comment = True
            elif is_wanted(name := found["name"].decode()):
                for field in self._values(found, found.start() - line):
                    yield field._replace(name=name, label=found.start(), is_comment=is_comment)

    def _values(self, name: re.Match[bytes], column: int) -> Iterator[Field]:
        data, is_yaml = self._data, name["sign"] == b":"
        has_structure = is_yaml or self._is_typed
        if is_yaml:
            self._skip(_YAML_TAGS)
        first = data[self._at : self._at + 1]
        if is_yaml and self._skip(_YAML_BLOCK):
            yield from self._lines_below(column, is_block=True)
        elif first in b"\r\n" or (has_structure and first == b"#"):
            yield from self._lines_below(column, is_block=False)
        elif has_structure and first == b"[":
            yield from self._list()
        elif not (has_structure and first in b"{*"):
            before = data[max(name.start() - 8, 0) : name.start()].rstrip(b" \t\"'")
            is_inline = has_structure and before.endswith((b"{", b","))
            rest = _REST_OF_ITEM if is_inline else _REST_OF_LINE
            quote = data[max(name.start() - 1, 0) : name.start()]
            if quote in _REST_OF_TEXT and quote not in name[0]:
                rest = _REST_OF_TEXT[quote]  # as in `header = "Authorization: Bearer ..."`
            yield self._scalar(rest, has_comments=has_structure)

    def _skip(self, pattern: re.Pattern[bytes]) -> bytes:
        found = pattern.match(self._data, self._at)
        self._at = found.end() if found else self._at
        return found[0] if found else b""

    def _list(self) -> Iterator[Field]:
        self._at += 1
        self._skip(_LIST_GAP)
        while self._data[self._at : self._at + 1] not in b"[]{}":
            yield self._scalar(_REST_OF_ITEM, has_comments=True)
            self._skip(_LIST_GAP)

    def _lines_below(self, column: int, *, is_block: bool) -> Iterator[Field]:
        while line := _NEXT_LINE.match(self._data, self._at):
            is_inside = len(line["indent"]) + bool(line["dash"]) > column
            if not is_inside or (not is_block and _MAPPING.match(self._data, line.end())):
                return
            self._at = line.end()
            if is_block or not self._data.startswith(b"#", self._at):
                yield self._scalar(_REST_OF_LINE, has_comments=not is_block)

    def _scalar(self, rest: re.Pattern[bytes], *, has_comments: bool) -> Field:
        start = self._at
        quoted = _QUOTED.match(self._data, start)
        if quoted and self._data[quoted.end() : quoted.end() + 1] in b" \t\r\n,]}#;":
            self._at = quoted.end()
            kind = str(quoted.lastgroup)
            value = quoted[kind].replace(b"''", b"'") if kind == "single" else quoted[kind]
            value = _without_escapes(value) if kind in ("double", "long") else value
            return Field("", value, start, *quoted.span(kind))
        value = self._skip(rest)
        bare = _BEFORE_COMMENT.findall(value)[0]
        # In an INI file, what looks like a comment may be the end of a password.
        value = (bare if has_comments or len(bare) >= 16 else value).rstrip()
        return Field("", value, start, start, start + len(value), needs_quotes=self._is_typed)


def in_shell(data: bytes) -> Iterator[Field]:
    """The variables that get a literal value. A function's own, in lower case, are left out."""
    at = 0
    while found := _SHELL_NAME.search(data, at):
        name, at = (found["spaced"] or found["name"]).decode(), found.end()
        if not (found["export"] or name.isupper()) or not (word := _SHELL_WORD.match(data, at)):
            continue
        kind, at = str(word.lastgroup), word.end()
        value = word[kind]
        expanded = re.sub(rb"\\.|'[^']*+'", b"", value) if kind == "bare" else value
        if kind != "single" and re.search(rb"(?<!\\)(?:`|\$[A-Za-z_{(]|^\$)", expanded):
            continue
        if kind == "double":
            value = re.sub(rb'\\([$`"\\])', rb"\1", value)
        elif kind == "bare":
            value = _SHELL_QUOTING.sub(lambda part: b"".join(part.groups(b"")), value)
        label = found.start("spaced" if found["spaced"] else "name")
        yield Field(name, value, label, *word.span(kind))


def in_words(data: bytes, is_wanted: Callable[[str], bool]) -> Iterator[Field]:
    """Yields the wanted fields of `.netrc` or `.yarnrc`, where a value is the word after its name."""
    words = _WORD.finditer(data)
    for word in words:
        name = word[str(word.lastgroup)].rpartition(b":")[2].decode(errors="replace")
        if is_wanted(name) and (value := next(words, None)):
            kind = str(value.lastgroup)
            text = re.sub(rb"\\(.)", rb"\1", value[kind]) if kind == "double" else value[kind]
            yield Field(name, text, word.start(), *value.span(kind))


def in_xml(data: bytes) -> Iterator[Field]:
    for found in _XML.finditer(data):
        name, kind = found["name"] or found["key"], str(found.lastgroup)
        yield Field(name.decode(), found[kind], found.start(), *found.span(kind))


def in_options(text: bytes) -> Iterator[Field]:
    """Yields the passwords that well-known programs take after an option, as in `mysql -pSECRET`."""
    for found in _WITH_PASSWORD.finditer(text):
        field = password_at(found, found.lastindex or 0)
        if not field.value.startswith((b"$", b"`", b"-")):
            yield field
