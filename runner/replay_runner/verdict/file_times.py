"""Compares the times of modification that two runs set on files."""

from collections.abc import Callable, Mapping

from replay_mocks.matching.differences import Difference
from replay_runner.trace.events import FileChange
from replay_runner.trace.reader import Trace
from replay_runner.trace.set_times import SetTime
from replay_runner.verdict.ending import Ending
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.report import Place

_NOW = SetTime("now", 0)
_SLACK = 1
_TICK = 0.02
"""Of the clock that stamps files."""
_DURING_THE_RUN = "a time during the run"


def _times(trace: Trace) -> dict[str, SetTime]:
    return dict(filter(None, (SetTime.of_fact(fact.value) for fact in trace.facts("time set"))))


def _text(time: SetTime | None) -> str:
    if time and time.origin != "now":
        return f"{time.nanoseconds / 1e9:.6f}".removesuffix(".000000")
    return _DURING_THE_RUN if time else "as it was"


def _is_during(time: SetTime, trace: Trace) -> bool:
    since_start = time.nanoseconds / 1e9 - trace.run.clock_start
    length = trace.exit.at if trace.exit else 0
    cut_off = _TICK if time.nanoseconds % 10**9 else 1
    return time.origin == "now" or -cut_off <= since_start <= length + _SLACK


def compare_file_times(
    traces: tuple[Trace, Trace],
    renamed: Mapping[str, str],
    counts: Callable[[str], bool],
    ending: Ending,
    findings: Findings,
) -> None:
    """`renamed` has the recorded name of each file whose name is made up."""
    olds = _times(traces[0])
    news = {renamed.get(path, path): time for path, time in _times(traces[1]).items()}
    written = {c.path: c.step for c in traces[0].of_type(FileChange) if not c.written_by}
    written_now = {renamed.get(c.path, c.path) for c in traces[1].of_type(FileChange)}
    for path in sorted(filter(counts, olds.keys() | news.keys())):
        if (path in written) != (path in written_now):
            continue  # that is reported already
        old, new = (side.get(path, _NOW if path in written else None) for side in (olds, news))
        if old and new and (
            old.origin == new.origin == "copied" or all(map(_is_during, (old, new), traces))
        ):  # fmt: skip
            continue
        field = "files", path, "modified"
        comparison = ending.accept(ending.compare(_text(old), _text(new), field))
        place = Place(step=written.get(path, ending.last_step), subject=path)
        findings.tolerate(place, comparison.tolerated)
        if comparison.real:
            findings.changed(
                place, Difference(field, _text(old), _text(new)), "file's time changed"
            )
