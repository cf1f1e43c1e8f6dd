"""The events that an agent reports through the hooks."""

from typing import Any

from replay_mocks import answers, hooks
from replay_mocks.exchange import Exchange, Request, Response
from replay_mocks.protocols.base import NO_TOOL, Operation, Path, Protocol


def _hook(exchange: Exchange) -> hooks.Hook:
    """Reads an event. One of a kind that does not exist was refused, and has no fields."""
    return hooks.hook_of(exchange) or hooks.Hook(exchange, "hook", "", {}, {})


class HookEvents(Protocol):
    def carries(self, request: Request) -> bool:
        return request.url.startswith(hooks.PREFIX)

    def subject(self, exchange: Exchange) -> str:
        hook = _hook(exchange)
        return f"{hook.kind} {hook.name}".strip()

    def called(self, exchange: Exchange) -> object:
        return _hook(exchange).name

    def operation(self, exchange: Exchange) -> Operation:
        hook = _hook(exchange)
        asked = [self.subject(exchange), hook.fields.get("arguments")]
        if hook.kind == "tool":
            return Operation(
                "unknown", "a hooked function may do anything", asked, "tool", hook.name
            )
        return NO_TOOL._replace(
            arguments=asked, kind="approval" if hook.kind == "approval" else "other"
        )

    def has_failed(self, exchange: Exchange, response: Response) -> bool:
        return response.status >= 400 or "error" in _hook(exchange).outcome

    def miss(self, request: Request, message: str) -> Response:
        return answers.miss(message)

    def describe(self, exchange: Exchange) -> dict[str, Any]:
        hook = hooks.hook_of(exchange)
        return {"kind": hook.kind, "hook": hook.fields | hook.outcome} if hook else {}

    def cause_of_change(self, exchange: Exchange, path: Path = ()) -> str:
        kind = _hook(exchange).kind
        return "" if kind == "tool" else f"{kind.replace('_', ' ')} changed"
