"""Keeps track of the children that the agent talks to, and of what descends from them."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from replay_mocks.mcp import stdio
from replay_runner.base.config import ServerSettings
from replay_runner.engine.answerer import Answerer
from replay_runner.proxy import messages as m
from replay_runner.sandbox.observer import Attempt, Spawn

_SHELL_VARIABLES = ("_", "SHLVL", "OLDPWD")


@dataclass(frozen=True)
class _Session(Attempt):
    """Stands where a connection does. Its address keeps two sessions of one server apart."""

    @property
    def address(self) -> str:
        return self.host


def _launch_body(spawn: Spawn) -> bytes:
    variables = {k: v for k, v in sorted(spawn.variables.items()) if k not in _SHELL_VARIABLES}
    return json.dumps({"command": spawn.command, "environment": variables}).encode()


class Children:
    def __init__(self, answerer: Answerer, settings: Sequence[ServerSettings]) -> None:
        self._answerer, self._settings = answerer, settings
        self._launches: Counter[str] = Counter()
        self._parents: dict[int, int] = {}
        self.nearest_tap: dict[int, int] = {}
        """For each process, the child with a stdio proxy that it is or descends from."""
        self.names: dict[int, str] = {}
        self.servers: set[int] = set()
        self.plain: set[int] = set()

    def setting_for(self, spawn: Spawn) -> ServerSettings | None:
        line = " ".join(spawn.command)
        return next((s for s in self._settings if fnmatchcase(line, f"*{s.command}*")), None)

    def owner_of(self, process: int) -> int:
        """The server that a process belongs to, or a child that may yet turn out to be one."""
        chain, tap = [], self.nearest_tap.get(process, 0)
        while tap:
            chain.append(tap)
            tap = self._parents[tap]
        servers = [tap for tap in chain if tap in self.servers]
        return servers[-1] if servers else next((t for t in chain if t not in self.plain), 0)

    def tap(self, spawn: Spawn, *, is_replay: bool, address: str = "") -> None:
        """Gives a child a stdio proxy, unless it is left alone. With an `address`, that session is mocked."""
        answerer, setting = self._answerer, self.setting_for(spawn)
        is_left_alone = (setting and setting.exclude) or self.owner_of(spawn.parent) in self.servers
        if not address and (is_left_alone or not spawn.exists):
            answerer.sandbox.decide_spawn(spawn.id, "leave")
            return
        answerer.log.redactor.learn_variables(spawn.variables.items())
        command = [answerer.log.redactor.text(word) for word in spawn.command]
        name = address.partition(" ")[0] or (setting and setting.name) or stdio.server_name(command)
        self._launches[name] += 1
        self.names[spawn.id], self._parents[spawn.id] = name, self.nearest_tap.get(spawn.parent, 0)
        answerer.attempts[spawn.id] = _Session(
            spawn.id,
            address or f"{name} #{self._launches[name]}",
            0,
            spawn.parent,
            spawn.parent,
            "",
            True,
        )
        is_known = bool(address or setting)
        answerer.proxy.send(m.WatchChild(spawn.id, name, is_known, is_replay, _launch_body(spawn)))
        answerer.sandbox.decide_spawn(spawn.id, "mock" if address else "relay")
