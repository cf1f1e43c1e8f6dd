"""Logs the requests that processes outside a recorded run send to the agent, and its replies.

The init carries those connections by itself and sends us a copy, so nothing here can change them.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator

from replay_mocks.exchange import Body, Origin, Request, header
from replay_runner.base.errors import PastLimit
from replay_runner.engine.bodies import decoded, decompressed, encoding_of
from replay_runner.engine.children import Children
from replay_runner.engine.log import RunLog
from replay_runner.engine.recording.caller_stream import CallerExchange, CallerStream, Unreadable
from replay_runner.sandbox.observer import address_of
from replay_runner.sandbox.sandbox import Sandbox
from replay_runner.trace.events import INBOUND, Connection, Http
from replay_runner.trace.redaction import signatures
from replay_runner.trace.redaction.exchanges import redact_request, redact_response
from replay_runner.trace.redaction.redactor import Redactor

_AUTHORITY = re.compile(r"[\w.:\[\]-]+")
_CALLERS_SIDE = "0"
_WHY_UNREAD = {
    "unix": "it came over a Unix socket",
    "unseen": "the program that accepted it could not be followed, as may be so for a static one",
}


def _redacted(redactor: Redactor, request: Request) -> Request:
    """Also replaces a webhook's signature, which a replay must make anew with the key's stand-in."""
    recipes = signatures.recipes_for(redactor, request)
    request = redact_request(redactor, request, is_inbound=True)
    for signature, recipe in recipes.items():
        headers = tuple((name, value.replace(signature, recipe)) for name, value in request.headers)
        request = request.model_copy(update={"headers": headers})
    return request


class _Caller:
    """One connection, whose exchanges are logged as they end."""

    def __init__(self, log: RunLog, address: str, caller: str, origin: Origin) -> None:
        self._log, self._caller = log, caller
        self.address, self.origin = address, origin
        self._requests: dict[int, Request] = {}
        self.stream = CallerStream(self._on_head, self._on_request, self._on_end)

    def _on_head(self, exchange: CallerExchange) -> None:
        exchange.step = self._log.next_step()

    def _on_request(self, exchange: CallerExchange) -> None:
        """Redacts the request now, so that its secrets are known before the agent passes them on."""
        chunks: list[bytes] | None = exchange.chunks
        if exchange.chunks and (encoding := encoding_of(exchange.headers)) not in ("", "identity"):
            chunks = decompressed(encoding, exchange.chunks, whole=True)
        if chunks is None:
            raise Unreadable("a request's Content-Encoding cannot be undone")
        host = header(exchange.headers, "host")
        authority = host.lower() if _AUTHORITY.fullmatch(host) else self.address
        request = Request(
            method=exchange.method, url=f"http://{authority.removesuffix(':80')}{exchange.target}",
            headers=exchange.headers, body=Body(b"".join(chunks)),
        )  # fmt: skip
        self._requests[exchange.step] = _redacted(self._log.redactor, request)
        exchange.chunks = []

    def _on_end(self, exchange: CallerExchange) -> None:
        redactor, head = self._log.redactor, exchange.response
        reply = head and redact_response(redactor, *decoded(head, exchange.pieces))
        request = self._requests.pop(exchange.step)
        # The reply may have revealed a secret that the request holds too.
        request = request.model_copy(update={"body": Body(redactor.clean(request.body.read()))})
        self._log.append(
            Http(
                step=exchange.step, request=request, response=reply, ending=exchange.ending or "open",
                address=self.address, at=exchange.at, ended_at=exchange.ended_at, inbound=True,
                origin=self.origin.model_copy(update={"position": exchange.position}),
                caller=self._caller, version=exchange.version,
            )
        )  # fmt: skip


class CallerRecorder:
    """Follows the init's reports of callers. What cannot be read is noted, so the trace never passes."""

    def __init__(self, log: RunLog, children: Children, warn: Callable[[str], None]) -> None:
        self._log, self._children, self._warn = log, children, warn
        self._callers: dict[int, _Caller] = {}
        self._turns: dict[str, str] = {}
        """For each port that the kernel chose, which of the run's binds got it."""
        self._unread: set[tuple[str, str, int]] = set()

    @contextlib.contextmanager
    def attached(self, sandbox: Sandbox) -> Iterator[None]:
        """Spans the run."""
        sandbox.handlers |= {
            "port-chosen": lambda words, _: self._turns.update({words[1]: words[0]}),
            "caller-came": self._on_came,
            "caller-data": self._on_data,
            "caller-ended": self._on_ended,
            "caller-gone": lambda words, _: self._finish(int(words[0])),
            "caller-unread": self._on_unread,
        }
        yield
        for number in list(self._callers):
            self._finish(number)

    def _origin(self, process: int, program: str, number: int = 0) -> Origin:
        owner = self._children.owner_of(process)
        return Origin(process=process, program=program, connection=number, owner=owner)

    def _on_came(self, words: list[str], data: bytes) -> None:
        number, process, port, callers_port = map(int, words)
        program, own_ip, callers_ip = os.fsdecode(data).split("\0")
        addresses = address_of(own_ip, port), address_of(callers_ip, callers_port)
        origin = self._origin(process, program, number)
        self._callers[number] = _Caller(self._log, *addresses, origin)
        if turn := self._turns.get(str(port)):
            self._log.fact("chosen port", f"{turn} {port}")

    def _on_data(self, words: list[str], data: bytes) -> None:
        read = CallerStream.from_caller if words[1] == _CALLERS_SIDE else CallerStream.from_agent
        self._follow(int(words[0]), lambda stream, now: read(stream, data, now))

    def _on_ended(self, words: list[str], _data: bytes) -> None:
        number, is_reset = int(words[0]), words[2] == "1"
        if words[1] == _CALLERS_SIDE:
            self._follow(number, lambda stream, now: stream.caller_ended(now, is_reset=is_reset))
        else:
            self._follow(number, CallerStream.agent_ended)

    def _finish(self, number: int) -> None:
        self._follow(number, CallerStream.finish)
        self._callers.pop(number, None)

    def _follow(self, number: int, action: Callable[[CallerStream, float], None]) -> None:
        if self._log.gap or not (caller := self._callers.get(number)):
            return
        with self._log.sparing_the_run():
            try:
                action(caller.stream, self._log.now())
            except (Unreadable, PastLimit) as error:
                del self._callers[number]
                self._note_unread(caller.address, caller.origin, str(error).removesuffix("."))

    def _on_unread(self, words: list[str], data: bytes) -> None:
        program, _, host = os.fsdecode(data).partition("\0")
        address = address_of(host or "127.0.0.1", int(words[2]))
        self._note_unread(address, self._origin(int(words[0]), program), _WHY_UNREAD[words[1]])

    def _note_unread(self, address: str, origin: Origin, why: str) -> None:
        if (key := (address, why, origin.owner)) in self._unread:
            return
        self._unread.add(key)
        log = self._log
        log.append(
            Connection(
                step=log.next_step(), at=log.now(), address=address, protocol=INBOUND, outcome="opaque",
                detail=why, process=origin.process, program=origin.program, owner=origin.owner,
            )
        )  # fmt: skip
        if origin.owner not in self._children.servers:
            text = f"a caller's traffic to {address} is passed on, but is not recorded: {why}."
            self._warn(log.redactor.text(f"{text} A replay will diverge there."))
