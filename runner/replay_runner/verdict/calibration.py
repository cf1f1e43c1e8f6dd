"""Proposes the narrowest rules for the values that vary between replays of unchanged code."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from replay_mocks.matching.fields import host_and_path
from replay_mocks.matching.rules import Rule, Rules
from replay_runner.trace.reader import Trace
from replay_runner.verdict import words
from replay_runner.verdict.compare import find
from replay_runner.verdict.findings import folded
from replay_runner.verdict.report import Divergence

_TOKENS = (r"(\d+\.\d+|[A-Za-z0-9]+)", r"([\w-]+)", r"([\w+/=.-]+)")
_CLASSES = ("0-9", "0-9a-f", "0-9A-F", "0-9a-z", "0-9A-Z", "0-9A-Za-z", r"\w-", r"\w+/=.-")
_CONTEXT = 12
_SHORTEST_ID = 6

type _Kind = Literal["bind", "ignore"]


@dataclass(frozen=True)
class Proposal:
    rules: Rules
    unexplained: list[Divergence]

    @property
    def toml(self) -> str:
        tables = []
        for kind, rules in self.rules:
            for rule in rules:
                lines = [f"{key} = {_toml_string(value)}" for key, value in rule if value]
                tables.append("\n".join([f"[[match.{kind}]]", *lines]))
        return "\n\n".join(tables)


def _toml_string(text: str) -> str:
    is_plain = "'" not in text and text.isprintable()
    return f"'{text}'" if is_plain else json.dumps(text.encode(errors="replace").decode())


def _shape(values: set[str]) -> tuple[_Kind, str]:
    if all(re.fullmatch(r"\d+(\.\d+)?", value) for value in values):
        is_id = all(value.isdigit() and len(value) >= _SHORTEST_ID for value in values)
        has_fraction = any("." in value for value in values)
        return "bind" if is_id else "ignore", r"\d+(?:\.\d+)?" if has_fraction else r"\d+"
    letters = next(c for c in _CLASSES if all(re.fullmatch(f"[{c}]+", value) for value in values))
    # The longest is open, because a few samples do not show how long such a value can be.
    shortest = min(map(len, values))
    if shortest < _SHORTEST_ID:
        return "ignore", f"[{letters}]+"
    return "bind", f"[{letters}]{{{max(_SHORTEST_ID, shortest - 2)},}}"


def _patterns(samples: Sequence[str]) -> list[tuple[_Kind, str]]:
    """Returns a pattern for each varying word, anchored by the text before. `samples[0]` is recorded."""
    for token in _TOKENS:
        pieces = [re.split(token, sample) for sample in samples]
        if all(other[::2] == pieces[0][::2] for other in pieces):
            break
    else:
        return []
    patterns: list[tuple[_Kind, str]] = []
    before, is_at_start = "", True
    for column in zip(*pieces, strict=True):
        if len(set(column)) == 1:
            before += column[0]
            continue
        if len(set(column[1:])) > 1:
            context = re.split(r"[\n\d]", before)[-1][-_CONTEXT:]  # digits may be today's date
            starts_line = before.endswith("\n") or (is_at_start and not before)
            anchor = r"(?<![^\n])" if starts_line and not context else f"(?<={re.escape(context)})"
            kind, shape = _shape(set(column))
            patterns.append((kind, anchor.replace("\\ ", " ") + shape))
        before, is_at_start = "", False
    return patterns


def _rules_for(seen: list[Divergence]) -> Iterator[tuple[_Kind, Rule]]:
    first = seen[0]
    if first.path == "exit" or any(isinstance(d.replayed, dict | list | None) for d in seen):
        return
    samples = [words.as_text(value) for value in (first.recorded, *(d.replayed for d in seen))]
    host, path = (
        host_and_path(first.subject.partition(" ")[2]) if "://" in first.subject else ("", "")
    )
    if first.path == "url.path":
        columns = zip(*(sample.split("/") for sample in samples), strict=False)
        path = "/".join(column[0] if len(set(column)) == 1 else "*" for column in columns)
    for kind, pattern in _patterns(samples):
        yield kind, Rule(host=host, path=path, json_path=first.path, pattern=pattern)


def _merged(rules: list[Rule]) -> tuple[Rule, ...]:
    """Merges the rules that differ only in a list index."""
    groups: dict[Rule, dict[Rule, None]] = defaultdict(dict)
    for rule in rules:
        general = re.sub(r"\[\d+\]", "[*]", rule.json_path)
        groups[rule.model_copy(update={"json_path": general})][rule] = None
    return tuple(wide if len(group) > 1 else next(iter(group)) for wide, group in groups.items())


def propose(recording: Trace, replays: Sequence[Trace], existing: Rules) -> Proposal:
    places: dict[tuple[int, str, str], list[Divergence]] = defaultdict(list)
    for replayed in replays:
        for found in find(recording, replayed, existing).divergences:
            if found.kind == "changed":
                places[found.step, found.path, repr(found.recorded)].append(found)
    proposed = [pair for seen in places.values() for pair in _rules_for(seen)]
    rules = Rules(
        ignore=_merged([rule for kind, rule in proposed if kind == "ignore"]),
        bind=_merged([rule for kind, rule in proposed if kind == "bind"]),
    )
    together = Rules(ignore=existing.ignore + rules.ignore, bind=existing.bind + rules.bind)
    left = (folded(find(recording, replayed, together).divergences) for replayed in replays)
    return Proposal(rules, max(left, key=len))
