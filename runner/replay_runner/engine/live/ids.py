"""Hides from the agent that a live model draws new ids for its answers and tool calls.

The agent gets the recorded answer's ids, so what it sends next differs only in what the model said.
The provider gets its own back, since it may have stored something under them.
"""

import re

from replay_mocks.codecs import rewrite
from replay_mocks.exchange import Body, Exchange, Request, Response
from replay_runner.calls.providers.decode import answer_id, decode

# The Responses API's items. It sends arguments and text as strings, so no id in them fits.
_ITEM_ID = re.compile(rb'"id":\s*("(resp|msg|fc|rs)_\w+")')
_DISTINCT = re.compile(rb'"[\w-]{8,}"')
"""A shorter id could also be some other value."""


def _ids_in(exchange: Exchange) -> dict[bytes, list[bytes]]:
    """By kind, in order, each with its quotes."""
    call = decode(exchange)
    if not (call and exchange.response):
        return {}
    found = {b"call": [f'"{tool.id}"'.encode(errors="replace") for tool in call.tool_calls]}
    if call.api == "responses":
        for quoted, kind in dict(_ITEM_ID.findall(exchange.response.body.read())).items():
            found.setdefault(kind, []).append(quoted)
    elif call.api == "interactions":
        found[b"interaction"] = [f'"{answer_id(exchange)}"'.encode(errors="replace")]
    return found


class Ids:
    """For one run."""

    def __init__(self) -> None:
        self._recorded_for: dict[bytes, bytes] = {}

    def for_provider(self, request: Request) -> Request:
        live_for = {old: new for new, old in self._recorded_for.items()}
        body = Body(rewrite.replace(request.body.read(), live_for))
        return request.model_copy(update={"body": body})

    def for_agent(
        self, recorded: Exchange | None, request: Request, response: Response
    ) -> Response:
        """Returns a live answer as it stands in the place of `recorded`."""
        before = _ids_in(recorded) if recorded else {}
        for kind, drawn in _ids_in(Exchange(request=request, response=response)).items():
            for old, new in zip(before.get(kind, ()), drawn, strict=False):
                if self._may_swap(old, new, request, response):
                    self._recorded_for[new] = old
        pieces = response.pieces()
        chunks = rewrite.replace_in_chunks([data for data, _ in pieces], self._recorded_for)
        table = tuple((len(chunk), 0) for chunk in chunks if chunk)
        return response.model_copy(update={"body": Body(b"".join(chunks)), "chunks": table})

    def _may_swap(self, old: bytes, new: bytes, request: Request, response: Response) -> bool:
        """Two ids must not become one, and a provider that counts its calls uses them again."""
        seen = request.body.read()
        is_taken = old in self._recorded_for.values() or new in self._recorded_for
        is_in_use = old in seen or new in seen or old in response.body.read()
        return all(map(_DISTINCT.fullmatch, (old, new))) and not (is_taken or is_in_use)
