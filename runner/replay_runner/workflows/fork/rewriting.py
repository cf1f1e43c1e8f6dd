"""Changes a model call's prompt, model or parameters on its way."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from replay_mocks.exchange import Body, Request
from replay_runner.base.loose_json import Object, mapping, parse, without
from replay_runner.calls.providers import responses_socket
from replay_runner.calls.providers.decode import MODEL_IN_PATH, recognise
from replay_runner.engine.replaying.agent_socket import AgentSocket


def _with_parameter(body: Object, path: list[str], value: Any) -> Object:
    name, *rest = path
    if rest:
        return body | {name: _with_parameter(mapping(body.get(name)), rest, value)}
    return without(body, name) if value is None else body | {name: value}


@dataclass(frozen=True)
class Rewriting:
    prompt: str | None = None
    model: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """By dotted path. None removes one."""

    def __bool__(self) -> bool:
        return self.prompt is not None or self.model is not None or bool(self.parameters)

    def of(self, request: Request) -> Request:
        asked = recognise(request) if self else None
        if asked is None:
            return request
        body, url = asked.body, request.url
        if self.prompt is not None:
            body = asked.api.with_prompt(body, self.prompt)
        if self.model and MODEL_IN_PATH.search(url):
            url = MODEL_IN_PATH.sub(quote(self.model, safe=""), url, count=1)
        elif self.model:
            body = body | {"model": self.model}
        for name, value in self.parameters.items():
            body = _with_parameter(body, name.split("."), value)
        return request.model_copy(update={"url": url, "body": Body(json.dumps(body).encode())})

    def change_last(self, socket: AgentSocket) -> None:
        """Changes the last message of a WebSocket session, if it is a model call."""
        message = mapping(parse(socket.last.body.read())) if self else {}
        if call := responses_socket.call_of(socket.place, message):
            changed = self.of(responses_socket.as_request(socket.request, call.body))
            body = without(mapping(parse(changed.body.read())), "stream")
            envelope = without(message, *call.body.keys() - {"stream"})
            socket.change_last(Body(json.dumps(envelope | body).encode()))
