"""The finished sweeps of a store."""

import contextlib
import json
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from replay_runner.base.errors import InputError
from replay_runner.trace.snapshot import code_digest
from replay_runner.trace.store import Store
from replay_runner.verdict.behaviour import said_of
from replay_runner.workflows.sweep.report import FORMAT, Changes, Result, Status, Sweep

_MOST_CONSULTED = 20
_MOST_BETWEEN = 4


def folder_of(store: Store) -> Path:
    return store.root / "sweeps"


def read(path: Path) -> Sweep:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT:
            raise InputError(f"{path} was written by a newer Replay Runner. Upgrade replay-runner.")
        return Sweep.model_validate(fields)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(
            f"{path} is not a sweep's report. Write one with `replay sweep --json > FILE`."
        ) from None


def newest_first(store: Store) -> Iterator[Sweep]:
    """Yields the stored sweeps. A report that cannot be read costs only its place in the trend."""
    for path in sorted(folder_of(store).glob("*.json"), reverse=True):
        with contextlib.suppress(InputError):
            yield read(path)


def save(store: Store, sweep: Sweep) -> None:
    folder = folder_of(store)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = folder / f"{sweep.id}.new"
    partial.write_text(json.dumps(sweep.model_dump()))
    partial.replace(folder / f"{sweep.id}.json")


def last_statuses(
    store: Store, trace_ids: Collection[str], ignoring: Collection[str] = ()
) -> tuple[str, dict[str, Status]]:
    """The last sweep's id, and each trace's last verdict. An error says nothing about a trace."""
    last, statuses = "", dict[str, Status]()
    for sweep in islice((s for s in newest_first(store) if s.id not in ignoring), _MOST_CONSULTED):
        last = last or sweep.id
        for result in sweep.results:
            if result.trace_id in trace_ids and result.status != "error":
                statuses.setdefault(
                    result.trace_id, "reproduced" if result.has_passed else "diverged"
                )
        if len(statuses) == len(trace_ids):
            break
    return last, statuses


def changes_in(store: Store, results: Sequence[Result], ignoring: Collection[str] = ()) -> Changes:
    since, before = last_statuses(store, {result.trace_id for result in results}, ignoring)
    had_failed = {name for name, status in before.items() if status != "reproduced"}
    failing = [r.trace_id for r in results if r.status != "error" and not r.has_passed]
    passing = [r.trace_id for r in results if r.has_passed]
    return Changes(
        since=since,
        new=tuple(name for name in failing if name not in had_failed),
        fixed=tuple(name for name in passing if name in had_failed),
        still_failing=tuple(name for name in failing if name in had_failed),
    )


def _code_of(store: Store, result: Result) -> str:
    with contextlib.suppress(InputError):
        return code_digest(store.open(result.replay_id).snapshot) if result.replay_id else ""
    return ""


def _last_results(store: Store) -> tuple[Result, ...]:
    """Returns those results of the last sweep that have a replay which says something new.

    Where a live sweep just before it ran the same code, that one's results are taken: they know more.
    """
    if not (sweeps := list(islice(newest_first(store), _MOST_BETWEEN))):
        raise InputError("there has been no sweep. Run `replay sweep` first.")
    live = {r.trace_id: r for s in sweeps[:0:-1] for r in s.results if r.live and r.live.answers}

    def best(result: Result) -> Result:
        earlier = None if result.live else live.get(result.trace_id)
        is_alike = (
            earlier and (code := _code_of(store, result)) and code == _code_of(store, earlier)
        )
        return earlier if earlier and is_alike else result

    results = map(best, sweeps[0].results)
    return tuple(
        r for r in results if not r.has_passed or r.divergences or (r.live and r.live.answers)
    )


def replays_in_last(store: Store) -> dict[str, str]:
    """Returns by baseline the last sweep's replays that have something to accept."""
    with contextlib.suppress(InputError):
        return {r.trace_id: r.replay_id for r in _last_results(store) if r.replay_id}
    return {}


def _why_not_accepted(result: Result) -> str:
    if result.status == "error":
        return "it could not be replayed"
    if result.status == "flaky":
        return "it is flaky"
    if result.behaviour == "changed":
        change = said_of(1, result.changes[0].what)
        remedy = (
            "record it again"
            if result.lacks_an_answer
            else f"run `replay accept {result.trace_id}`"
        )
        return f"it {change}. If that is meant, {remedy}"
    if result.behaviour != "same":
        return result.undecided or "its behaviour was not judged. Sweep again"
    return "" if result.replay_id else "its replay stayed on a worker"


def sorted_for_accepting(store: Store) -> tuple[dict[str, str], dict[str, str]]:
    """Returns by baseline the last sweep's replays that behave as before, and why each other does not."""
    same, left = {}, {}
    for result in _last_results(store):
        if why := _why_not_accepted(result):
            left[result.trace_id] = why
        else:
            same[result.trace_id] = result.replay_id or ""
    return same, left
