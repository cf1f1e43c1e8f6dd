"""Changes a model call's prompt, model or parameters on its way."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from replay_mocks.exchange import Body, Exchange, Request
from replay_runner.base.loose_json import Object, mapping, parse
from replay_runner.calls.providers.decode import decode

MODEL_IN_PATH = re.compile(r"(?<=/models/)[^/:?]+(?=:)|(?<=/model/)[^?]+(?=/(?:converse|invoke))")
_INSTRUCTING = ("system", "developer")


def _in_place_of_instructions(messages: Any, first: list[Object]) -> Any:
    if not isinstance(messages, list):
        return messages
    return [*first, *(m for m in messages if mapping(m).get("role") not in _INSTRUCTING)]


def _with_prompt(api: str, body: Object, prompt: str) -> Object:
    if api == "chat":
        roles = (mapping(message).get("role") for message in body["messages"])
        role = next((role for role in roles if role in _INSTRUCTING), "system")
        first = {"role": role, "content": prompt}
        return body | {"messages": _in_place_of_instructions(body["messages"], [first])}
    if api == "responses":
        rest = {"input": _in_place_of_instructions(body["input"], [])} if "input" in body else {}
        return body | rest | {"instructions": prompt}
    if api == "generate_content":
        body = {name: value for name, value in body.items() if name != "system_instruction"}
        return body | {"systemInstruction": {"parts": [{"text": prompt}]}}
    return body | {"system": [{"text": prompt}] if api == "converse" else prompt}


def _with_parameter(body: Object, path: list[str], value: Any) -> Object:
    name, *rest = path
    if rest:
        return body | {name: _with_parameter(mapping(body.get(name)), rest, value)}
    return (
        {key: item for key, item in body.items() if key != name}
        if value is None
        else body | {name: value}
    )


@dataclass(frozen=True)
class Rewriting:
    prompt: str | None = None
    model: str | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """By dotted path. None removes one."""

    def __bool__(self) -> bool:
        return self.prompt is not None or self.model is not None or bool(self.parameters)

    def of(self, request: Request) -> Request:
        call = decode(Exchange(request=request)) if self else None
        if call is None:
            return request
        body, url = mapping(parse(request.body.read())), request.url
        if self.prompt is not None:
            body = _with_prompt(call.api, body, self.prompt)
        if self.model and MODEL_IN_PATH.search(url):
            url = MODEL_IN_PATH.sub(quote(self.model, safe=""), url, count=1)
        elif self.model:
            body = body | {"model": self.model}
        for name, value in self.parameters.items():
            body = _with_parameter(body, name.split("."), value)
        return request.model_copy(update={"url": url, "body": Body(json.dumps(body).encode())})
