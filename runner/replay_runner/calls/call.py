"""Reads an exchange as the call that the agent made, whichever protocol carried it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal
from urllib.parse import urlsplit

from replay_mocks.codecs import jsonrpc
from replay_mocks.exchange import Exchange, header
from replay_mocks.mcp import calls as mcp
from replay_mocks.protocols import protocol_of
from replay_mocks.protocols.base import Operation
from replay_runner.calls import effects, identity
from replay_runner.calls.effects import Effect
from replay_runner.calls.identity import Identity
from replay_runner.calls.ownership import Ownership
from replay_runner.calls.providers.decode import decode, is_model_call
from replay_runner.calls.providers.responses_socket import as_exchanges
from replay_runner.trace.events import Http
from replay_runner.trace.reader import Trace

type Kind = Literal["model", "http", "mcp", "tool", "approval", "hosted tool", "service", "other"]
"""`tool` is a hooked function, and `service` a call to a database, a mail server or a gRPC method.
`other` is a call whose answer cannot be given or changed alone."""

_ID_IN_PATH = re.compile(r"[\w-]*\d[\w-]*")


@dataclass(frozen=True)
class Call:
    kind: Kind
    label: str
    effect: Effect
    identify: Callable[[], Identity] = field(repr=False)
    """It is called on first use, since it reads the whole request."""
    tool: str = ""
    server: str = ""
    """That of an MCP call."""
    message: jsonrpc.Message | None = None
    definition: dict[str, Any] | None = None
    """That of an MCP tool."""
    is_ignored: bool = False
    """Whether a rule keeps it out of the verdict, as with telemetry."""
    service_url: str = ""

    @cached_property
    def identity(self) -> Identity:
        return self.identify()

    @property
    def url(self) -> str:
        return self.label.partition(" ")[2] if self.kind in ("http", "model") else self.service_url

    @property
    def route(self) -> str:
        """What a retry keeps, though it may have a new id, query or host."""
        if self.service_url or not self.url:
            return self.service_url or f"{self.label} {self.server}"
        return f"{self.label.partition(' ')[0]} {_ID_IN_PATH.sub('#', urlsplit(self.url).path)}"


def _label(exchange: Exchange) -> str:
    return protocol_of(exchange).subject(exchange)


def _by_its_bytes(exchange: Exchange) -> Identity:
    return Identity(exchange.request.body.digest)


def http_call(exchange: Exchange, declared_reads: Sequence[str] = ()) -> Call:
    """Reads an HTTP exchange that carries no MCP."""
    request, label = exchange.request, _label(exchange)
    if is_model_call(request):
        return Call("model", label, effects.MODEL_CALL, partial(_by_its_bytes, exchange))
    kind: Kind = "other" if header(request.headers, "upgrade") else "http"
    effect = effects.of_exchange(exchange, declared_reads)
    return Call(kind, label, effect, partial(identity.of_request, request))


def _protocol_call(exchange: Exchange, operation: Operation, declared_reads: Sequence[str]) -> Call:
    identify = partial(_by_its_bytes, exchange)
    if operation.arguments is not None:
        identify = partial(identity.of_value, operation.arguments)
    effect = Effect(
        operation.effect, operation.evidence, operation.is_idempotent, operation.looks_like_a_read
    )
    if operation.kind == "service" and effect.kind == "unknown":
        effect = effects.declared(exchange.request.url, declared_reads) or effect
    address = exchange.request.url if operation.kind == "service" else ""
    return Call(
        operation.kind, _label(exchange), effect, identify, operation.tool, service_url=address
    )


def plain_call(exchange: Exchange, declared_reads: Sequence[str] = ()) -> Call:
    """Reads an exchange that carries no MCP."""
    if operation := protocol_of(exchange).operation(exchange):
        return _protocol_call(exchange, operation, declared_reads)
    return http_call(exchange, declared_reads)


def _hosted_calls(exchange: Exchange) -> Iterator[Call]:
    """Yields the tools that a provider ran for the model. Decoding is slow, so signs come first."""
    has_signs = exchange.response and b"mcp_" in exchange.response.body.read()
    for tool in decoded.tool_calls if has_signs and (decoded := decode(exchange)) else ():
        if tool.hosted:
            identify = partial(identity.of_value, [tool.name, tool.arguments])
            yield Call("hosted tool", f"tool {tool.name}", effects.HOSTED_TOOL, identify, tool.name)


class Calls:
    """Reads the exchanges of a recording and of its replays, knowing the tools that were listed."""

    def __init__(
        self, recording: Trace, declared_reads: Sequence[str] = (), replay: Trace | None = None
    ) -> None:
        self._recording, self._declared_reads = recording, declared_reads
        runs = [trace.of_type(Http) for trace in (recording, replay) if trace]
        self._tools = mcp.tools_offered([call for run in runs for call in mcp.calls_in(run)])
        self._streams = {url: e for run in runs for e in run if (url := mcp.endpoint_of(e))}

    @cached_property
    def exchanges(self) -> dict[int, Http]:
        """The recording's exchanges that the agent itself began, by step."""
        ownership = Ownership(self._recording)
        return {e.step: e for e in ownership.exchanges if e.step not in ownership.spare}

    @cached_property
    def one_by_one(self) -> list[Http]:
        """Those exchanges, with each model call of a WebSocket session as one of its own."""
        return [each for e in self.exchanges.values() for each in as_exchanges(e) or [e]]

    def of(self, exchange: Exchange) -> Call:
        """Returns one call for the exchange. A batch of MCP calls has the effect of its gravest."""
        found = self._sent_in(exchange)
        if len(found) > 1:
            effect = max((call.effect for call in found), key=lambda effect: effect.may_write)
            effect = effect._replace(is_idempotent=False)
            return Call("other", _label(exchange), effect, partial(_by_its_bytes, exchange))
        if self._recording.run.rules.reason_to_skip(exchange.request):
            return replace(found[0], kind="other", is_ignored=True)
        return found[0]

    def all_in(self, exchange: Exchange) -> list[Call]:
        """Returns each call of a batch, and after a model call the tools that its provider ran."""
        found = self._sent_in(exchange)
        return [*found, *_hosted_calls(exchange)] if found[0].kind == "model" else found

    def may_write(self, exchange: Exchange) -> bool:
        return any(call.effect.may_write for call in self.all_in(exchange))

    def _sent_in(self, exchange: Exchange) -> list[Call]:
        if messages := mcp.calls_made_by(exchange, self._streams):
            return list(map(self._mcp_call, messages))
        return [plain_call(exchange, self._declared_reads)]

    def _mcp_call(self, sent: mcp.Call) -> Call:
        asked = {name: value for name, value in sent.params.items() if name != "_meta"}
        identify = partial(identity.of_value, [sent.exchange.request.url, sent.method, asked])
        # Over HTTP+SSE the answer comes on another exchange.
        has_own_answer = jsonrpc.is_request(sent.message) and sent.transport != "sse"
        call = Call(
            "mcp" if has_own_answer else "other",
            f"MCP {sent.method}",
            effects.PROTOCOL_MESSAGE,
            identify,
            server=sent.server,
            message=sent.message,
            definition={},
        )
        if sent.method != "tools/call":
            return call
        name = str(sent.params.get("name"))
        definition = self._tools.get((sent.server, name), {})
        effect = effects.of_mcp_tool(definition)
        return replace(call, label=f"tool {name}", effect=effect, tool=name, definition=definition)
