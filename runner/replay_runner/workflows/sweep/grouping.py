"""Sorts failures by their first cause."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from replay_runner.verdict import words
from replay_runner.verdict.report import Divergence
from replay_runner.workflows.sweep.report import Group, Result

_ID = re.compile(r"[\w-]*\d[\w-]*")
_SEVERITY = ("diverged", "flaky", "error")
_SHOWN = 60


def _without_ids(text: str) -> str:
    return _ID.sub("#", text)


def place_of(result: Result) -> Hashable:
    """Returns where and how a trace failed, without what is particular to it. Empty for a pass."""
    if result.status == "error":
        return (_without_ids(result.error.replace(result.trace_id, "#")),)
    if not result.divergences:
        return ()
    first = result.divergences[0]
    site, path = re.split(r"(?<![:/])(?=/)|$", first.subject.partition("?")[0], maxsplit=1)
    subject = site + _without_ids(path) if "://" in site else _without_ids(site + path)
    ending = first.replayed if first.path == "exit" else ""
    return first.cause, first.kind, subject, re.sub(r"\d+", "#", first.path), ending


def _edit_of(result: Result) -> frozenset[tuple[str, str]]:
    """The words that changed, if the first divergence is in prose."""
    if not result.divergences:
        return frozenset()
    first = result.divergences[0]
    texts = first.recorded, first.replayed
    if not all(isinstance(text, str) and " " in text for text in texts):
        return frozenset()
    return frozenset((_without_ids(a), _without_ids(b)) for a, b in words.edits(*texts))


def by_cause(results: Iterable[Result]) -> list[list[Result]]:
    """The largest group first, and in each its smallest trace.

    Two edits of one prompt are two causes. Edits that occur once each are taken for one cause in
    each program, since a change to how it treats its input shows differently in every trace.
    """
    failed = [(r, place_of(r), _edit_of(r)) for r in results if r.status != "reproduced"]
    times = Counter((place, edit) for _, place, edit in failed)
    groups: dict[Hashable, list[Result]] = {}
    for result, place, edit in failed:
        split = edit if times[place, edit] > 1 or not edit else result.program
        groups.setdefault((result.status, place, split), []).append(result)
    ordered = [sorted(group, key=lambda r: (r.exchanges, r.trace_id)) for group in groups.values()]
    return sorted(ordered, key=lambda g: (_SEVERITY.index(g[0].status), -len(g), g[0].trace_id))


def _short(value: object) -> str:
    text = words.as_text(value)
    return (text[: _SHOWN - 1] + "…" if len(text) > _SHOWN else text) or "(nothing)"


def _detail(first: Divergence) -> str:
    where = " ".join(filter(None, (first.subject, first.path)))
    if first.kind != "changed":
        return where
    old, new = first.recorded, first.replayed
    if (
        isinstance(old, str)
        and isinstance(new, str)
        and " " in old
        and first.path not in ("exit", "wait")
    ):
        old, new = next(((a, b) for a, b in words.segments(old, new) if a != b), (old, new))
    return f"{where}: {_short(old)} → {_short(new)}"


def describe(members: Sequence[Result], code: str) -> Group:
    example = members[0]
    first = example.divergences[0] if example.divergences else None
    # A request that the recording cannot answer needs a new recording.
    can_accept = example.status == "diverged" and not any(
        d.kind == "blocked" or (d.kind == "extra" and "://" in d.subject)
        for d in example.divergences
    )
    return Group(
        status=example.status,
        cause=first.cause if first else example.error,
        detail=_detail(first) if first else "",
        trace_ids=tuple(sorted(result.trace_id for result in members)),
        example=example.trace_id,
        replay_id=example.replay_id,
        reproduce=f"replay-run {example.trace_id} --code {code}",
        accept=f"replay accept {example.replay_id}" if can_accept and example.replay_id else "",
    )
