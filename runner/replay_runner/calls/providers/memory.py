"""Spares decoding a conversation's history again for every call that repeats it."""

from pydantic_core import to_json

from replay_runner.base.loose_json import Object
from replay_runner.calls.providers.parts import Api, Prompt
from replay_runner.calls.providers.shape import Message

_MOST_BYTES = 16 << 20
_OVERHEAD = 1000


class Memory:
    """Relies on each item of a history being decoded by itself, into one message."""

    def __init__(self) -> None:
        self._messages: dict[tuple[str, int, bytes], Message] = {}
        self._size = 0

    def read_prompt(self, api: Api, body: Object) -> Prompt:
        name = api.history_key
        if not isinstance(items := body.get(name), list):
            return api.read_prompt(body)
        if self._size > _MOST_BYTES:
            self._messages, self._size = {}, 0
        keys = [(api.name, place, to_json(item)) for place, item in enumerate(items)]
        known = list(map(self._messages.get, keys))
        # A decoder passes over an item that is no object, and the others keep their places.
        unknown = [None if message else item for message, item in zip(known, items, strict=True)]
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
