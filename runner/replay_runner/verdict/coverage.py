"""Finds what a `[match]` rule covers in a trace."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from replay_mocks.exchange import Exchange
from replay_mocks.matching.fields import Path, body_fields, path_text, request_fields
from replay_mocks.matching.rules import Rule, Rules
from replay_runner.trace.events import Command, Connection, FileChange, Http
from replay_runner.trace.git import RefChange
from replay_runner.trace.reader import Trace
from replay_runner.verdict import contents, replies, screen
from replay_runner.verdict.report import Tolerated


class Covered(NamedTuple):
    rule: Rule
    text: str
    """What its pattern matched, or else the whole value."""
    request: Exchange | None
    """The agent's request, if the value is in one."""


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if value and isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(member, (*path, key))
    else:
        yield path, "" if isinstance(value, bytes) else str(value)


def _in_exchange(exchange: Http) -> Iterator[tuple[Path, str]]:
    yield from _leaves(request_fields(exchange), ())
    for index, message in enumerate(exchange.messages):
        yield from _leaves(body_fields(message.body.read()), ("websocket", index, "content"))
    if exchange.inbound:
        yield from _leaves(replies.fields_of(exchange), ("reply",))


def _beside_exchanges(trace: Trace) -> Iterator[tuple[Path, str]]:
    for stream in ("stdout", "stderr"):
        yield (stream,), os.fsdecode(trace.stream_bytes(stream))
    if trace.run.streams.kinds[1] == "terminal":
        yield screen.PATH, os.fsdecode(screen.screens_of(trace, trace)[0].text)
    for command in trace.of_type(Command):
        yield from _leaves(
            {"arguments": list(command.arguments), "folder": command.folder}, ("command",)
        )
    for change in trace.of_type(FileChange):
        yield ("file_name",), change.path
        for path, part in contents.parts(change.body.read(), ("files", change.path)):
            yield from _leaves(part, path)


def _matches(rules: Sequence[Rule], url: str, path: Path, text: str) -> Iterator[tuple[Rule, str]]:
    name = path_text(path)
    for rule in (rule for rule in rules if rule.covers(url, name)):
        found = (match[0] for match in re.finditer(rule.pattern, text)) if rule.pattern else [text]
        yield from ((rule, piece) for piece in found)


def covered(trace: Trace, rules: Sequence[Rule]) -> Iterator[Covered]:
    """Yields each value that a rule covers. Git's changes and servers' answers are not searched."""
    for exchange in trace.of_type(Http):
        url, request = exchange.request.url, None if exchange.inbound else exchange
        if here := [rule for rule in rules if rule.covers_url(url)]:
            for path, text in _in_exchange(exchange):
                yield from (Covered(*found, request) for found in _matches(here, url, path, text))
    if anywhere := [rule for rule in rules if rule.covers_url("")]:
        for path, text in _beside_exchanges(trace):
            yield from (Covered(*found, None) for found in _matches(anywhere, "", path, text))


def _fits_a_place(rule: Rule, trace: Trace) -> bool:
    if rule.is_for_whole_exchanges:
        return any(rule.covers_url(e.request.url) for e in trace.of_type(Http)) or any(
            rule.covers_address(connection.address) for connection in trace.of_type(Connection)
        )
    if re.match(r"\$?\.?git\b", rule.json_path) and trace.of_type(RefChange):
        return True
    return next(covered(trace, [rule]), None) is not None


def unmatched(rules: Rules, traces: Sequence[Trace], tolerated: Sequence[Tolerated]) -> list[str]:
    """Returns the rules that fit nothing in these traces, which are likely misspelt or out of date."""
    used = {found.reason.partition(" by the rule ")[2] for found in tolerated}
    return [
        f"[[match.{kind}]] {rule}"
        for kind, listed in rules
        for rule in listed
        if str(rule) not in used and not any(_fits_a_place(rule, trace) for trace in traces)
    ]
