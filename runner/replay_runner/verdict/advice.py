"""The `[[match.ignore]]` rules that a report suggests. None covers a write, or a recorded request."""

import glob
import json
from functools import cached_property

from replay_mocks import hooks
from replay_mocks.exchange import Exchange
from replay_mocks.matching.fields import host_and_path
from replay_mocks.matching.rules import Rule, port_of
from replay_runner.calls.call import Calls
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace


def toml_lines(rule: Rule) -> list[str]:
    return [f"{key} = {_toml_value(value)}" for key, value in rule if value]


def _toml_value(value: str | int) -> str:
    if isinstance(value, int):
        return str(value)
    is_plain = "'" not in value and value.isprintable()
    escaped = json.dumps(value.encode(errors="replace").decode(), ensure_ascii=False)
    return f"'{value}'" if is_plain else escaped.replace("\x7f", r"\u007f")


def _place(exchange: Exchange) -> tuple[str, int, str]:
    host, path = host_and_path(exchange.request.url)
    return host, port_of(exchange.request.url), path


def _suggestion(host: str, port: int, path: str) -> str:
    rule = Rule(host=glob.escape(host), port=port, path=glob.escape(path))
    return f"add [[match.ignore]] with {' and '.join(toml_lines(rule))} to replay.toml"


class Advice:
    """Each suggestion is empty where no rule would be safe."""

    def __init__(self, recorded: Trace, replayed: Trace) -> None:
        self._recorded, self._replayed = recorded, replayed

    @cached_property
    def _to_keep(self) -> set[tuple[str, int, str]]:
        calls = Calls(self._recorded, replay=self._replayed)
        writes = filter(calls.may_write, self._replayed.of_type(Http))
        return set(map(_place, (*self._recorded.of_type(Http), *writes)))

    def for_request(self, replayed: Exchange) -> str:
        place = _place(replayed)
        is_kept = place in self._to_keep or place[0] == hooks.HOST  # a hook needs its own answer
        return _suggestion(*place) if all(place) and not is_kept else ""
