"""The ids of a call's tokens, which vLLM, SGLang and llama.cpp give on request."""

from typing import Any, NamedTuple

from replay_mocks.exchange import Exchange
from replay_runner.base.loose_json import Object, integer, mapping, objects, string
from replay_runner.calls.providers.streams import unframe


class TokenIds(NamedTuple):
    prompt: list[int]
    answer: list[int]


def _ids(values: Any) -> list[int]:
    """Returns a list of ids, and none unless every item is one."""
    is_ids = isinstance(values, list) and all(integer(value) is not None for value in values)
    return values if is_ids else []


def _id_beside_logprob(entry: Object) -> int | None:
    _, mark, number = string(entry.get("token")).partition("token_id:")
    return int(number) if mark and number.isdecimal() and len(number) < 10 else entry.get("id")


def token_ids(exchange: Exchange) -> TokenIds:
    """Returns the ids in an answer of the chat API. A list is empty where the server gave none."""
    body = unframe(exchange.response.body.read() if exchange.response else b"")
    prompt: list[int] = []
    listed: list[int] = []
    scored: list[int | None] = []
    for chunk in body.events if body.document is None else [body.document]:
        choice = next((c for c in objects(chunk.get("choices")) if not c.get("index")), {})
        prompt = prompt or _ids(chunk.get("prompt_token_ids") or choice.get("prompt_token_ids"))
        listed += _ids(choice.get("token_ids"))
        scored += map(_id_beside_logprob, objects(mapping(choice.get("logprobs")).get("content")))
    return TokenIds(prompt, listed or _ids(scored))
