"""Sorts failures by their first cause and their changed writes, and live runs by their behaviour."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

from replay_runner.verdict import words
from replay_runner.verdict.behaviour import Change, said_of
from replay_runner.verdict.report import Divergence
from replay_runner.workflows.sweep.report import Cause, Group, Result

_ID = re.compile(r"[\w-]*\d[\w-]*")
_SEVERITY = ("diverged", "flaky", "error", "reproduced")
_BEHAVIOURS = ("changed", "undecided", None, "same")
_MOST_CAUSES = 30


def _without_ids(text: str) -> str:
    return _ID.sub("#", text)


def _place(subject: str, path: str) -> tuple[str, str]:
    site, rest = re.split(r"(?<![:/])(?=/)|$", subject.partition("?")[0], maxsplit=1)
    subject = site + _without_ids(rest) if "://" in site else _without_ids(site + rest)
    return subject, re.sub(r"\d+", "#", path)


def _key_of(change: Change) -> Hashable:
    return change.what if change.kind in ("ending", "tool") else _place(change.what, change.path)


def _writes(result: Result) -> list[Change]:
    return [change for change in result.changes if change.kind == "write"]


def place_of(result: Result) -> Hashable:
    """Returns where and how a trace failed, without what is particular to it. Empty for a pass."""
    if result.status == "error":
        return (_without_ids(result.error.replace(result.trace_id, "#")),)
    if not (result.divergences or result.changes):
        return ()
    if result.live:
        changes = () if result.undecided else _writes(result) or result.changes
        return result.behaviour, _place(result.undecided, ""), frozenset(map(_key_of, changes))
    first = result.divergences[0]
    ending = first.replayed if first.path == "exit" else ""
    writes = frozenset(map(_key_of, _writes(result)))
    return (
        first.cause,
        first.kind,
        _place(first.subject, first.path),
        ending,
        result.behaviour,
        writes,
    )


def _edit_of(result: Result) -> frozenset[tuple[str, str]]:
    """The words that changed, if the first divergence is in prose."""
    if result.live or not result.divergences:
        return frozenset()
    first = result.divergences[0]
    texts = first.recorded, first.replayed
    if not all(isinstance(text, str) and " " in text for text in texts):
        return frozenset()
    return frozenset((_without_ids(a), _without_ids(b)) for a, b in words.edits(*texts))


def by_cause(results: Iterable[Result]) -> list[list[Result]]:
    """Returns the groups with changed writes first, then the largest, and in each its smallest trace.

    Two edits of one prompt are two causes. Edits that occur once each are taken for one cause in
    each program, since a change to how it treats its input shows differently in every trace.
    """
    failed = [
        (r, place_of(r), _edit_of(r))
        for r in results
        if r.status not in ("reproduced", "skipped") or r.changes
    ]
    times = Counter((place, edit) for _, place, edit in failed)
    groups: dict[Hashable, list[Result]] = {}
    for result, place, edit in failed:
        split = edit if times[place, edit] > 1 or not edit else result.program
        groups.setdefault((result.status, place, split), []).append(result)
    ordered = [sorted(group, key=lambda r: (r.exchanges, r.trace_id)) for group in groups.values()]
    return sorted(ordered, key=_rank)


def _rank(group: Sequence[Result]) -> tuple[object, ...]:
    first = group[0]
    is_harmless = first.has_passed or not _writes(first)
    behaviour = _BEHAVIOURS.index(first.behaviour) if first.live else 0
    return (
        first.has_passed,
        is_harmless,
        _SEVERITY.index(first.status),
        behaviour,
        -len(group),
        first.trace_id,
    )


def _detail(found: Divergence) -> str:
    where = " ".join(filter(None, (found.subject, found.path)))
    if found.kind != "changed":
        return where
    is_whole = found.path in ("exit", "wait")
    return f"{where}: {words.short_change(found.recorded, found.replayed, whole=is_whole)}"


def _detail_of_change(change: Change) -> str:
    is_named = change.path.startswith("files") and change.subject in change.path
    where = change.path if is_named else " ".join(filter(None, (change.subject, change.path)))
    return ": ".join(filter(None, (where, change.detail)))


def _causes_in(result: Result, size: int) -> Iterator[tuple[Hashable, Cause]]:
    """Yields a trace's causes. A write comes from its changes, since a report may fold it away."""
    if result.live and result.changes:
        for change in result.changes:
            what, is_write = said_of(size, change.what), change.kind == "write"
            # Its words name the subject already.
            field = "" if change.path.startswith("files") else change.path
            detail = ": ".join(filter(None, (field, change.detail)))
            yield _key_of(change), Cause(cause=what, detail=detail, traces=1, is_write=is_write)
        return
    for change in _writes(result):
        cause = Cause(cause=change.cause, detail=_detail_of_change(change), traces=1, is_write=True)
        yield (change.cause, _place(change.subject, change.path)), cause
    for found in result.divergences:
        cause = Cause(cause=found.cause, detail=_detail(found), traces=1)
        yield (found.cause, _place(found.subject, found.path)), cause


def _causes(members: Sequence[Result]) -> list[Cause]:
    first: dict[Hashable, Cause] = {}
    times: Counter[Hashable] = Counter()
    for result in members:
        own = list(_causes_in(result, len(members)))
        times.update({key for key, _ in own})
        for key, cause in own:
            first.setdefault(key, cause)
    counted = (cause.model_copy(update={"traces": times[key]}) for key, cause in first.items())
    return sorted(counted, key=lambda cause: not cause.is_write)[:_MOST_CAUSES]


def _accept_command(members: Sequence[Result]) -> str:
    example = members[0]
    is_blocked = any(d.kind == "blocked" for d in example.divergences)
    if (
        example.status != "diverged"
        or not example.replay_id
        or is_blocked
        or example.lacks_an_answer
    ):
        return ""
    if example.behaviour == "same" and len(members) > 1:
        return "replay accept --all"
    ids = [result.replay_id or "" for result in members]
    force = " --force" * any(c.path == "exit" and "status 0" not in c.what for c in example.changes)
    return f"replay accept {' '.join(ids)}{force}"


def describe(members: Sequence[Result], code: str) -> Group:
    example, causes = members[0], _causes(members)
    cause, detail = (causes[0].cause, causes[0].detail) if causes else (example.error, "")
    if example.live and example.undecided:
        cause, detail = example.undecided, ""
    is_live = example.live and example.live.answers
    return Group(
        status=example.status,
        behaviour=example.behaviour,
        cause=cause,
        detail=detail,
        causes=tuple(causes),
        trace_ids=tuple(sorted(result.trace_id for result in members)),
        example=example.trace_id,
        replay_id=example.replay_id,
        reproduce=(
            f"replay diff {example.trace_id} {example.replay_id}"
            if is_live
            else f"replay-run {example.trace_id} --code {code}"
        ),
        accept=_accept_command(members),
    )
