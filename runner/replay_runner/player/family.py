"""The forks that a run belongs with, and what it has inherited from them."""

from collections.abc import Iterator, Sequence

from replay_runner.base.errors import InputError
from replay_runner.player.headline import kind_of, summary_outcome
from replay_runner.trace.events import Http
from replay_runner.trace.index import Summary
from replay_runner.trace.store import Store
from replay_runner.views import Document
from replay_runner.views.documents import utc


def made_up_earlier(store: Store, trace_id: str) -> list[int]:
    """The steps that were given, as recorded, an answer which one of its ancestors made up."""
    trace, seen, found = store.open(trace_id), {trace_id}, []
    sources: dict[int, int] | None = None
    while trace.run.role in ("replay", "minimized") and trace.run.parent not in seen:
        if sources is None:
            sources = {e.step: e.answered_from for e in trace.of_type(Http) if _is_passed_on(e)}
        try:
            trace = store.open(trace.run.parent)
        except InputError:  # it was deleted, or never came into this store
            break
        seen.add(trace.id)
        earlier = {e.step: e for e in trace.of_type(Http)} if trace.run.parent else {}
        given = {step: earlier[source] for step, source in sources.items() if source in earlier}
        found += [step for step, e in given.items() if e.answered_by in ("variation", "override")]
        sources = {step: e.answered_from for step, e in given.items() if _is_passed_on(e)}
    return sorted(found)


def _is_passed_on(exchange: Http) -> bool:
    return exchange.answered_by in ("", "repeat")


def tree(summaries: Sequence[Summary], trace_id: str) -> list[Document]:
    """The run that was first forked and all its forks, each followed by its own."""
    known = {summary.id: summary for summary in summaries}
    children: dict[str, list[Summary]] = {}
    for summary in sorted(summaries, key=lambda each: (each.fork_at, each.created)):
        if kind_of(summary) == "fork":
            children.setdefault(summary.parent, []).append(summary)
    if trace_id not in known:
        return []
    root, climbed = known[trace_id], {trace_id}
    while kind_of(root) == "fork" and root.parent in known and root.parent not in climbed:
        root = known[root.parent]
        climbed.add(root.id)

    def branch(summary: Summary, depth: int) -> Iterator[Document]:
        fields = {name: getattr(summary, name) for name in ("id", "parent", "fork_at", "variation")}
        outcome = summary_outcome(summary)
        yield fields | {"depth": depth, "created": utc(summary.created), "outcome": outcome}
        for child in children.get(summary.id, ()):
            if child.id != root.id:  # imported traces can name each other as parents
                yield from branch(child, depth + 1)

    return list(branch(root, 0))
