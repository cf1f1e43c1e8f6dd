"""Echoes a live client's ids where a server names one request in the answer to another.

That happens on a session's GET streams, and on stdio, where a subscription's news or a task's
progress comes during any call. An exchange's own ids are echoed by `answers.prepare`.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from replay_mocks.codecs import jsonrpc
from replay_mocks.exchange import Exchange, Request
from replay_mocks.mcp import calls, stdio


class LiveIds:
    def __init__(self, exchanges: Sequence[Exchange]) -> None:
        self.endpoints = {e.step: url for e in exchanges if (url := calls.endpoint_of(e))}
        """Where the client of each HTTP+SSE stream posts, by the stream's step."""
        self._by_session: dict[str, dict[tuple[str, str], Any]] = defaultdict(dict)
        self._changed: dict[str, dict[tuple[str, str], Any]] = defaultdict(dict)
        """Those of `_by_session` that differ from the recorded ones, which most runs have none of."""
        self._echoed: dict[int, set[tuple[str, str]]] = {}

    def _session_of(self, exchange: Exchange) -> str:
        if stdio.is_stdio(exchange):
            return exchange.address
        if exchange.request.url in self.endpoints.values():
            return exchange.request.url
        if calls.has_mcp_headers(exchange):
            return self.endpoints.get(exchange.step) or calls.http_session_of(exchange)
        return self.endpoints.get(exchange.step, "")

    def pair(self, recorded: Exchange, live: Request) -> None:
        """Notes that `live` is answered from `recorded`."""
        if session := self._session_of(recorded):
            ids = jsonrpc.paired_ids(recorded.request.body.read(), live.body.read())
            self._by_session[session] |= ids
            for old, new in ids.items():
                self._changed[session].pop(old, None)
                if old[1] != jsonrpc.key(new):
                    self._changed[session][old] = new
            self._echoed[recorded.step] = {
                (kind, jsonrpc.key(new)) for (kind, _), new in ids.items()
            }

    def echo(self, recorded: Exchange, data: bytes) -> bytes:
        """Puts the live ids into `data`: whole messages of the prepared answer, about to be sent."""
        is_stdio = stdio.is_stdio(recorded)
        if not (is_stdio or recorded.request.method == "GET"):
            return data
        if not (session := self._session_of(recorded)):
            return data
        if recorded.step in self.endpoints:
            data = _without_unasked(data, self._by_session[session])
        echoed = self._echoed.get(recorded.step, ())
        changed = {
            old: new
            for old, new in self._changed[session].items()
            if old not in echoed and not (is_stdio and old[0] == "id")
        }
        return jsonrpc.echo_ids(data, changed)


def _without_unasked(data: bytes, ids: jsonrpc.Ids) -> bytes:
    """Drops the replies to calls that were not made, which would be taken for other calls' replies."""

    def is_asked(line: bytes) -> bool:
        replies = filter(jsonrpc.is_reply, jsonrpc.in_answer(line))
        return all(r["id"] is None or ("id", jsonrpc.key(r["id"])) in ids for r in replies)

    lines = jsonrpc.one_per_line(data).splitlines(keepends=True)
    return b"".join(line for line in lines if is_asked(line))
