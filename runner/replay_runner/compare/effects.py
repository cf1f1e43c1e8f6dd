"""The ledger's rows for HTTP: the requests that would have changed something."""

from typing import Literal

from replay_mocks.exchange import Exchange
from replay_runner.compare.report import Effect
from replay_runner.modelcalls.decode import decode, is_model_call

_READS = ("GET", "HEAD", "OPTIONS", "TRACE")


def status(
    recorded: object, replayed: object, changed: bool
) -> Literal["recorded", "changed", "new", "missing"]:
    if recorded is None:
        return "new"
    return "missing" if replayed is None else "changed" if changed else "recorded"


def of_exchange(
    recorded: Exchange | None, replayed: Exchange | None, changed: bool = False
) -> list[Effect]:
    exchange = replayed or recorded
    assert exchange
    request = exchange.request
    steps = {"step": recorded and recorded.step, "replay_step": replayed and replayed.step}
    row = steps | {"status": status(recorded, replayed, changed)}
    is_socket = any(message.sender == "agent" for message in exchange.messages)
    if request.method in _READS and not is_socket:
        return []
    if not is_model_call(request):
        return [
            Effect.model_validate(
                row | {"kind": "request", "subject": f"{request.method} {request.url}"}
            )
        ]
    # A provider can act on the world too. Decoding is slow, so look for its signs first.
    answer = exchange.response.body.read() if exchange.response else b""
    call = decode(exchange) if b"mcp_" in answer else None
    hosted = [tool.name for tool in call.tool_calls if tool.hosted] if call else []
    return [
        Effect.model_validate(row | {"kind": "hosted tool", "subject": name}) for name in hosted
    ]
