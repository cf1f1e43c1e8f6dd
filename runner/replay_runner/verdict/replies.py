"""Compares what an agent that is a server replied to its callers."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from itertools import zip_longest
from typing import Any

from replay_mocks import placeholders
from replay_mocks.codecs import sse
from replay_mocks.exchange import Body, Exchange, header, without_headers
from replay_mocks.matching.comparer import Comparer, Comparison
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.fields import body_fields, header_fields, request_fields
from replay_mocks.matching.provenance import request_text
from replay_mocks.protocols import launched_servers
from replay_runner.trace.events import INBOUND, Connection, Http
from replay_runner.trace.reader import Trace
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.report import Divergence, Place, Tolerated

_ID = re.compile(rb"[\w-]{12,}")
_JWT = re.compile(rb"eyJ[\w-]{1,512}+\.eyJ[\w-]++\.[\w-]++")
_ANY_CREDENTIAL = b"REPLAY_SECRET"


def inbound(trace: Trace) -> list[Http]:
    return _to_the_agent(trace, [e for e in trace.of_type(Http) if e.inbound])


def _to_the_agent[T: (Http, Connection)](trace: Trace, received: list[T]) -> list[T]:
    """Leaves out what came to an MCP server, which a replay does not run."""
    owners = [e.origin.owner if isinstance(e, Http) else e.owner for e in received]
    servers = launched_servers(trace.of_type(Http)) if any(owners) else {}
    return [event for event, owner in zip(received, owners, strict=True) if owner not in servers]


def port_of(exchange: Exchange) -> int:
    port = exchange.address.rpartition(":")[2]
    return int(port) if port.isdecimal() else 0


def can_be_sent(exchange: Exchange) -> bool:
    return not (exchange.response and exchange.response.status == 101)


def was_abandoned(exchange: Exchange) -> bool:
    return exchange.ending in ("cancelled", "open")


def _reply_text(exchange: Exchange) -> bytes:
    response = exchange.response
    return repr(response.headers).encode() + response.body.read() if response else b""


def issued_tokens(recorded: Exchange, replayed: Exchange) -> dict[bytes, bytes]:
    """Maps each JWT in a recorded reply to the replayed one, which a caller would bring back whole."""
    olds, news = (_JWT.findall(_reply_text(exchange)) for exchange in (recorded, replayed))
    return dict(zip(olds, news, strict=True)) if len(olds) == len(news) else {}


def given_by_callers(trace: Trace) -> Iterator[bytes]:
    """Their requests, less the ids that they only hand back from an earlier reply."""
    exchanges = inbound(trace)
    told: set[bytes] = set()
    for exchange in exchanges:
        yield _ID.sub(lambda found: b"" if found[0] in told else found[0], request_text(exchange))
        if exchange is not exchanges[-1]:
            told.update(_ID.findall(_reply_text(exchange)))


def _body(exchange: Exchange) -> Any:
    assert exchange.response
    data, kind = exchange.response.body.read(), header(exchange.response.headers, "content-type")
    if "text/event-stream" not in kind:
        return data if was_abandoned(exchange) else body_fields(data, kind)
    # By event, so that keep-alive comments and the sizes of chunks do not count.
    events = sse.parse(data, unterminated=not was_abandoned(exchange))
    fields = [asdict(event) | {"data": body_fields(event.data.encode())} for event in events]
    return fields or body_fields(re.sub(rb"(?m)^:.*|^\r?\n", b"", data).strip())


def fields_of(exchange: Exchange) -> dict[str, Any]:
    if not (response := exchange.response):
        return {"ending": exchange.ending}
    headers = header_fields(without_headers(response.headers, "server"))
    fields = {"status": response.status, "ending": exchange.ending, "body": _body(exchange),
              "headers": headers}  # fmt: skip
    if response.trailers:
        fields["trailers"] = header_fields(response.trailers)
    return fields


def compare(comparer: Comparer, recorded: Exchange, replayed: Exchange) -> Comparison:
    """Compares two replies. Where the caller hung up, only as far as the caller had read."""
    if was_abandoned(recorded):
        replayed = replayed.model_copy(update={"ending": recorded.ending})
    old, new = fields_of(recorded), fields_of(replayed)
    if was_abandoned(recorded):
        new = {name: value for name, value in new.items() if name in old}
        if "body" in new and isinstance(new["body"], list | bytes | str):
            new["body"] = new["body"][: len(old["body"])] or old["body"][:0]
    if old.get("status") != new.get("status") and "headers" in old and "headers" in new:
        del old["headers"], new["headers"]  # an error page has others, and they say nothing more
    moment = comparer.moment(recorded.finished_at, replayed.finished_at)
    return comparer.compare(old, new, moment, path=("reply",), url=recorded.request.url)


class _Credentials:
    """Numbers the placeholders that the agent was sent in order, since they differ between machines."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._numbers: dict[bytes, bytes] | None = None
        self.has_met_others = False

    def _stand_in(self, found: re.Match[bytes]) -> bytes:
        if self._numbers is None:
            exchanges = self._trace.of_type(Http)
            sent = (request_text(e) for e in exchanges if e.inbound)
            given = dict.fromkeys(name for text in sent for name in placeholders.ANY.findall(text))
            self._numbers = {name: b"%s_%d" % (_ANY_CREDENTIAL, n) for n, name in enumerate(given)}
            answers = (_reply_text(e) for e in exchanges if not e.inbound)
            issued = {name: name for text in answers for name in placeholders.ANY.findall(text)}
            self._numbers = issued | self._numbers
        self.has_met_others |= found[0] not in self._numbers
        return self._numbers.get(found[0], _ANY_CREDENTIAL)

    def in_reply(self, exchange: Http) -> Http:
        if not (response := exchange.response):
            return exchange
        headers = tuple(
            (name, placeholders.ANY.sub(self._stand_in, value.encode()).decode())
            for name, value in response.headers
        )
        body = Body(placeholders.ANY.sub(self._stand_in, response.body.read()))
        response = response.model_copy(update={"headers": headers, "body": body})
        return exchange.model_copy(update={"response": response})


def _subject(exchange: Exchange) -> str:
    return f"reply to {exchange.request.method} {exchange.request.url}"


def _unsent(recorded: Http) -> Divergence:
    cause = "request not received"
    detail = f"the agent must listen on port {port_of(recorded)} of loopback, or on one port alone"
    if not can_be_sent(recorded):
        cause, detail = "traffic that cannot be replayed", "a caller's WebSocket can only be viewed"
    name = _subject(recorded)
    return Divergence(
        step=recorded.step, kind="missing", subject=name, recorded=name, cause=cause, detail=detail
    )


def _report_unread(trace: Trace, comparer: Comparer, findings: Findings) -> None:
    """Puts first each caller's traffic that the trace lacks, since anything may follow from it."""
    unread = [c for c in trace.of_type(Connection) if c.protocol == INBOUND]
    for connection in reversed(_to_the_agent(trace, unread)):
        step, subject = connection.step, f"a caller's traffic to {connection.address}"
        if reason := comparer.rules.reason_to_skip_connection(connection.address):
            findings.tolerated.append(Tolerated(step=step, subject=subject, reason=reason))
            continue
        divergence = Divergence(
            step=step, kind="blocked", subject=subject, cause="traffic that cannot be replayed",
            detail=f"it was not recorded, because {connection.detail}. "
            "Record the run again with callers that speak plain HTTP/1 over TCP",
        )  # fmt: skip
        findings.divergences.insert(0, divergence)


def _is_its_replay(recorded: Trace, replayed: Trace) -> bool:
    return (replayed.run.role, replayed.run.parent) == ("replay", recorded.id)


def _pairs(recorded: Trace, replayed: Trace) -> Iterator[tuple[Http | None, Http | None]]:
    olds, news = inbound(recorded), inbound(replayed)
    if _is_its_replay(recorded, replayed):
        by_step = {new.answered_from: new for new in news}
        yield from ((old, by_step.pop(old.step, None)) for old in olds)
        yield from ((None, new) for new in by_step.values())
    else:
        yield from zip_longest(olds, news)


def compare_replies(
    recorded: Trace, replayed: Trace, comparer: Comparer, findings: Findings
) -> None:
    credentials = _Credentials(recorded), _Credentials(replayed)
    unsent = []
    for old, new in _pairs(recorded, replayed):
        if old and new:
            if not (old.caller and new.caller):
                old, new = credentials[0].in_reply(old), credentials[1].in_reply(new)
            _compare(
                old, new, comparer, findings, was_sent_by_us=_is_its_replay(recorded, replayed)
            )
        elif old:
            unsent.append(_unsent(old))
        elif new:
            findings.divergences.append(
                Divergence(
                    step=new.step, replay_step=new.step, kind="extra", subject=_subject(new),
                    replayed=_subject(new), cause="request not in the recording",
                )
            )  # fmt: skip
    # An agent that heard nothing made none of its own requests either.
    place = len(findings.divergences) if inbound(replayed) else 0
    findings.divergences[place:place] = unsent
    for trace in (replayed, recorded):
        _report_unread(trace, comparer, findings)
    if any(side.has_met_others for side in credentials):
        findings.not_compared.append("which credentials of its own the agent put in its replies")
    if replayed.exit and replayed.exit.stopped_by == "replay":
        findings.not_compared.append("what the agent would have done later: the replay ended it")


def _compare(
    old: Http, new: Http, comparer: Comparer, findings: Findings, was_sent_by_us: bool
) -> None:
    place = Place(step=old.step, replay_step=new.step, subject=_subject(old))
    comparisons = [("reply changed", compare(comparer, old, new))]
    comparer.accept(comparisons[0][1])
    if not was_sent_by_us:
        moment, url = comparer.moment(old.at, new.at), old.request.url
        asked = comparer.compare(request_fields(old), request_fields(new), moment, url=url)
        comparisons.insert(0, ("caller's request changed", asked))
    for cause, comparison in comparisons:
        for difference in sorted(comparison.real, key=lambda d: d.path[1:2] != ("status",)):
            findings.changed(place, difference, cause)
        findings.tolerate(place, comparison.tolerated)
    if port_of(old) != port_of(new):
        reason = "the only port on which the agent listened"
        findings.tolerate(place, [Difference(("port",), port_of(old), port_of(new), reason)])
    if was_abandoned(old):
        findings.not_compared.append(
            f"the rest of the reply at step {old.step}: its caller hung up"
        )
