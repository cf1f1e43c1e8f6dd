"""Binds the values that two runs made up, so that one stands for the other.

Invariants:
- An id stands for one id of the other run, for the whole run, also where the two are equal.
- A `bind_` method returns None, or else why it refuses ("" where that is no help). It changes only
  the comparison, whose bindings take effect when it is passed to `accept`.
"""

import re
from bisect import bisect_left, insort
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from typing import Any
from urllib.parse import unquote

from replay_mocks import placeholders
from replay_mocks.exchange import Exchange
from replay_mocks.matching import derived, made_up, own_names, timestamps
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.fields import Path
from replay_mocks.matching.proofs import Proofs
from replay_mocks.matching.provenance import Provenance, request_text
from replay_mocks.matching.timestamps import Moment

_SHORTEST_SUBSTITUTE = 8
_MOST_SOURCES = 64


@dataclass
class Comparison:
    real: list[Difference] = field(default_factory=list)
    tolerated: list[Difference] = field(default_factory=list)
    moment: Moment | None = None
    ids: dict[str, str] = field(default_factory=dict)
    reverse_ids: dict[str, str] = field(default_factory=dict)
    times: set[tuple[str, str]] = field(default_factory=set)
    durations: set[tuple[str, str, str]] = field(default_factory=set)
    own_names: dict[str, str] = field(default_factory=dict)
    """The recorded name for each replayed one."""
    unproven: set[str] = field(default_factory=set)


class Bindings:
    def __init__(
        self,
        provenance: Provenance,
        scanner: Callable[[], re.Pattern[str]],
        *,
        allows_unproven: bool,
    ) -> None:
        """`scanner` returns what finds the values that may bind."""
        self._provenance, self._scanner = provenance, scanner
        self._proofs, self._allows_unproven = Proofs(provenance), allows_unproven
        self.moments = [Moment(provenance.recorded.clock_start, provenance.replayed.clock_start)]
        self._ids: dict[str, str] = {}
        self._reverse_ids: dict[str, str] = {}
        self._times: set[tuple[str, str]] = set()
        self.own_names: dict[str, str] = {}
        self._equal_so_far: list[Any] = []
        self.tracking = False
        self.substitutions: dict[bytes, bytes] = {}

    @property
    def tolerated_values(self) -> set[str]:
        pairs = (*self._ids.items(), *self._times)
        return {value for pair in pairs if pair[0] != pair[1] for value in pair}

    def accept(self, comparison: Comparison, recorded: Exchange | str | None) -> None:
        self._ids |= comparison.ids
        self._reverse_ids |= comparison.reverse_ids
        self._times |= comparison.times
        self.own_names |= comparison.own_names
        for old, new in (*comparison.ids.items(), *sorted(comparison.times)):
            if old != new and len(old) >= _SHORTEST_SUBSTITUTE:
                self.substitutions[old.encode()] = new.encode()
                if '"' in old:  # as it stands in a tool call's arguments
                    escaped_old, escaped_new = (v.replace('"', '\\"').encode() for v in (old, new))
                    self.substitutions[escaped_old] = escaped_new
            elif old != new and old.isdigit():
                for host in ("localhost", "127.0.0.1"):
                    self.substitutions[f"{host}:{old}".encode()] = f"{host}:{new}".encode()
        if comparison.moment:
            insort(self.moments, comparison.moment, lo=1)
        if isinstance(recorded, Exchange):
            self._provenance.exchanges.append(recorded)
        if recorded is not None and not self.tracking:
            self._equal_so_far.append(recorded)

    def _start_tracking(self) -> None:
        self.tracking = True
        scanner = self._scanner()
        for seen in self._equal_so_far:
            text = seen if isinstance(seen, str) else request_text(seen).decode("utf-8", "replace")
            # Line by line and string by string, so that a growing history is scanned once.
            for piece in set(re.split(r'[\n"]', text)):
                for kind, value in made_up.split(scanner, piece)[1]:
                    if kind not in ("time", "signature", "jwt"):
                        self._ids[value] = self._reverse_ids[value] = value
        self._equal_so_far.clear()

    def bind_derived(
        self, path: Path, ids: tuple[str, str], comparison: Comparison, *texts: list[str]
    ) -> bool:
        old, new = ids
        if self._ids.get(old) != new:
            bound = chain(comparison.ids.items(), self._ids.items())
            changed = islice((pair for pair in bound if pair[0] != pair[1]), _MOST_SOURCES)
            if not derived.source_of(ids, changed, *texts):
                return False
            comparison.ids[old], comparison.reverse_ids[new] = new, old
        comparison.tolerated.append(
            Difference(path, old, new, "a uuid worked out from a random one")
        )
        return True

    def _given(self, *values: str, is_time: bool = False) -> str | None:
        for value in values:
            if source := self._provenance.source(value, is_time=is_time):
                return f"{value} came from {source}"
        return None

    def bind_signature(self, old: str, new: str, comparison: Comparison) -> str | None:
        """Binds two signatures, not one-to-one: equality depends on the second they were made in."""
        if old == new:
            return None
        mark = len(placeholders.SIGNATURE_PREFIX) + placeholders.SIGNER_DIGITS
        if old[:mark] != new[:mark]:
            return "it was signed with another key, or over another text"
        has_other_salt = self._provenance.replayed.has_other_salt
        if refusal := self._in_both_runs(old, new) if has_other_salt else self._given(old, new):
            return refusal
        comparison.times.add((old, new))
        return None

    def _in_both_runs(self, *values: str) -> str | None:
        given = next(filter(self._provenance.is_in_both_runs, values), None)
        return given and f"{given} was given to both runs"

    def bind_time(self, old: str, new: str, comparison: Comparison) -> str | None:
        # Not one-to-one: two readings can fall in one second in one run and in two in the other.
        if old == new or (old, new) in self._times:
            return None
        zone, (now, passed) = self._provenance.recorded.utc_offset, self._until(comparison)
        if timestamps.are_measured_spans(old, new, passed[0], now) and not self._given(old, new):
            return None
        if not timestamps.same_offset(old, new, now, passed, zone):
            return ""
        if refusal := self._given(old, new, *map(unquote, (old, new)), is_time=True):
            return refusal
        # A token's expiry comes from the same reading as its time of issue.
        proven = (pair for pair in comparison.times if pair[0] not in comparison.unproven)
        shift = timestamps.shift_between(old, new)
        is_proven = any(
            timestamps.shift_between(*pair) == shift for pair in islice(proven, _MOST_SOURCES)
        )
        if not is_proven and (refusal := self._unless_proven("time", old, new, comparison)):
            return refusal
        comparison.times.add((old, new))
        return None

    def _until(self, comparison: Comparison) -> tuple[Moment, list[Moment]]:
        """Returns a comparison's moment, and the accepted ones before it."""
        now = comparison.moment or self.moments[-1]
        return now, self.moments[: bisect_left(self.moments, now, lo=1)]

    def _unless_proven(self, kind: str, old: str, new: str, comparison: Comparison) -> str | None:
        """Returns why two values are not shown to be made up, or None where they may bind."""
        objection = self._proofs.objection(kind, old, new, *self._until(comparison))
        if objection and self._allows_unproven:  # they may be made up in a way that we cannot see
            comparison.unproven.add(old)
            return None
        return objection or None

    def bind_own(self, old: str, new: str, comparison: Comparison) -> str | None:
        pieces = own_names.changed_pieces(old, new)
        if pieces is None:
            return ""
        for was, now, *file_names in pieces:
            # A short word comes up twice by chance, and is in any input.
            if len(was) < _SHORTEST_SUBSTITUTE:
                refusal = self._given(*file_names)
            elif (refusal := self.bind_id("own", was, now, comparison)) is None:
                comparison.own_names[now] = was
            if refusal is not None:
                return refusal
        return None

    def bind_id(self, kind: str, old: str, new: str, comparison: Comparison) -> str | None:
        if old != new and not self.tracking:
            self._start_tracking()
        partner = ChainMap(comparison.ids, self._ids).get(old)
        if partner == new:
            return None
        if partner is not None:
            return (
                f"the recording used {old} again here, and the replay had {partner} for it before"
            )
        if new in comparison.reverse_ids or new in self._reverse_ids:
            return f"the replay used {new} again here, where the recording has another value"
        if old != new:
            is_near = sum(a != b for a, b in zip_longest(old, new)) < made_up.LEAST_DIFFERING.get(
                kind, 1
            )
            if is_near and not (
                kind == "uuid" and self._differ_in_their_time(old, new, comparison)
            ):
                return ""
            if kind == "ulid" and not self._are_ulids_of_their_runs(old, new, comparison):
                return ""
            if kind == "session_argument":  # it binds only with the session that it names
                return ""
            if kind == "thread" and (int(old) % 64 or int(new) % 64):
                return ""
            if kind == "temporary" and not made_up.are_temporary_names(old, new):
                return ""
            if refusal := (self._in_both_runs if kind == "secret" else self._given)(old, new):
                return refusal
            if refusal := self._unless_proven(kind, old, new, comparison):
                return refusal
        comparison.ids[old], comparison.reverse_ids[new] = new, old
        for start in ('session_id":', 'session_id": ') if kind == "session" else ():
            was, now = (start + value.rpartition(" ")[2] for value in (old, new))
            comparison.ids[was], comparison.reverse_ids[now] = now, was
        return None

    def _are_ulids_of_their_runs(self, old: str, new: str, comparison: Comparison) -> bool:
        start, now = self.moments[0], comparison.moment or self.moments[-1]
        is_cased_alike = old.islower() == new.islower()
        return is_cased_alike and timestamps.were_made_in_their_runs(old, new, start, now)

    def _differ_in_their_time(self, old: str, new: str, comparison: Comparison) -> bool:
        """Whether two uuids differ in time, each within its run. With pinned entropy, the rest may not."""
        start, now = self.moments[0], comparison.moment or self.moments[-1]
        return old[:18] != new[:18] and timestamps.were_made_in_their_runs(old, new, start, now)
