"""Divides a tool's result into pieces that can be left out. What stays keeps its own spelling."""

import json
import re
from collections.abc import Container, Iterator
from functools import cached_property
from itertools import pairwise

from replay_mocks import hooks
from replay_mocks.protocols import is_http, server_launched_by
from replay_runner.calls.providers.decode import has_model_path
from replay_runner.trace.events import Http

_DEEPEST = 32
_LONG_LINE = 80
_SPACE = re.compile(r"[ \t\r\n]*")
_SENTENCE_END = re.compile(r"(?<=[.!?] )|(?<=>)(?=<)")
_scan = json.JSONDecoder().raw_decode


def _skip_space(text: str, start: int) -> int:
    found = _SPACE.match(text, start)
    return found.end() if found else start


def _members(text: str) -> list[tuple[str, int, int, int]] | None:
    """Returns each key of a JSON object or array, where its member and value start, and their end."""
    start = _skip_space(text, 6 if text.startswith("data: ") else 0)
    try:
        if text[start : start + 1] not in ("{", "[") or text[_scan(text, start)[1] :].strip():
            return None
    except (ValueError, RecursionError):
        return None
    found: list[tuple[str, int, int, int]] = []
    at = _skip_space(text, start + 1)
    while text[at] not in "]}":
        key, value = f"[{len(found)}]", at
        if text[start] == "{":
            name, colon = _scan(text, at)
            key, value = f".{name}", _skip_space(text, _skip_space(text, colon) + 1)
        end = _scan(text, value)[1]
        found.append((key, at, value, end))
        at = _skip_space(text, end)
        at = _skip_space(text, at + 1) if text[at] == "," else at
    return found


class Piece:
    def __init__(
        self, text: str, key: str = "", parent: "Piece | None" = None, lead: str | None = None
    ) -> None:
        """A piece with a `lead`, which may be empty, is a JSON value."""
        self.key, self._source, self._lead = key, text, lead or ""
        self.label: str = (parent.label if parent else "") + key
        self._depth: int = parent._depth + 1 if parent else 0
        self._is_quoted = lead is not None and text.startswith('"')
        self.text: str = json.loads(text) if self._is_quoted else text
        self._opening = self._separator = self._closing = ""

    @cached_property
    def parts(self) -> list["Piece"]:
        text = self.text
        members = _members(text) if self._depth < _DEEPEST else []
        if members:
            self._opening, self._closing = text[: members[0][1]], text[members[-1][3] :]
            self._separator = next((text[a[3] : b[1]] for a, b in pairwise(members)), "")
            return [Piece(text[v:end], key, self, text[at:v]) for key, at, v, end in members]
        noun, texts = "line", re.findall(r"[^\n]*\n|[^\n]+", text)
        if len(texts) == 1 and len(text) > _LONG_LINE:
            noun, texts = "sentence", list(filter(None, _SENTENCE_END.split(text)))
        if members is not None or len(texts) < 2:
            return []
        return [Piece(part, f" {noun} {number}", self) for number, part in enumerate(texts, 1)]

    def without(self, cut: Container["Piece"]) -> str:
        parts = self.__dict__.get("parts", ())  # what was never divided has lost nothing
        left = [part._lead + part.without(cut) for part in parts if part not in cut]
        if left == [part._lead + part._source for part in parts]:
            return self._source
        text = self._opening + self._separator.join(left) + self._closing
        if not self._is_quoted:
            return text
        return json.dumps(text, ensure_ascii=self._source.isascii() or not _is_unicode(text))

    def find(self, *keys: str) -> Iterator["Piece"]:
        """Yields the pieces at this path of keys. `*` stands for any key."""
        if not keys:
            yield self
        for part in self.parts if keys else ():
            if keys[0] in ("*", part.key):
                yield from part.find(*keys[1:])


def _is_unicode(text: str) -> bool:
    return not re.search("[\ud800-\udfff]", text)


def _payloads(message: Piece) -> Iterator[Piece]:
    for result in (*message.find(".result"), *message.find("*", ".result")):
        yield from result.find(".structuredContent")
        for key in (".content", ".contents"):
            yield from result.find(key, "*", ".text")


def result_of(exchange: Http) -> tuple[Piece, list[Piece]] | None:
    """The whole answer, and its largest pieces that may go. A protocol's own fields are none."""
    response = exchange.response
    is_whole = exchange.ending == "complete" and not (exchange.inbound or exchange.messages)
    if (
        not (response and is_whole)
        or has_model_path(exchange.request)
        or server_launched_by(exchange)
    ):
        return None
    try:
        whole = Piece(response.body.read().decode())
    except UnicodeDecodeError:
        return None
    payloads = [whole]
    if hook := hooks.hook_of(exchange):
        payloads = list(whole.find(".result")) if hook.kind == "tool" else []
    elif '"jsonrpc"' in whole.text or not is_http(exchange):
        payloads = list(_payloads(whole))
    return whole, [part for payload in payloads for part in payload.parts]
