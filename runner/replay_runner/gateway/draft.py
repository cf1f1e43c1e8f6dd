"""Writes one episode as a trace: each raw exchange decoded and redacted."""

import hashlib
import itertools
from collections.abc import Iterator

from replay_mocks.codecs import compression, websocket
from replay_mocks.exchange import Body, Request, Response, SocketMessage, header
from replay_runner.base.errors import InputError
from replay_runner.engine import redactors
from replay_runner.engine.bodies import encoding_of, has_ended
from replay_runner.engine.log import RunLog
from replay_runner.engine.tracing import runner_version
from replay_runner.gateway.orders import EpisodeHeader, WriterConfig
from replay_runner.gateway.raw_exchange import LARGEST, RawExchange
from replay_runner.trace.events import Entry, Fact, FactName, Http
from replay_runner.trace.outside import outside_run
from replay_runner.trace.redaction.entries import redact_entry
from replay_runner.trace.redaction.exchanges import redact_request, redact_response
from replay_runner.trace.redaction.patterned import patterned_data
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.store import Store
from replay_runner.trace.writer import TraceWriter
from replay_runner.verdict.source_mask import callers_secrets

_LONGEST_NAME = 100
"""It leaves room for a number."""


class Unreadable(Exception):
    """The exchange holds something that a trace cannot."""


def _decoded(encoding: str, chunks: list[bytes], *, whole: bool = False) -> list[bytes] | None:
    try:
        return compression.decode(encoding, chunks, whole=whole, most=LARGEST)
    except compression.TooLarge:
        raise Unreadable(f"it unpacks to over {LARGEST >> 20} MB") from None


def _response(raw: RawExchange, redactor: Redactor, origin: float) -> Response:
    pieces = [] if raw.status == 101 else raw.pieces
    chunks, encoding = [data for _, data, _ in pieces], encoding_of(raw.answer_headers)
    decoded = _decoded(encoding, chunks) if encoding else None
    head = Response(
        status=raw.status, reason=raw.reason, headers=raw.answer_headers,
        encoding=encoding if decoded else "", trailers=raw.trailers, continued=raw.continued,
        at=round(raw.answered_at - origin, 6),
    )  # fmt: skip
    times = [at - origin for _, _, at in pieces]
    return redact_response(redactor, head, list(zip(decoded or chunks, times, strict=True)))


def _messages(raw: RawExchange, redactor: Redactor, origin: float) -> Iterator[SocketMessage]:
    if header(raw.answer_headers, "upgrade").lower() != "websocket":
        raise Unreadable("it was upgraded to a protocol other than WebSocket")
    readers = {
        side: websocket.Reader(sent_by_client=side == "agent") for side in ("agent", "server")
    }
    for sender, data, at in raw.pieces:
        for kind, payload in readers[sender].feed(data):
            if kind != "ping":
                body = Body(redactor.data(payload))
                yield SocketMessage(sender=sender, type=kind, body=body, at=round(at - origin, 6))
        if readers[sender].broken:
            raise Unreadable("its WebSocket frames could not be read")


def _to_entry(raw: RawExchange, redactor: Redactor, origin: float) -> Http:
    """Returns a raw exchange decoded and redacted. `origin` is the episode's start."""
    if header(raw.headers, "content-type").partition("+")[0] == "application/grpc":
        raise Unreadable("it is gRPC")
    chunks = raw.request_data
    chunks = _decoded(encoding_of(raw.headers), chunks, whole=True) or chunks
    body = Body(b"".join(chunks))
    request = redact_request(
        redactor,
        Request(method=raw.method, url=raw.url, headers=raw.headers, body=body),
        is_inbound=raw.inbound,
    )
    response = _response(raw, redactor, origin) if raw.status else None
    messages = tuple(_messages(raw, redactor, origin)) if raw.status == 101 else ()
    ending, error = raw.ending, raw.error
    said_goodbye = any((m.sender, m.type) == ("server", "close") for m in messages)
    if response and ending in ("cancelled", "open") and has_ended(response, messages):
        ending = "complete"
    elif raw.status == 101 and ending == "complete" and not said_goodbye:
        ending, error = "dropped", "the server closed the connection"
    # The answer may have revealed a secret that the request holds too.
    request = request.model_copy(update={"body": Body(redactor.clean(request.body.read()))})
    return Http(
        step=raw.step, request=request, response=response, messages=messages, ending=ending,
        error=error, address=raw.address, inbound=raw.inbound,
        at=round(raw.at - origin, 6), ended_at=round(raw.ended_at - origin, 6),
    )  # fmt: skip


def _create(store: Store, run_id: str) -> TraceWriter:
    is_usable = Store.is_valid_id(run_id) and len(run_id) <= _LONGEST_NAME
    name = run_id if is_usable else hashlib.sha256(run_id.encode()).hexdigest()[:12]
    for number in itertools.count(1):
        trace_id = name if number == 1 else f"{name}.{number}"
        try:
            return store.create(trace_id)
        except InputError:
            if not store.folder(trace_id).exists():
                raise
    raise AssertionError


class Draft:
    """An episode's trace, until it is sealed."""

    def __init__(self, writer_config: WriterConfig, episode_header: EpisodeHeader) -> None:
        self._store, self._header = Store(writer_config.store), episode_header
        redactor, salt = redactors.for_new_trace(self._store, writer_config.redact)
        self._redactor = redactor
        redactor.learn(writer_config.token.encode())
        redactor.learn_variables(writer_config.meta.items())
        run_id = redactor.text(episode_header.run_id)
        run = outside_run(
            "gateway", episode_header.started, salt, lacks=["traffic"], runner_version=runner_version(),
            tags=writer_config.tags if episode_header.is_labelled else (*writer_config.tags, "unlabelled"),
            meta=writer_config.meta | {"run_id": run_id},
            redaction=writer_config.redact.model_dump(exclude_defaults=True),
        )  # fmt: skip
        self.writer = _create(self._store, run_id)
        self._log = RunLog(self.writer, redactor)
        self._facts: set[tuple[str, str]] = set()
        self.is_unsafe = False
        """A secret that was recognised late could not be erased."""
        try:
            self._append(run)
        except BaseException:
            self.discard()
            raise
        self._log.assume_scrubbed()

    def _append(self, entry: Entry) -> None:
        self.writer.append(redact_entry(self._redactor, entry))

    def _fact(self, name: FactName, value: str) -> None:
        if value and (name, value) not in self._facts:
            self._append(Fact(name=name, value=value))
            self._facts.add((name, value))

    def _scrub(self) -> None:
        self.is_unsafe = True
        self._log.scrub()
        self.is_unsafe = False

    def write(self, raw: RawExchange) -> None:
        entry = _to_entry(raw, self._redactor, self._header.origin)
        self._fact("base url", raw.base_url)
        if not raw.inbound:
            self._fact("reachable", raw.address)
        for placeholder in patterned_data(self._redactor, entry.request):
            self._fact("given", placeholder)
        self._redactor.vault.pin(callers_secrets([entry]))
        self._append(entry)
        self._scrub()

    def seal(self, gaps: tuple[str, ...], failure: str) -> None:
        for gap in gaps:
            self._fact("gap", gap)
        self._fact("failure", failure)
        self._scrub()
        self._log.close()

    def discard(self) -> None:
        self._store.discard(self.writer)
