"""Who may ask: a page of our own on loopback, or a program, that has the token."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, because a tunnel may bring us to another one.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "frame-ancestors 'none'",  # the page carries the rest of its policy
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token

    def _is_token(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(errors="replace"), self._token.encode())

    def _refusal(self, request: Request) -> tuple[int, str] | None:
        host = request.headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return (
                403,
                "the player answers only at 127.0.0.1. Open the URL that `replay ui` printed.",
            )
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return 403, "the player does not answer other sites' pages."
        # The page holds no data. A cookie would spare it the token, but goes to every port of a host.
        if request.scope["path"] == "/":
            return None
        offered = (
            request.query_params.get("token"),
            request.headers.get("authorization", "").removeprefix("Bearer "),
        )
        if not any(map(self._is_token, offered)):
            return (
                401,
                "the token is missing or out of date. Open the URL that `replay ui` printed.",
            )
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = Request(scope)
        refusal = self._refusal(request)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        app: ASGIApp | Response = self._app
        if refusal and scope["path"].startswith("/api/"):
            app = JSONResponse({"error": refusal[1]}, refusal[0])
        elif refusal:
            app = PlainTextResponse(f"Replay Runner: {refusal[1]}\n", refusal[0])
        return await app(scope, receive, send_guarded)
