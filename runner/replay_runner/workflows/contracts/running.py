"""A server that already runs, reached over streamable HTTP. What it does is real."""

import asyncio
import contextlib
import json
import os
import re
from collections.abc import Iterable, Sequence

import httpx

from replay_mocks.codecs import jsonrpc, sse
from replay_mocks.codecs.jsonrpc import Message
from replay_mocks.mcp import headers as mcp_headers
from replay_mocks.mcp import protocol
from replay_runner.base.errors import InputError
from replay_runner.base.loose_json import mapping
from replay_runner.workflows.contracts.client import Effects, NoReply, Server
from replay_runner.workflows.contracts.format import AnyFile, Json
from replay_runner.workflows.contracts.results import as_list

_COURTESY_TIME = 5
"""How long to wait for what a server need not do."""
_USUAL_RETRY_MS = 1000


def bearer_token(variable: str) -> str:
    """Reads the token in an environment variable. No error repeats the name, which may be a token."""
    token = os.environ.get(variable, "").strip().removeprefix("Bearer ")
    if not token:
        raise InputError(
            "--token-env names no variable that is set. Put the token in a variable, "
            "and give that variable's name, without `$`."
        )
    if not re.fullmatch(r"[!-~]+", token):
        raise InputError(f"{variable} holds more than a token. Set it to the token alone.")
    return token


class RunningServer(Server):
    def __init__(self, url: str, token: str = "") -> None:
        try:
            self._url = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise InputError(f"--url is not valid: {error}. Correct it.") from None
        if self._url.scheme not in ("http", "https") or not self._url.host:
            raise InputError("--url must start with http:// or https://, and name a host.")
        self._credentials = {"authorization": f"Bearer {token}"} if token else {}
        self._has_answered = False
        self._tools: dict[str, Json] = {}

    async def start(self) -> None:
        self._http = httpx.AsyncClient(timeout=None, headers=self._credentials)
        self._session: dict[str, str] = {}
        self._inbox: asyncio.Queue[Message | Exception] = asyncio.Queue()
        self._readers: list[asyncio.Task[None]] = []

    async def stop(self) -> None:
        for reader in self._readers:
            reader.cancel()
        await asyncio.gather(*self._readers, return_exceptions=True)
        if "mcp-session-id" in self._session:
            with contextlib.suppress(httpx.HTTPError):
                await self._http.delete(self._url, headers=self._session, timeout=_COURTESY_TIME)
        await self._http.aclose()

    async def effects(self) -> Effects:
        return Effects()

    def attribute_to(self, call: int, *, is_recorded: bool) -> None:
        """Does nothing: a running server's requests cannot be seen."""

    async def put(self, written: Sequence[AnyFile]) -> None:
        """Does nothing: a running server's files are its own."""

    async def read(self, path: str) -> AnyFile | None:
        return None

    def unsent_writes(self) -> Iterable[tuple[str, tuple[int, ...]]]:
        return ()

    async def send(self, message: Message) -> None:
        reader = asyncio.create_task(self._post(message))
        self._readers.append(reader)
        if not jsonrpc.is_request(message):
            await asyncio.wait([reader], timeout=_COURTESY_TIME)
        if message.get("method") == "notifications/initialized":
            await self._listen()

    async def receive(self) -> Message:
        message = await self._inbox.get()
        if isinstance(message, Exception):
            raise message
        return message

    def _headers(self, message: Message) -> dict[str, str]:
        headers = self._session | {
            "accept": "application/json, text/event-stream",
            "content-type": "application/json",
        }
        if protocol.stated_version(jsonrpc.params(message)):
            headers |= mcp_headers.for_request(message, self._tools)
        return headers

    async def _listen(self) -> None:
        """Opens the GET stream, on which a handshake server may put its questions."""
        is_open = asyncio.Event()

        async def read() -> None:
            headers = self._stream_headers()
            try:
                async with self._http.stream("GET", self._url, headers=headers) as response:
                    is_open.set()
                    if response.is_success:
                        await self._read(response, {}, sse.Reader())
            except httpx.HTTPError:
                is_open.set()  # the stream is optional

        self._readers.append(asyncio.create_task(read()))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(is_open.wait(), _COURTESY_TIME)

    async def _post(self, message: Message) -> None:
        body, headers = json.dumps(message).encode(), self._headers(message)
        request = self._http.build_request("POST", self._url, content=body, headers=headers)
        last_id, retry = "", _USUAL_RETRY_MS
        while True:
            events, is_refused = sse.Reader(), True
            try:
                async with contextlib.aclosing(
                    await self._http.send(request, stream=True)
                ) as answer:
                    is_refused = not answer.is_success
                    if answer.status_code in (401, 403):
                        self._inbox.put_nowait(self._unauthorized(answer.status_code))
                        return
                    if session := answer.headers.get("mcp-session-id"):
                        self._session["mcp-session-id"] = session
                    if await self._read(answer, message, events) or not jsonrpc.is_request(message):
                        return
                what, detail = "an answer with no MCP reply", f"HTTP status {answer.status_code}"
            except httpx.HTTPError as error:
                what, detail = "a lost connection", str(error) or type(error).__name__
            # A server may close a call's stream, and go on where the client names its last event.
            last_id, retry = events.last_id or last_id, events.retry or retry
            if is_refused or not last_id:
                break
            await asyncio.sleep(retry / 1000)
            request = self._http.build_request(
                "GET", self._url, headers=self._stream_headers(last_id)
            )
        remedy = "Check that the server runs, and that the URL is its streamable HTTP endpoint."
        unreached = InputError(f"no MCP server answers at --url: {detail}. {remedy}")
        self._inbox.put_nowait(NoReply(what, detail) if self._has_answered else unreached)

    def _unauthorized(self, status: int) -> InputError:
        remedy = (
            "Check that the token is current, and that its scopes cover the tools."
            if self._credentials
            else "Put a bearer token in a variable, and name that with --token-env."
        )
        return InputError(f"the server at --url refused access, with status {status}. {remedy}")

    def _stream_headers(self, last_id: str = "") -> httpx.Headers:
        resuming = {"last-event-id": last_id} if last_id else {}
        return httpx.Headers(self._session | {"accept": "text/event-stream"} | resuming, "utf-8")

    async def _read(self, response: httpx.Response, request: Message, events: sse.Reader) -> bool:
        """Returns whether the reply to `request` came."""
        if "event-stream" not in response.headers.get("content-type", ""):
            return self._take(await response.aread(), request)
        async for chunk in response.aiter_bytes():
            if any(self._take(event.data.encode(), request) for event in events.feed(chunk)):
                return True
        return False

    def _take(self, data: bytes, request: Message) -> bool:
        is_answered = False
        for message in jsonrpc.in_body(data):
            if "method" not in message and jsonrpc.is_request(request):
                self._has_answered = True
                if "error" in message and message.get("id") is None:
                    message["id"] = request["id"]  # it was found before the request was read
                is_answered |= message.get("id") == request["id"]
                result = jsonrpc.result(message)
                if request["method"] == "initialize" and "protocolVersion" in result:
                    self._session[mcp_headers.VERSION] = mcp_headers.encoded(
                        result["protocolVersion"]
                    )
                elif request["method"] == "tools/list":
                    tools = map(mapping, as_list(result.get("tools")))
                    self._tools |= {str(tool.get("name")): tool for tool in tools}
            self._inbox.put_nowait(message)
        return is_answered
