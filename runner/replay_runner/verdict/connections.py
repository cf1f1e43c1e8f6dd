"""Compares the connections that failed, were blocked, or spoke no HTTP."""

from collections import defaultdict
from itertools import zip_longest
from typing import Any

from replay_mocks.matching.comparer import Comparer
from replay_mocks.matching.differences import Difference
from replay_runner.calls.ownership import Ownership
from replay_runner.trace.events import INBOUND, Connection
from replay_runner.verdict import effects
from replay_runner.verdict.datagrams import datagrams_in
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.report import Divergence, Effect, Place, Tolerated
from replay_runner.verdict.sent import SentComparer

_CERTIFICATE_REMEDY = (
    "the client no longer trusts that server; docs/network.md says what it may load"
)


def _by_address(side: Ownership) -> dict[str, list[Connection]]:
    """Groups connections by address, less refusals by the agent's own servers, which vary with timing."""
    own = {
        f"{host}:{fact.value}"
        for fact in side.trace.facts("own port")
        for host in ("127.0.0.1", "[::1]")
    }
    grouped = defaultdict(list)
    for connection in (c for c in side.connections if c.protocol != INBOUND):
        if not (connection.address in own and connection.outcome == "refused"):
            grouped[connection.address].append(connection)
    return grouped


def _blocked(new: Connection, was_opaque: bool) -> tuple[str, str]:
    if not was_opaque:
        return "connection not in the recording", new.detail
    if new.protocol == "websocket":
        return "traffic that cannot be replayed", "its WebSocket frames could not be read"
    if new.protocol == "tls":
        return "traffic that cannot be replayed", (
            f"the traffic of `{new.program}` to {new.address} was not recorded, because {new.detail}. "
            "docs/network.md has the remedies"
        )
    # No rule is suggested, since traffic that we cannot read may write.
    what = f"unreadable: {new.detail}" if new.detail else "in no protocol that can be replayed"
    remedy = ". To replay this agent, declare a tool container for it"
    return "traffic that cannot be replayed", (
        f"the traffic to {new.address} is {what}"
        + ("" if new.address.startswith("unix:") else remedy)
    )


def _opaque_to(side: Ownership, address: str) -> list[Connection]:
    """Also those that a hooked function opened, since the agent may go on using them."""
    return [
        connection
        for connection in side.trace.of_type(Connection)
        if (connection.address, connection.outcome) == (address, "opaque")
        and connection.owner not in side.servers
    ]


def _compare_sent(
    recorded: Ownership, replayed: Ownership, address: str, comparer: Comparer, findings: Findings
) -> bool:
    """Compares what was sent to a tool container. Returns False if the traces do not hold it."""
    olds, news = _opaque_to(recorded, address), _opaque_to(replayed, address)
    if not olds or any(connection.sent is None for connection in (*olds, *news)):
        return False
    if encrypted := next((c for c in olds if c.is_encrypted), None):
        reason = (
            "the client changed to TLS, so what it sent is not compared. To compare it, record "
            "with its TLS turned off, as by PGSSLMODE=disable"
        )
        findings.tolerated.append(Tolerated(step=encrypted.step, subject=address, reason=reason))
        return False
    ending = replayed.trace.exit
    SentComparer(address, comparer, findings).compare(
        olds, news, may_stop_short=bool(ending and ending.stopped_by == "end")
    )
    return True


def compare_connections(
    recorded: Ownership, replayed: Ownership, comparer: Comparer, findings: Findings
) -> None:
    olds, news = _by_address(recorded), _by_address(replayed)
    last_step = max((event.step for event in recorded.trace.events), default=1)
    in_containers = {fact.value for fact in replayed.trace.facts("container")}
    with_datagrams = datagrams_in(recorded.trace)
    for address in olds | news:
        was_opaque = any(old.outcome == "opaque" for old in olds.get(address, ()))
        ignored = comparer.rules.reason_to_skip_connection(address)
        is_read = (
            address in in_containers
            and not ignored
            and _compare_sent(recorded, replayed, address, comparer, findings)
        )
        if was_opaque and not is_read and address not in with_datagrams:
            findings.not_compared.append(f"the traffic to {address}, which is not plain HTTP")
        if address in in_containers:  # how many connections a pool opens is a matter of timing
            olds[address], news[address] = olds[address][:1], news[address][:1]
        if is_read and not olds[address]:  # a hooked function opened the one that the agent used
            continue
        for old, new in zip_longest(olds.get(address, ()), news.get(address, ())):
            step = old.step if old else min(new.step, last_step)
            place = Place(step=step, replay_step=new.step if new else None, subject=address)
            values = {"recorded": old and old.outcome, "replayed": new and new.outcome}
            is_same = values["recorded"] == values["replayed"]
            if {"blocked", "opaque"} & set(values.values()):
                status = effects.status(old, new, not is_same)
                findings.effects.append(
                    Effect(kind="connection", subject=address, status=status,
                           step=old.step if old else None, replay_step=place.replay_step)
                )  # fmt: skip
            if is_same:
                continue
            found: dict[str, Any] = dict(place) | values
            if ignored:
                findings.tolerated.append(Tolerated(**found, reason=ignored))
            elif new and new.outcome == "blocked":
                cause, detail = _blocked(new, was_opaque)
                findings.divergences.append(
                    Divergence(**found, kind="blocked", cause=cause, detail=detail)
                )
            elif old and new:
                difference = Difference(("connection",), old.outcome, new.outcome)
                findings.changed(place, difference, "connection ended differently")
            elif new:
                detail = _CERTIFICATE_REMEDY if new.outcome == "certificate rejected" else ""
                cause = "connection not in the recording"
                findings.divergences.append(
                    Divergence(**found, kind="extra", cause=cause, detail=detail)
                )
            else:
                findings.divergences.append(
                    Divergence(**found, kind="missing", cause="connection not made")
                )
