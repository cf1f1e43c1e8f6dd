"""Lists every edit of an agent under a name of its own, and draws some of them from a seed."""

import ast
import difflib
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.mutation import operators
from bench.mutation.refactorings import REFACTORINGS
from bench.mutation.source import Source
from bench.mutation.subjects import Subject

_MEASURES = re.compile(r"\btime\.(monotonic|perf_counter)\(")
_DRAWS = re.compile(r"\brandom\.\w+\(")
_ARITHMETIC = ast.BinOp, ast.UnaryOp, ast.Call, ast.keyword, ast.List


@dataclass(frozen=True)
class Edit:
    subject: str
    operator: str
    number: int
    path: str
    before: str
    after: str
    alters_masked_value: bool = False
    """It changes how a duration or a random choice is made, and the oracle masks those."""

    @property
    def name(self) -> str:
        return f"{self.subject}:{self.operator}:{self.number}"

    @property
    def diff(self) -> str:
        sides = self.before.splitlines(), self.after.splitlines()
        _, _, *hunks = difflib.unified_diff(*sides, n=0, lineterm="")
        return "\n".join([self.path, *hunks])


def _alters_masked_value(source: Source, node: ast.AST) -> bool:
    if isinstance(node, ast.stmt):
        return isinstance(node, ast.Assign) and bool(_MEASURES.search(ast.unparse(node)))
    while isinstance(source.parents[node], _ARITHMETIC):
        node = source.parents[node]
    return any(pattern.search(ast.unparse(node)) for pattern in (_MEASURES, _DRAWS))


def _changes(path: str, text: str) -> Iterator[tuple[str, str, bool]]:
    if not path.endswith(".py"):
        yield from (("setting", change.text, False) for change in operators.setting(text))
        return
    source = Source(text)
    # Refactorings come first, so that they keep their name where another operator makes them too.
    for operator in (*REFACTORINGS, *operators.OPERATORS):
        for change in operator(source):
            is_masked = any(_alters_masked_value(source, node) for node in change.nodes)
            yield operator.__name__, change.text, is_masked


def all_edits(subject: Subject) -> dict[str, list[Edit]]:
    """By operator. No two are equal, and their numbers depend only on the agent's sources."""
    found: dict[str, list[Edit]] = defaultdict(list)
    for path, before in subject.sources.items():
        seen = {before}
        for operator, after, is_masked in _changes(path, before):
            if after not in seen:
                seen.add(after)
                number = len(found[operator]) + 1
                edit = Edit(subject.name, operator, number, path, before, after, is_masked)
                found[operator].append(edit)
    return dict(found)


def by_name(subject: Subject) -> dict[str, Edit]:
    return {edit.name: edit for edits in all_edits(subject).values() for edit in edits}


def draw(subjects: Sequence[Subject], count: int, seed: int) -> list[Edit]:
    """Draws an agent by its share, then one of its operators, then a place.

    So an operator with few places is not crowded out. A longer draw begins with the shorter one.
    Returns fewer than `count` if there are no more.
    """
    chance, drawn = random.Random(seed), []
    left = {subject.name: all_edits(subject) for subject in subjects}
    while len(drawn) < count and (subjects := [each for each in subjects if left[each.name]]):
        [subject] = chance.choices(subjects, [each.share for each in subjects])
        by_operator = left[subject.name]
        edits = by_operator[operator := chance.choice(sorted(by_operator))]
        drawn.append(edits.pop(chance.randrange(len(edits))))
        if not edits:
            del by_operator[operator]
    return drawn
