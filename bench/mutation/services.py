"""The scripted model and shop behind the benchmark's own agents."""

from typing import Any

from tests.support import providers
from tests.support.server import Handler, Server

_DOCUMENTS: dict[str, dict[str, object]] = {
    "/orders/1042": {"id": "1042", "cents": 1500, "status": "delivered"},
    "/stock/bolt": {"count": 3},
    "/stock/nut": {"count": 20},
    "/stock/washer": {"count": 12},
    "/stock/rivet": {"count": 64},
    "/tickets/7": {"text": "The parcel is on fire.", "age_days": 2},
    "/tickets/8": {"text": "Where is my parcel?", "age_days": 30},
    "/prices/bolt": {"cents": 45},
    "/prices/nut": {"cents": 120},
    "/prices/drill": {"cents": 8900},
}


def _model(_request: Handler) -> dict[str, Any]:
    message = {"role": "assistant", "content": "yes"}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return {"object": "chat.completion", "model": "gpt-4o-mini", "choices": [choice]}


def _shop(request: Handler) -> dict[str, object] | None:
    if request.command != "GET":
        return {"ok": True}
    return _DOCUMENTS.get(request.path) or request.reply(b'{"error": "not found"}', 404)


def shop_and_model(server: Server) -> None:
    """The shop is busy for the first refund, and takes every other write."""
    refusals = [b'{"error": "busy"}']

    def refund(request: Handler) -> dict[str, str] | None:
        return request.reply(refusals.pop(), 503) if refusals else {"id": "re_1"}

    server.routes = {"/v1/chat/completions": _model, "/refunds": refund}
    server.default = _shop


def providers_and_shop(server: Server) -> None:
    """The compatibility suite's script, with an error for a request that an edit has malformed."""

    def guarded(route: Any) -> Any:
        def answer(request: Handler) -> object:
            try:
                return route(request)
            except (KeyError, TypeError, ValueError):
                return request.reply(b'{"error": "malformed"}', 400)

        return answer

    server.routes = {}
    providers.serve(server)
    server.routes = {path: guarded(route) for path, route in server.routes.items()}
