"""Sorts the differences between two values into tolerated and real ones.

Invariants:
- A value is tolerated only on evidence or by a rule; in doubt a difference is real.
- An id stands for one id of the other run, for the whole run, also where the two are equal.
- `compare` binds nothing. Its bindings take effect when its result is passed to `accept`.
"""

import re
from bisect import bisect_left, insort
from collections import ChainMap
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, islice, zip_longest
from typing import Any
from urllib.parse import unquote

from replay_mocks import placeholders
from replay_mocks.exchange import Exchange
from replay_mocks.matching import checkpoints, derived, made_up, own_names, timestamps
from replay_mocks.matching.differences import Difference, descriptor_place, leaves
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.fields import Number, Path, path_text
from replay_mocks.matching.object_ids import ObjectIds
from replay_mocks.matching.proofs import Proofs
from replay_mocks.matching.provenance import Provenance, RunFacts, request_text
from replay_mocks.matching.rules import Rule, Rules
from replay_mocks.matching.timestamps import Moment
from replay_mocks.matching.variations import (
    Explained,
    Place,
    Variations,
    with_late_field,
    with_recorded_meters,
    with_recorded_token_count,
)

_SHORTEST_SUBSTITUTE = 8
_MOST_SOURCES = 64
_OUTPUTS = ("stdout",), ("stderr",), ("files",)
_WHOLE_NUMBER = re.compile(r"(?<!\d)\d{1,7}(?!\d)")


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


def _note(explained: Explained, path: Path, comparison: Comparison) -> str:
    comparison.tolerated += (Difference(path, *difference) for difference in explained.differences)
    comparison.durations |= explained.durations
    return explained.replayed


class Comparer:
    """Compares two runs' values, and remembers which made-up values stand for each other."""

    def __init__(
        self,
        rules: Rules,
        recorded: RunFacts,
        replayed: RunFacts,
        same_objects: Mapping[str, str] | None = None,
        allowed: Collection[Doubt] = (),
    ) -> None:
        """`same_objects` maps the replay's git object ids to recorded ids that mean the same."""
        self._object_ids = ObjectIds(same_objects or {})
        self.rules = rules
        self._provenance = Provenance(recorded, replayed)
        self._variations = Variations(self._provenance, allowed)
        self._proofs, self._allows_unproven = Proofs(self._provenance), Doubt.UNPROVEN in allowed
        self._moments = [Moment(recorded.clock_start, replayed.clock_start)]
        self._rules = {f"ignore{n}": rule for n, rule in enumerate(rules.ignore)}
        self._rules |= {f"bind{n}": rule for n, rule in enumerate(rules.bind)}
        self._ids: dict[str, str] = {}
        self._reverse_ids: dict[str, str] = {}
        self._times: set[tuple[str, str]] = set()
        self._own_names: dict[str, str] = {}
        self._own: list[tuple[str, str]] = []
        if self._provenance.has_same_installed_agent:
            self._own.append(("own", own_names.pattern(recorded.own_paths)))
            self._own += [("token", made_up.OWN_TOKEN)] if Doubt.OWN_TOKEN in allowed else []
        self._own += [("secret", made_up.UNNAMED_SECRET)] if replayed.has_other_salt else []
        self._process_ids = {*recorded.processes, *replayed.processes}
        self._equal_so_far: list[Any] = []
        self.tracking = False
        """Whether some id has differed. Until then, equal values need no closer look."""
        self.substitutions: dict[bytes, bytes] = {}
        """For recorded answers: each bound value, and what this run has in its place."""

    @property
    def tolerated_values(self) -> set[str]:
        pairs = (*self._ids.items(), *self._times)
        return {value for pair in pairs if pair[0] != pair[1] for value in pair}

    def moment(self, recorded_at: float, replayed_at: float) -> Moment:
        start = self._moments[0]
        return Moment(start.recorded + recorded_at, start.replayed + replayed_at)

    def compare(
        self,
        recorded: Any,
        replayed: Any,
        moment: Moment,
        *,
        path: Path = (),
        url: str = "",
        first_only: bool = False,
    ) -> Comparison:
        comparison, was_tracking = Comparison(moment=moment), self.tracking
        last = []  # the id from which one of these follows may come after it
        for leaf in leaves(recorded, replayed, path, equal_too=was_tracking):
            place = len(comparison.real)
            self._compare_leaf(leaf, url, comparison)
            if len(comparison.real) > place and (
                ids := derived.ids_in(leaf.recorded, leaf.replayed)
            ):
                last.append((place, comparison.real.pop(), ids))
            if self.tracking != was_tracking:
                return self.compare(
                    recorded, replayed, moment, path=path, url=url, first_only=first_only
                )
            if first_only and comparison.real:
                break
        for place, leaf, ids in reversed(last):
            texts = (derived.texts_beside(t, leaf.path[len(path) :]) for t in (recorded, replayed))
            if not self._bind_derived(leaf.path, ids, comparison, *texts):
                comparison.real.insert(place, leaf)
        return comparison

    def _bind_derived(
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

    def outline(self, value: Any, *, path: Path = (), url: str = "") -> int:
        """Returns a hash that ignores what may be tolerated, to find the values worth comparing.

        Durations and the order of lines are left in, so values that differ in those are not found.
        """
        rules = self._rules_for(url, path)
        if any(not rule.pattern for rule in rules.values()):
            return 0
        if isinstance(value, list) and self._may_lose_an_item(value, path, url):
            return 0
        if isinstance(value, dict | list):
            members = value.items() if isinstance(value, dict) else enumerate(value)
            noise = descriptor_place(value) if isinstance(value, list) else None
            return sum(
                self.outline(m, path=(*path, key), url=url) for key, m in members if key != noise
            )
        if not isinstance(value, str | Number):
            return hash(value)
        fixed, tokens = made_up.split(self._scanner_for(list(rules), url, path), str(value))
        is_nan = isinstance(value, Number) and value.value.is_nan()  # each has a hash of its own
        if self._process_ids and isinstance(value, str):
            return hash(tuple(_WHOLE_NUMBER.sub(self._without_process_id, text) for text in fixed))
        return hash(fixed if tokens or is_nan else value)

    def _without_process_id(self, number: re.Match[str]) -> str:
        return "" if number[0] in self._process_ids else number[0]

    def _may_lose_an_item(self, items: list[Any], path: Path, url: str) -> bool:
        """Whether a rule ignores a whole item, which may then be absent with another in its place."""
        covering = (self._rules_for(url, (*path, index)) for index in range(len(items) + 1))
        return any(not rule.pattern for rules in covering for rule in rules.values())

    def accept(self, comparison: Comparison, recorded: Exchange | str | None = None) -> None:
        """Applies a comparison's bindings. `recorded` is the exchange or text that was compared."""
        self._ids |= comparison.ids
        self._reverse_ids |= comparison.reverse_ids
        self._times |= comparison.times
        self._own_names |= comparison.own_names
        self._variations.durations |= comparison.durations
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
            insort(self._moments, comparison.moment, lo=1)
        if isinstance(recorded, Exchange):
            self._provenance.exchanges.append(recorded)
        if recorded is not None and not self.tracking:
            self._equal_so_far.append(recorded)

    def _start_tracking(self) -> None:
        self.tracking = True
        scanner = self._scanner_for([name for name in self._rules if name.startswith("bind")])
        for seen in self._equal_so_far:
            text = seen if isinstance(seen, str) else request_text(seen).decode("utf-8", "replace")
            # Line by line and string by string, so that a growing history is scanned once.
            for piece in set(re.split(r'[\n"]', text)):
                for kind, value in made_up.split(scanner, piece)[1]:
                    if kind not in ("time", "signature", "jwt"):
                        self._ids[value] = self._reverse_ids[value] = value
        self._equal_so_far.clear()

    def _scanner_for(
        self, rule_names: list[str], url: str = "", path: Path = ()
    ) -> re.Pattern[str]:
        ruled = ((name, self._rules[name].pattern) for name in rule_names)
        return made_up.scanner((*ruled, *self._own, *checkpoints.patterns_at(url, path)))

    def _compare_leaf(self, leaf: Difference, url: str, comparison: Comparison) -> None:
        old, new = leaf.recorded, leaf.replayed
        is_text = type(old) is type(new) and isinstance(old, str | Number)
        if old == new and not isinstance(old, str):
            return
        if leaf.reason:
            comparison.tolerated.append(leaf)
            return
        rules = self._rules_for(url, leaf.path)
        if whole := next((rule for rule in rules.values() if not rule.pattern), None):
            if old != new:
                comparison.tolerated.append(replace(leaf, reason=f"ignored by the rule {whole}"))
            return
        if not is_text:
            comparison.real.append(leaf)
            return
        self._compare_text(leaf, self._scanner_for(list(rules), url, leaf.path), comparison)

    def _compare_text(
        self, leaf: Difference, scanner: re.Pattern[str], comparison: Comparison
    ) -> None:
        old, new = str(leaf.recorded), str(leaf.replayed)
        if old != new:
            new = _note(with_recorded_token_count(old, new), leaf.path, comparison)
            new = _note(self._object_ids.as_recorded(old, new), leaf.path, comparison)
            new = _note(self._variations.in_recorded_order(old, new), leaf.path, comparison)
            new = _note(with_late_field(leaf.path, old, new), leaf.path, comparison)
            new = _note(with_recorded_meters(old, new), leaf.path, comparison)
        (old_fixed, old_tokens), (new_fixed, new_tokens) = (
            made_up.split(scanner, old),
            made_up.split(scanner, new),
        )
        refused = []
        if len(old_tokens) == len(new_tokens):
            # Also in a text that has really changed, so that its ids still reach later answers.
            values = []
            for old_token, new_token in zip(old_tokens, new_tokens, strict=True):
                refusal = self._bind(old_token, new_token, leaf.path, comparison)
                values.append((old_token if refusal is None else new_token)[1])
                refused += [] if refusal is None else [refusal]
            if old_fixed == new_fixed and not refused:
                return
            new = "".join(map(str.__add__, new_fixed, [*values, ""]))
        if old != new and (comparison.own_names or self._own_names):
            new = own_names.put_back(new, self._own_names | comparison.own_names)
        if old != new and comparison.moment:
            key = f"{leaf.path[-1]}: " if isinstance(leaf.recorded, Number) and leaf.path else ""
            place = Place(key, old, comparison.moment, self._moments[-1], leaf.path[:1] in _OUTPUTS)
            new = _note(
                self._variations.with_recorded_numbers(old, new, place), leaf.path, comparison
            )
        if old != new or refused:
            is_quieter = isinstance(leaf.replayed, str) and new != leaf.replayed
            reason, quiet = next(filter(None, refused), ""), new if is_quieter else None
            comparison.real.append(replace(leaf, reason=reason, replayed_without_noise=quiet))

    def _rules_for(self, url: str, path: Path) -> dict[str, Rule]:
        if not self._rules:
            return {}
        name = path_text(path)
        return {
            key: rule
            for key, rule in self._rules.items()
            if (rule.json_path or rule.pattern) and rule.covers(url, name)
        }

    def _bind(
        self, recorded: made_up.Token, replayed: made_up.Token, path: Path, comparison: Comparison
    ) -> str | None:
        """Binds two values and returns None, or else returns why not ("" where that is no help)."""
        (kind, old), (new_kind, new) = recorded, replayed
        if kind != new_kind:
            return ""
        if kind == "jwt":
            return self._bind_jwt(old, new, path, comparison)
        if kind.startswith("ignore"):
            refusal, reason = None, f"ignored by the rule {self._rules[kind]}"
        elif kind == "time":
            refusal, reason = self._bind_time(old, new, comparison), made_up.REASONS[kind]
        elif kind == "signature":
            refusal, reason = self._bind_signature(old, new, comparison), made_up.REASONS[kind]
        elif kind == "own":
            refusal, reason = self._bind_own(old, new, comparison), made_up.REASONS[kind]
        else:
            refusal = self._bind_id(kind, old, new, comparison)
            reason = made_up.REASONS.get(kind) or f"bound by the rule {self._rules[kind]}"
        if refusal is None and old != new:
            reason = Doubt.UNPROVEN if old in comparison.unproven else reason
            comparison.tolerated.append(Difference(path, old, new, reason))
        return refusal

    def gave_numbers(self, old: str, new: str) -> bool:
        """Whether a change from one number to the other can come from the agent's input or code."""
        return self._provenance.gave_numbers(old, new)

    def was_given(self, value: str) -> bool:
        """Whether the agent had the value from its input, its code or an answer."""
        return bool(self._provenance.source(value))

    def _given(self, *values: str, is_time: bool = False) -> str | None:
        for value in values:
            if source := self._provenance.source(value, is_time=is_time):
                return f"{value} came from {source}"
        return None

    def _bind_jwt(self, old: str, new: str, path: Path, comparison: Comparison) -> str | None:
        """Binds two JWTs claim by claim, since a token that the agent signed holds the time and ids."""
        before = len(comparison.real)
        for leaf in leaves(made_up.parts_of_jwt(old), made_up.parts_of_jwt(new), path):
            self._compare_leaf(leaf, "", comparison)
        real, comparison.real[before:] = comparison.real[before:], []
        if not real:
            return None
        if real[0].reason:
            return real[0].reason
        where = path_text(real[0].path[len(path) :])
        return f"the token's {where} was {real[0].recorded!r}, and is {real[0].replayed!r}"

    def _bind_signature(self, old: str, new: str, comparison: Comparison) -> str | None:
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

    def _bind_time(self, old: str, new: str, comparison: Comparison) -> str | None:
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
        now = comparison.moment or self._moments[-1]
        return now, self._moments[: bisect_left(self._moments, now, lo=1)]

    def _unless_proven(self, kind: str, old: str, new: str, comparison: Comparison) -> str | None:
        """Returns why two values are not shown to be made up, or None where they may bind."""
        objection = self._proofs.objection(kind, old, new, *self._until(comparison))
        if objection and self._allows_unproven:  # they may be made up in a way that we cannot see
            comparison.unproven.add(old)
            return None
        return objection or None

    def _bind_own(self, old: str, new: str, comparison: Comparison) -> str | None:
        pieces = own_names.changed_pieces(old, new)
        if pieces is None:
            return ""
        for was, now, *file_names in pieces:
            # A short word comes up twice by chance, and is in any input.
            if len(was) < _SHORTEST_SUBSTITUTE:
                refusal = self._given(*file_names)
            elif (refusal := self._bind_id("own", was, now, comparison)) is None:
                comparison.own_names[now] = was
            if refusal is not None:
                return refusal
        return None

    def _bind_id(self, kind: str, old: str, new: str, comparison: Comparison) -> str | None:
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

    def _differ_in_their_time(self, old: str, new: str, comparison: Comparison) -> bool:
        """Whether two uuids differ in time, each within its run. With pinned entropy, the rest may not."""
        start, now = self._moments[0], comparison.moment or self._moments[-1]
        return old[:18] != new[:18] and timestamps.were_made_in_their_runs(old, new, start, now)
