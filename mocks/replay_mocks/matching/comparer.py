"""Sorts the differences between two values into tolerated and real ones.

Invariants:
- A value is tolerated only on evidence or by a rule; in doubt a difference is real.
- `compare` binds nothing. Its bindings take effect when its result is passed to `accept`.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from replay_mocks.exchange import Exchange
from replay_mocks.matching import celery, checkpoints, derived, made_up, own_names
from replay_mocks.matching.bindings import Bindings, Comparison
from replay_mocks.matching.differences import Difference, descriptor_place, leaves
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.fields import Number, Path, path_text
from replay_mocks.matching.object_ids import ObjectIds
from replay_mocks.matching.provenance import Provenance, RunFacts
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

__all__ = ["Comparer", "Comparison"]

_OUTPUTS = ("stdout",), ("stderr",), ("files",), ("datagrams",)
_WHOLE_NUMBER = re.compile(r"(?<!\d)\d{1,7}(?!\d)")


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
        self._rules = {f"ignore{n}": rule for n, rule in enumerate(rules.ignore)}
        self._rules |= {f"bind{n}": rule for n, rule in enumerate(rules.bind)}
        self._own: list[tuple[str, str]] = []
        if self._provenance.has_same_installed_agent:
            self._own.append(("own", own_names.pattern(recorded.own_paths)))
            self._own += [("token", made_up.OWN_TOKEN)] if Doubt.OWN_TOKEN in allowed else []
        self._own += [("secret", made_up.UNNAMED_SECRET)] if replayed.has_other_salt else []
        self._process_ids = {*recorded.processes, *replayed.processes}
        self._bindings = Bindings(
            self._provenance,
            lambda: self._scanner_for([name for name in self._rules if name.startswith("bind")]),
            allows_unproven=Doubt.UNPROVEN in allowed,
        )
        self.substitutions = self._bindings.substitutions
        """For recorded answers: each bound value, and what this run has in its place."""

    @property
    def tracking(self) -> bool:
        """Whether some id has differed. Until then, equal values need no closer look."""
        return self._bindings.tracking

    @property
    def tolerated_values(self) -> set[str]:
        return self._bindings.tolerated_values

    def moment(self, recorded_at: float, replayed_at: float) -> Moment:
        start = self._bindings.moments[0]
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
            if not self._bindings.bind_derived(leaf.path, ids, comparison, *texts):
                comparison.real.insert(place, leaf)
        return comparison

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
        if isinstance(value, str) and (message := celery.without_origin(value)):
            scanner = self._scanner_for(list(rules), url, path, celery.PATTERNS)
            return hash(made_up.split(scanner, message)[0])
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
        self._variations.durations |= comparison.durations
        self._bindings.accept(comparison, recorded)

    def _scanner_for(
        self,
        rule_names: list[str],
        url: str = "",
        path: Path = (),
        more: Iterable[tuple[str, str]] = (),
    ) -> re.Pattern[str]:
        ruled = ((name, self._rules[name].pattern) for name in rule_names)
        return made_up.scanner((*ruled, *self._own, *checkpoints.patterns_at(url, path), *more))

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
        if old != new and (messages := celery.decoded(str(old), str(new))):
            origin = celery.with_recorded_origin(*messages, self._variations.are_one_process)
            leaf = replace(
                leaf, recorded=messages[0], replayed=_note(origin, leaf.path, comparison)
            )
            scanner = self._scanner_for(list(rules), url, leaf.path, celery.PATTERNS)
        else:
            scanner = self._scanner_for(list(rules), url, leaf.path)
        self._compare_text(leaf, scanner, comparison)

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
        if old != new and (comparison.own_names or self._bindings.own_names):
            new = own_names.put_back(new, self._bindings.own_names | comparison.own_names)
        if old != new and comparison.moment:
            key = f"{leaf.path[-1]}: " if isinstance(leaf.recorded, Number) and leaf.path else ""
            place = Place(
                key, old, comparison.moment, self._bindings.moments[-1], leaf.path[:1] in _OUTPUTS
            )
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
            refusal, reason = self._bindings.bind_time(old, new, comparison), made_up.REASONS[kind]
        elif kind == "signature":
            refusal, reason = (
                self._bindings.bind_signature(old, new, comparison),
                made_up.REASONS[kind],
            )
        elif kind == "own":
            refusal, reason = self._bindings.bind_own(old, new, comparison), made_up.REASONS[kind]
        else:
            refusal = self._bindings.bind_id(kind, old, new, comparison)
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

    def gave_word(self, word: str) -> bool:
        """Whether the agent had a word from its input, its code or an answer. It may be a number."""
        return self._provenance.gave_word(word)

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
