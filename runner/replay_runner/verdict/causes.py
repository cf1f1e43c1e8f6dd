"""Says in the user's terms what a changed field of a request is."""

import json
from functools import cached_property
from typing import Any

from replay_mocks.exchange import Exchange
from replay_mocks.matching.differences import ABSENT, Difference
from replay_mocks.matching.fields import path_text
from replay_mocks.protocols import protocol_of
from replay_runner.base.loose_json import Object
from replay_runner.calls.providers import responses_socket
from replay_runner.calls.providers.decode import HISTORY_KEYS, is_model_call
from replay_runner.calls.providers.embeddings import embeddings_in
from replay_runner.calls.providers.fields import describe_field

_ELLIPSES = ("...", "…", "[truncated]")
_EMBEDDING_SETTINGS = {
    "model", "dimensions", "output_dimension", "outputDimensionality", "encoding_format", "embedding_types",
    "input_type", "taskType", "truncate", "options", "parameters",
}  # fmt: skip


def _role(message: Any) -> str:
    return (
        str(message.get("role") or message.get("type") or "") if isinstance(message, dict) else ""
    )


def _is_cut_short(old: Any, new: Any) -> bool:
    if not (isinstance(old, str) and isinstance(new, str)):
        return False
    for ellipsis in _ELLIPSES:
        new = new.removesuffix(ellipsis).rstrip()
    return len(new) < len(old.rstrip()) and old.startswith(new)


class Causes:
    def __init__(self, recorded: Exchange, replayed: Exchange) -> None:
        self._recorded = recorded
        is_call = is_model_call(recorded.request) and is_model_call(replayed.request)
        self._bodies = [json.loads(e.request.body.read()) for e in (recorded, replayed) if is_call]

    @cached_property
    def _socket_bodies(self) -> dict[int, Object]:
        return {call.place: call.body for call in responses_socket.calls_in(self._recorded)}

    def _in_session(self, difference: Difference) -> str:
        match difference.path:
            case [_, int(place), "content", key, *rest] if key != "type":
                if body := self._socket_bodies.get(place):
                    return f"{describe_field(path_text((key, *rest)), body)} changed"
        return "WebSocket message changed"

    def of(self, difference: Difference) -> tuple[str, str]:
        """The cause, and a sentence more where there is one to say."""
        path, old, new = difference.path, difference.recorded, difference.replayed
        if path[0] == "headers":
            return "header changed", ""
        if path[0] == "websocket":
            return self._in_session(difference), ""
        if path[0] == "method" or path[:2] in (("url", "origin"), ("url", "address")):
            return "destination changed", ""
        if cause := protocol_of(self._recorded).cause_of_change(self._recorded, path):
            return cause, ""
        if not self._bodies and embeddings_in(self._recorded):
            is_input = path[0] == "body" and not _EMBEDDING_SETTINGS.intersection(path[1:])
            return "text to embed changed" if is_input else "model or parameters changed", ""
        if not self._bodies:
            return "tool arguments changed", ""
        if path[0] != "body":
            return "model or parameters changed", ""
        part = describe_field(path_text(path), self._bodies[old is ABSENT])
        if len(path) >= 3 and path[1] in HISTORY_KEYS and isinstance(path[2], int):
            conversation = self._bodies[old is ABSENT].get(path[1], [])
            role = _role(conversation[path[2]]) if path[2] < len(conversation) else ""
            message = f"message {path[2]}" + (f" ({role})" if role else "")
            if len(path) == 3 and (old is ABSENT or new is ABSENT):
                verb = "added" if old is ABSENT else "dropped"
                return f"{part} {verb}", f"{message} was {verb}"
            if _is_cut_short(old, new):
                return (
                    f"{part} cut short",
                    f"{message} was cut from {len(old)} characters to {len(new)}",
                )
        return f"{part} changed", ""
