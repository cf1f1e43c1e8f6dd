"""Puts each replay, and each baseline that has been replaced, under the baseline that stands for it."""

from replay_runner.trace.index import Summary
from replay_runner.trace.lineage import Lineage

_ON_TOP = "baseline", "retired", "no longer saved"


def folded(lineage: Lineage, newest_first: list[Summary]) -> dict[str, list[Summary]]:
    """Maps each run at the top of the list to those under it. Baselines come first."""
    known = {summary.id: summary for summary in newest_first}
    rank = {standing: place for place, standing in enumerate(_ON_TOP)}
    tops = [summary for summary in newest_first if lineage.standing(summary) in rank]
    tops.sort(key=lambda summary: rank[lineage.standing(summary)])
    under: dict[str, list[Summary]] = {summary.id: [] for summary in tops}
    named = {lineage.name_of(summary): summary.id for summary in reversed(tops)}
    successors = {s.parent: s.id for s in reversed(newest_first) if s.role == "accepted"}

    def above(summary: Summary) -> str | None:
        standing = lineage.standing(summary)
        if standing == "replay":
            return summary.parent
        # `replay accept --id` gives a successor another name.
        other = summary.parent if standing == "undone" else successors.get(summary.id)
        return named.get(lineage.name_of(summary), other)

    def top_of(summary: Summary) -> str:
        climbed = {summary.id}  # imported traces can name each other as parents
        while summary.id not in under and (higher := known.get(above(summary) or "")):
            if higher.id in climbed:
                break
            climbed.add((summary := higher).id)
        return summary.id

    for summary in newest_first:
        others = under.setdefault(top := top_of(summary), [])
        if top != summary.id:
            others.append(summary)
    return under
