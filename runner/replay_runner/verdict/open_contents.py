"""Compares what files and SQLite rows held as each request began, where the run later changed that.

What stays to the end is compared as a final content, and its place is a matter of the order.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence

from replay_mocks.matching.differences import Difference
from replay_mocks.matching.doubts import Doubt
from replay_runner.trace.events import FileChange
from replay_runner.trace.held_contents import HeldContent
from replay_runner.trace.reader import Trace
from replay_runner.verdict.contents import ContentComparer
from replay_runner.verdict.ending import Ending
from replay_runner.verdict.file_order import Pair
from replay_runner.verdict.findings import Findings
from replay_runner.verdict.held_cases import Case, FileComparer
from replay_runner.verdict.held_values import histories_in
from replay_runner.verdict.lost_contents import HELD_AT_A_REQUEST, names_a_holder
from replay_runner.verdict.report import Place


def compare_open_contents(
    traces: tuple[Trace, Trace],
    requests: Sequence[Pair],
    counts: Callable[[str], bool],
    ending: Ending,
    findings: Findings,
) -> None:
    olds, news = map(histories_in, traces)
    by_tools = {change.path for change in traces[0].of_type(FileChange) if change.written_by}
    reported = {divergence.subject for divergence in findings.divergences}
    contents, heard = ContentComparer(ending), _heard_by_the_init(traces)
    for path in filter(counts, sorted((olds.keys() & news.keys()) - by_tools - reported)):
        sides = olds[path], news[path]
        if not all(side.file.is_whole for side in sides):
            findings.not_compared.append(
                f"what {path} held for a while, past the size that is read"
            )
        if not any(side.may_have_lost for side in sides):
            continue
        for case in FileComparer(sides, requests, ending, heard[path]).cases():
            old, new = case.pair
            place = Place(step=old.step, replay_step=new.step, subject=path)
            if difference := _difference(path, case, contents, place, findings):
                findings.doubt(place, difference, Doubt.LOST_CONTENT, HELD_AT_A_REQUEST)
                break


def _heard_by_the_init(traces: tuple[Trace, Trace]) -> dict[str, list[Callable[[], bytes]]]:
    heard = defaultdict(list)
    for trace in traces:
        for fact in trace.facts("overwritten content", "removed content"):
            heard[HeldContent.of_fact(fact.value).path].append(fact.body.read)
    return heard


def _difference(
    path: str, case: Case, contents: ContentComparer, place: Place, findings: Findings
) -> Difference | None:
    own = case.old or case.new
    assert own
    if own.table:
        *table, name = own.path_in(path)
        was, now = ({name: each.value} if each else {} for each in (case.old, case.new))
        comparisons = contents.compare(was, now, tuple(table))
    else:
        texts = [each.value if each else b"" for each in (case.old, case.new)]
        if names_a_holder(path, *texts):
            return None
        comparisons = contents.compare(texts[0], texts[1], own.path_in(path))
    for comparison in comparisons:
        findings.tolerate(place, comparison.tolerated)
    return next((real for each in comparisons for real in each.real), None)
