"""Spares decoding a conversation's history again for every call that repeats it."""

from collections import deque

from pydantic_core import to_json

from replay_runner.base.loose_json import Object, mapping, parse
from replay_runner.calls.providers.histories import History, parse_history
from replay_runner.calls.providers.parts import Api, Prompt
from replay_runner.calls.providers.shape import Message

_MOST_BYTES = 16 << 20
_OVERHEAD = 1000
_HISTORIES = 4


class Memory:
    """Relies on each item of a history being decoded by itself, into one message."""

    def __init__(self) -> None:
        self._messages: dict[tuple[str, int, bytes], Message] = {}
        self._size = 0
        self._recent: deque[tuple[Api, History]] = deque(maxlen=_HISTORIES)
        """The newest first."""

    def parse(self, api: Api, data: bytes) -> Object:
        """Returns a request's body, which shares parts with earlier ones and must not be changed."""
        history = self._continued(api, data) or parse_history(data, api.history_key)
        if history is None:
            return mapping(parse(data))
        self._recent.appendleft((api, history))
        return history.body

    def _continued(self, api: Api, data: bytes) -> History | None:
        best, most = None, 0
        for its_api, earlier in self._recent:
            if its_api is api and len(earlier.items) > most:
                shared = earlier.shared_with(data)
                best, most = (earlier, shared) if shared > most else (best, most)
        return best.continued(data, api.history_key, most) if best else None

    def read_prompt(self, api: Api, body: Object) -> Prompt:
        name = api.history_key
        if not isinstance(items := body.get(name), list):
            return api.read_prompt(body)
        if self._size > _MOST_BYTES:
            self._messages, self._size = {}, 0
        is_newest = self._recent and self._recent[0][1].body is body
        known = self._recent[0][1].messages if is_newest else []
        # A decoder passes over an item that is no object, and the others keep their places.
        unknown: list[object] = [None] * len(known)
        keys = {}
        for place in range(len(known), len(items)):
            keys[place] = key = api.name, place, to_json(items[place])
            known.append(found := self._messages.get(key))
            unknown.append(None if found else items[place])
        prompt = api.read_prompt(body | {name: unknown})
        leading = []
        for message in prompt.messages:
            if not message.path.startswith(f"{name}["):
                leading.append(message)
                continue
            place = int(message.path[len(name) + 1 : -1])
            known[place] = self._messages[keys[place]] = message
            self._size += len(keys[place][2]) + _OVERHEAD
        prompt.messages = [*leading, *filter(None, known)]
        return prompt
