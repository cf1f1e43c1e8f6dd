"""Reads a Redis client's commands into calls, and reads or makes up the replies."""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import pairwise
from typing import Any
from urllib.parse import quote

from replay_mocks.protocols.conversation import (
    LISTENING,
    Host,
    Incoming,
    Line,
    Listener,
    Server,
    Unreadable,
    Waiting,
    WireCall,
)
from replay_mocks.protocols.redis import commands, resp

_MESSAGES = ("MESSAGE", "PMESSAGE", "SMESSAGE")
_HIDDEN = "(not stored)"


def _label(key: str) -> str:
    """Returns the word of a key that may say what it holds: `token` in `user:7:token`."""
    return next((part for part in reversed(key[-200:].split(":")) if not part.isdigit()), "")


def _labelled(items: list[Any]) -> Iterator[tuple[str, str]]:
    """Yields each text with the one before it, which may be its key or its field."""
    for before, item in pairwise([None, *items]):
        if isinstance(before, str) and isinstance(item, str):
            yield _label(before), item
        yield from _labelled(resp.items_of(item))


class _Client:
    """The part that a listener and a server share."""

    def __init__(self, host: Host) -> None:
        self.host, self.calls = host, deque[WireCall]()
        self._incoming = Incoming(self._read)
        self._session: dict[str, Any] = {}
        self._last: WireCall | None = None
        self._is_queueing = self._is_watching = False

    def from_client(self, data: bytes) -> None:
        self._incoming.feed(data)

    def _read(self, incoming: Incoming) -> Waiting[None]:
        while True:
            words = yield from resp.read(incoming)
            if not (isinstance(words, list) and words and all(isinstance(w, str) for w in words)):
                raise Unreadable("a command is no list of strings")
            length = 2 if words[0].upper() in commands.WITH_SUBCOMMAND else 1
            self.calls.append(call := self._call(" ".join(words[:length]).upper(), words[length:]))
            self.host.ask(call)

    def _call(self, name: str, arguments: list[str]) -> WireCall:
        if name in commands.NO_PLAIN_REPLY:
            raise Unreadable(f"{name} cannot be replayed")
        arguments = self._without_password(name, arguments)
        self.host.learn(_labelled(arguments[::2] if name in ("SETEX", "PSETEX") else arguments))
        if name == "HELLO" and arguments[:1] in (["2"], ["3"]):
            self._session["protocol"] = int(arguments[0])
        is_setup = name in commands.SETUP and not self._is_queueing
        fields: dict[str, Any] = {"command": name, "arguments": arguments}
        kept = ("protocol",) if is_setup else self._session
        if session := {key: self._session[key] for key in kept if key in self._session}:
            fields["session"] = session
        fields |= {"transaction": "MULTI"} if self._is_queueing else {}
        call = WireCall(f"/{quote(name, safe='')}", fields, is_setup)
        call.stays_open = name in commands.SUBSCRIBE or name == "CLIENT TRACKING"
        if not is_setup:
            call.follows = self._last
        self._follow(name, arguments, call)
        return call

    def _follow(self, name: str, arguments: list[str], call: WireCall) -> None:
        if name == "SELECT":
            self._session |= {"database": arguments[0]} if arguments else {}
            if arguments == ["0"]:
                del self._session["database"]
        elif name == "RESET":
            self._session = {}
        self.has_client_left = name == "QUIT"
        is_over = name in ("EXEC", "DISCARD", "RESET")
        self._is_queueing = (self._is_queueing or name == "MULTI") and not is_over
        is_unwatched = is_over or (name == "UNWATCH" and not self._is_queueing)
        self._is_watching = (self._is_watching or name == "WATCH") and not is_unwatched
        if not (self._is_queueing or self._is_watching):
            self._last = None
        elif not call.is_setup:
            self._last = call

    def _without_password(self, name: str, arguments: list[str]) -> list[str]:
        words = [word.upper() if len(word) < 16 else "" for word in arguments]
        places: list[int] = []
        if name == "AUTH" and arguments:
            places = [len(arguments) - 1]
        elif name in ("HELLO", "MIGRATE"):
            after = {"AUTH": 2 if name == "HELLO" else 1, "AUTH2": 2}
            places = [at + after[word] for at, word in enumerate(words) if word in after]
        elif name == "ACL SETUSER":
            self.host.learn(("password", word[1:]) for word in arguments if word[:1] in "<>#!")
        elif name == "CONFIG SET":
            secrets = (
                value for key, value in pairwise(arguments) if key.endswith(("pass", "auth"))
            )
            self.host.learn(("password", value) for value in secrets)
        places = [at for at in places if at < len(arguments)]
        self.host.learn(("password", arguments[at]) for at in places)
        if (
            name in ("AUTH", "HELLO")
            and places
            and places[0]
            and arguments[places[0] - 1] != "default"
        ):
            self._session["user"] = arguments[places[0] - 1]
        return [_HIDDEN if at in places else word for at, word in enumerate(arguments)]


class RedisListener(_Client, Listener):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._from_server = Incoming(self._read_server)
        self._subscription: WireCall | None = None
        self._channels: dict[str, set[Any]] = defaultdict(set)
        self._confirmed = 0

    def from_server(self, data: bytes) -> None:
        self._from_server.feed(data)

    def _read_server(self, incoming: Incoming) -> Waiting[None]:
        while True:
            value = yield from resp.read(incoming)
            items, is_push = resp.items_of(value), isinstance(value, dict) and "push" in value
            word = str(items[0]).upper() if items and isinstance(items[0], str) else ""
            asked = self.calls[0].fields["command"] if self.calls else ""
            # In RESP3 a subscribed client may go on with commands, whose replies may look the same.
            is_subscribed = any(self._channels.values()) and self._session.get("protocol") != 3
            if word == asked and word in commands.SUBSCRIBE | commands.UNSUBSCRIBE:
                self._confirm(word, value)
            elif is_push or (is_subscribed and word in _MESSAGES):
                if target := self._subscription or next(iter(self.calls), None):
                    self.host.note(target, "push", value)
            elif self.calls:
                self._reply(self.calls.popleft(), value)
            else:
                raise Unreadable("the server spoke unasked")

    def _confirm(self, name: str, value: Any) -> None:
        """Takes a reply for one channel, of which a command may name several or all."""
        call, channels = self.calls[0], self._channels[name.replace("UN", "")]
        (channels.add if name in commands.SUBSCRIBE else channels.discard)(resp.items_of(value)[1])
        self._confirmed += 1
        named = len(call.fields["arguments"])
        if self._confirmed < named or (not named and channels):
            self.host.note(call, "reply", value)
        else:
            self._reply(self.calls.popleft(), value)

    def _reply(self, call: WireCall, value: Any) -> None:
        name, arguments, self._confirmed = call.fields["command"], call.fields["arguments"], 0
        items = resp.items_of(value)
        if name in ("MGET", "HMGET"):
            asked = arguments[name == "HMGET" :]
            items = [each for pair in zip(asked, items, strict=False) for each in pair]
        self.host.learn(_labelled(items or [*arguments[-1:], value]))
        self.host.note(call, "reply", value)
        has_failed = isinstance(value, dict) and bool(value.keys() & {"error", "long_error"})
        if call.stays_open and not has_failed:
            self.host.note(call, LISTENING, True)
            self._subscription = call
            return
        is_script = name.startswith(("EVAL", "FCALL")) and "NOSCRIPT" not in str(value)[:32]
        self.host.finish(call, 200 if not has_failed else 500 if is_script else 400)


class RedisServer(_Client, Server):
    def push(self, line: Line) -> None:
        self.host.to_client(resp.write(line[1], self._session.get("protocol", 2)))

    def advance(self) -> None:
        while self.calls:
            call = self.calls[0]
            version = call.fields.get("session", {}).get("protocol", 2)
            while call.lines:
                self.host.to_client(resp.write(call.lines.popleft()[1], version))
            if not call.is_answered:
                return
            if self.calls.popleft().fields["command"] == "QUIT":
                self.host.hang_up()
