"""Reads a request for embeddings, in any provider's format."""

import base64
import re
from typing import Any
from urllib.parse import unquote

from replay_mocks.exchange import Exchange, Model
from replay_runner.base.loose_json import Object, integer, mapping, objects, parse, string
from replay_runner.calls.providers.questions import question_in

_MODEL_IN_PATH = re.compile(r"/(?:models?|deployments)/([^/]+?)(?::\w+$|/)")
_BYTES_A_NUMBER = 4


class Embeddings(Model):
    model: str
    vectors: int
    """How many came back."""
    dimensions: int | None
    input_tokens: int | None


def _vectors(answer: Object) -> list[Any]:
    found = answer.get("embeddings")
    if isinstance(found, dict):  # Cohere's, by the type of their numbers
        found = next((each for each in found.values() if isinstance(each, list)), None)
    if not isinstance(found, list):
        items = objects(answer.get("data") or answer.get("predictions") or answer)
        found = [item.get("embedding") or item.get("embeddings") for item in items]
    return [mapping(vector).get("values", vector) for vector in found if vector]


def _size(vector: Any) -> int | None:
    try:
        is_packed = isinstance(vector, str)
        return len(base64.b64decode(vector)) // _BYTES_A_NUMBER if is_packed else len(vector)
    except (ValueError, TypeError):
        return None


def _tokens(answer: Object) -> int | None:
    usage, billed = mapping(answer.get("usage")), mapping(answer.get("meta")).get("billed_units")
    counts = (
        usage.get("prompt_tokens"), usage.get("total_tokens"), answer.get("prompt_eval_count"),
        mapping(billed).get("input_tokens"), answer.get("inputTextTokenCount"),
    )  # fmt: skip
    return next(filter(None, map(integer, counts)), None)


def embeddings_in(exchange: Exchange) -> Embeddings | None:
    """Returns what an exchange embedded, or None for any other traffic."""
    request = exchange.request
    path = unquote(request.url.partition("?")[0])
    if request.method != "POST" or "embed" not in path.lower():
        return None
    if question_in(path, body := mapping(parse(request.body.read()))) != "embeddings":
        return None
    answer = mapping(parse(exchange.response.body.read())) if exchange.response else {}
    vectors, named = _vectors(answer), _MODEL_IN_PATH.search(path)
    return Embeddings(
        model=string(body.get("model")) or (named[1] if named else ""), vectors=len(vectors),
        dimensions=_size(vectors[0]) if vectors else None, input_tokens=_tokens(answer),
    )  # fmt: skip
