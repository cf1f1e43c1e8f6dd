"""Takes one server's calls out of traces. Nothing else of a trace reaches a mock."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from replay_mocks.codecs import jsonrpc, sse
from replay_mocks.exchange import Exchange, Response, without_headers
from replay_mocks.matching.fields import header_fields
from replay_mocks.mcp import calls as mcp
from replay_mocks.mcp import protocol
from replay_mocks.placeholders import PREFIX
from replay_mocks.protocols import is_http
from replay_mocks.server import revisions
from replay_mocks.server.data import HttpCall, Interim, McpCall, MockData
from replay_mocks.server.http_mock import without_caller
from replay_runner.base.errors import InputError
from replay_runner.calls.ownership import Ownership
from replay_runner.trace.reader import Trace


def mock_of(traces: Sequence[Trace], server: str | None, say: Callable[[str], None]) -> MockData:
    mcp_calls: dict[str, list[mcp.Call]] = defaultdict(list)
    apis: dict[str, list[Exchange]] = defaultdict(list)
    for trace in traces:
        if trace.run.role == "replay":
            raise InputError(
                f"{trace.id} is a replay, so no real server gave its answers. "
                f"Use its recording, {trace.run.parent}."
            )
        trace.verify()
        exchanges = Ownership(trace).exchanges
        calls = mcp.calls_in(exchanges)
        for call in calls:
            if jsonrpc.is_request(call.message) and not call.was_unauthorized:
                mcp_calls[call.server].append(call)
        of_mcp = {call.exchange.step for call in calls}
        for exchange in exchanges:
            if exchange.step not in of_mcp and _is_api_call(exchange):
                apis[exchange.request.url.split("/")[2]].append(exchange)

    name, prefix = _choose(server, list(mcp_calls), list(apis)), PREFIX.decode()
    if name in mcp_calls:
        kept = tuple(_mcp_call(call) for call in mcp_calls[name] if call.reply)
        data = MockData(format=1, kind="mcp", server=name, placeholder_prefix=prefix, mcp=kept)
        total, reason = len(mcp_calls[name]), "no reply was recorded"
    else:
        http = tuple(
            _http_call(e, e.response) for e in apis[name] if e.response and e.response.status >= 200
        )
        data = MockData(format=1, kind="http", server=name, placeholder_prefix=prefix, http=http)
        total, reason = len(apis[name]), "a WebSocket, or no answer was recorded"
    left_out = total - len(data.mcp) - len(data.http)
    if left_out == total:
        raise InputError(f"no call to {name} can be served ({reason}). Choose another trace.")
    if left_out:
        say(f"left out {left_out} of {total} calls to {name} ({reason})")
    return data


def _is_api_call(exchange: Exchange) -> bool:
    return is_http(exchange) and not (mcp.has_mcp_headers(exchange) or mcp.endpoint_of(exchange))


def _choose(wanted: str | None, mcp_servers: list[str], apis: list[str]) -> str:
    names = list(dict.fromkeys([*mcp_servers, *apis]))
    if not names:
        raise InputError(
            "no MCP or HTTP calls were recorded there. `replay list` shows the traces."
        )
    if wanted is None and len(mcp_servers or apis) == 1:
        return names[0]
    if wanted in names:
        return wanted
    listing = ", ".join(f"{n} ({'MCP' if n in mcp_servers else 'HTTP'})" for n in names)
    if wanted is None:
        raise InputError(
            f"several servers were recorded: {listing}. Choose one with --server NAME."
        )
    close = difflib.get_close_matches(wanted, names, 1)
    guess = f" Did you mean {close[0]}?" if close else ""
    raise InputError(f"no server {wanted!r} was recorded.{guess} There are: {listing}.")


def _outcome(reply: jsonrpc.Message) -> dict[str, Any]:
    return {"error": reply["error"]} if reply.get("error") else {"result": reply.get("result")}


def _mcp_call(call: mcp.Call) -> McpCall:
    def interim(message: jsonrpc.Message) -> Interim:
        asked = jsonrpc.key(message.get("id"))
        replies = (reply for reply in call.client_replies if jsonrpc.key(reply["id"]) == asked)
        return Interim(
            method=str(message["method"]),
            params=jsonrpc.params(message),
            is_request=jsonrpc.is_request(message),
            answer=next(map(_outcome, replies), None),
        )

    # A cancellation names a recorded id, which means nothing to a live client.
    sent = (m for m in call.interim if m.get("method") not in (None, "notifications/cancelled"))
    return McpCall(
        method=call.method,
        params=revisions.question(call.method, call.params),
        stateless=protocol.stated_version(call.params) is not None,
        interim=tuple(map(interim, sent)),
        outcome=_outcome(call.reply or {}),
    )


def _http_call(exchange: Exchange, response: Response) -> HttpCall:
    request = exchange.request
    telling = header_fields(request.headers)
    undone = ("content-encoding",) if response.encoding else ()
    # SDKs hang up as soon as they have read a stream's last event.
    is_whole = exchange.ending == "complete" or (
        exchange.ending != "dropped" and sse.is_finished(response.body.read())
    )
    return HttpCall(
        method=request.method,
        url=request.url,
        request_headers=without_caller(
            tuple(h for h in request.headers if h[0].lower() in telling)
        ),
        request_body=request.body.read(),
        status=response.status,
        headers=without_headers(response.headers, *undone),
        chunks=tuple(data for data, _ in response.pieces()),
        cut_off=not is_whole,
    )
