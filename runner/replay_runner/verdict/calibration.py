"""Proposes the narrowest rules for the values that vary between replays of unchanged code.

Invariant: no proposed rule covers a steady value, or a request that may write, anywhere in the runs.
"""

import glob
import re
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from replay_mocks.matching.fields import host_and_path, split_url
from replay_mocks.matching.rules import Rule, Rules, parts_of_address
from replay_runner.calls.call import Calls
from replay_runner.trace.reader import Trace
from replay_runner.verdict import advice, coverage, words
from replay_runner.verdict.compare import find
from replay_runner.verdict.findings import folded, subject
from replay_runner.verdict.report import Divergence

_TOKENS = (r"(\d+\.\d+|[A-Za-z0-9]+)", r"([\w-]+)", r"([\w+/=.-]+)")
_CLASSES = ("0-9", "0-9a-f", "0-9A-F", "0-9a-z", "0-9A-Z", "0-9A-Za-z", r"\w-", r"\w+/=.-")
_CONTEXT, _LONG_CONTEXT = 12, 40
_WORD = re.compile(r"[^\W\d_]{2}")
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
                tables.append("\n".join([f"[[match.{kind}]]", *advice.toml_lines(rule)]))
        return "\n\n".join(tables)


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


def _anchored(shape: str, before: str, after: str, *, is_first: bool, is_last: bool) -> list[str]:
    """Returns patterns for a value between two steady texts, the most general first."""

    def literal(text: str) -> str:
        return re.escape(text).replace("\\ ", " ")

    line, rest = before.rpartition("\n")[2], after.partition("\n")[0]
    starts = r"(?<![^\n])" if len(line) <= _LONG_CONTEXT and (is_first or "\n" in before) else ""
    ends = r"(?![^\n])" if len(rest) <= _CONTEXT and (is_last or "\n" in after) else ""
    behind = starts + literal(line[-_LONG_CONTEXT:])
    narrow = f"(?<={behind}){shape}(?={literal(rest[:_CONTEXT])}{ends})"
    word = re.split(r"\d", line)[-1][-_CONTEXT:]  # digits may be today's date
    # Punctuation alone would also stand before other values, in runs that we have not seen.
    return [f"(?<={literal(word)}){shape}", narrow] if _WORD.search(word) else [narrow]


def _patterns(samples: Sequence[str]) -> Iterator[tuple[_Kind, list[str]]]:
    """Yields the patterns for each varying word. `samples[0]` is recorded."""
    for token in _TOKENS:
        pieces = [re.split(token, sample) for sample in samples]
        if all(other[::2] == pieces[0][::2] for other in pieces):
            break
    else:
        return
    steady: list[list[str]] = [[]]
    changing = []
    for column in zip(*pieces, strict=True):
        if len(set(column)) == 1:
            steady[-1].append(column[0])
        else:
            changing.append(column)
            steady.append([])
    for index, column in enumerate(changing):
        if len(set(column[1:])) > 1:
            kind, shape = _shape(set(column))
            before, after = map("".join, steady[index : index + 2])
            is_last = index == len(changing) - 1
            yield kind, _anchored(shape, before, after, is_first=not index, is_last=is_last)


def _choices_for(seen: list[Divergence]) -> Iterator[tuple[_Kind, list[Rule]]]:
    """Yields the rules that could cover each value which varies at one place."""
    first = seen[0]
    if first.path in ("", "exit") or any(isinstance(d.replayed, dict | list | None) for d in seen):
        return
    samples = [words.as_text(value) for value in (first.recorded, *(d.replayed for d in seen))]
    url = first.subject.partition(" ")[2] if "://" in first.subject else ""
    host, path = map(glob.escape, host_and_path(url))
    port = parts_of_address(split_url(url)[0].partition("://")[2])[1]
    if first.path == "url.path":
        columns = zip(*(glob.escape(sample).split("/") for sample in samples), strict=False)
        path = "/".join(column[0] if len(set(column)) == 1 else "*" for column in columns)
    place = Rule(host=host, port=port, path=path, json_path=first.path)
    for kind, patterns in _patterns(samples):
        yield kind, [place.model_copy(update={"pattern": pattern}) for pattern in patterns]


def _for_any_index(rule: Rule) -> Rule:
    return rule.model_copy(update={"json_path": re.sub(r"\[\d+\]", "[*]", rule.json_path)})


def _objections(
    rules: Sequence[Rule], recording: Trace, replays: Sequence[Trace]
) -> dict[Rule, str]:
    """Says why not, for each rule that covers a write or a steady value anywhere in the runs."""
    objections = {}
    values: dict[Rule, list[set[str]]] = {rule: [] for rule in rules}
    for trace in (recording, *replays):
        calls, writes = Calls(recording, replay=trace), dict[int, bool]()
        for found in values.values():
            found.append(set())
        for rule, text, request in coverage.covered(trace, rules):
            values[rule][-1].add(text)
            if request and request.step not in writes:
                writes[request.step] = calls.may_write(request)
            if request and writes[request.step]:
                objections[rule] = f"a rule would cover {subject(request)}, which may write"
    for rule, (recorded, *replayed) in values.items():
        if steady := set.intersection(*replayed):
            objections.setdefault(rule, f"a rule would also cover {min(steady)}, which is steady")
        elif not recorded:
            objections.setdefault(rule, "a rule for this place could not be checked")
    return objections


def _merged(rules: list[Rule], unsafe: Container[Rule]) -> tuple[Rule, ...]:
    """Merges the rules that differ only in a list index."""
    groups: dict[Rule, dict[Rule, None]] = defaultdict(dict)
    for rule in rules:
        groups[_for_any_index(rule)][rule] = None
    return tuple(
        rule
        for wide, group in groups.items()
        for rule in ([wide] if len(group) > 1 and wide not in unsafe else group)
    )


def propose(recording: Trace, replays: Sequence[Trace], existing: Rules) -> Proposal:
    places: dict[tuple[int, str, str], list[Divergence]] = defaultdict(list)
    for replayed in replays:
        for found in find(recording, replayed, existing).divergences:
            if found.kind == "changed":
                places[found.step, found.path, repr(found.recorded)].append(found)
    choices = [(key[:2], *pair) for key, seen in places.items() for pair in _choices_for(seen)]
    every = {form for *_, some in choices for rule in some for form in (rule, _for_any_index(rule))}
    objections = _objections(sorted(every, key=str), recording, replays)
    chosen: dict[_Kind, list[Rule]] = {"ignore": [], "bind": []}
    withheld = {}
    for place, kind, some in choices:
        if safe := next((rule for rule in some if rule not in objections), None):
            chosen[kind].append(safe)
        else:
            withheld[place] = objections[some[-1]]
    rules = Rules(
        ignore=_merged(chosen["ignore"], objections), bind=_merged(chosen["bind"], objections)
    )
    together = Rules(ignore=existing.ignore + rules.ignore, bind=existing.bind + rules.bind)
    left = (folded(find(recording, replayed, together).divergences) for replayed in replays)
    unexplained = [
        found.model_copy(update={"detail": withheld.get((found.step, found.path), found.detail)})
        for found in max(left, key=len)
    ]
    return Proposal(rules, unexplained)
