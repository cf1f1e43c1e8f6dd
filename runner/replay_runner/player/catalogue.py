"""The store's traces: searched, filtered, and grouped with their forks."""

import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from replay_runner.base.errors import InputError
from replay_runner.calls.providers.decode import model_named
from replay_runner.calls.providers.responses_socket import as_exchanges
from replay_runner.player.findings import findings
from replay_runner.player.folding import folded
from replay_runner.player.headline import kind_of, summary_outcome, task_of, was_cut_short
from replay_runner.player.kept import forget_all_but, stamp
from replay_runner.trace.events import Http
from replay_runner.trace.index import Summary
from replay_runner.trace.lineage import Lineage
from replay_runner.trace.store import Store
from replay_runner.views import Document
from replay_runner.views.conversation import Conversations
from replay_runner.views.documents import utc


@dataclass(frozen=True)
class Filter:
    text: str = ""
    tag: str = ""
    outcome: str = ""
    model: str = ""
    role: str = ""
    parent: str = ""
    folds: bool = False
    """Only the runs at the top of the folded list, with baselines first."""
    under: str = ""
    """Only the runs that are folded under this one."""
    since: float = float("-inf")
    until: float = float("inf")

    def fits_summary(self, summary: Summary) -> bool:
        return (
            self.tag in ("", *summary.tags)
            and self.outcome in ("", "unknown", summary_outcome(summary))
            and self.role in ("", kind_of(summary))
            and self.parent in ("", summary.parent)
            and self.since <= summary.created < self.until
        )

    def fits_content(self, document: Document) -> bool:
        names = ("id", "parent", "agent", "command", "task", "source")
        fields = [*(document[name] for name in names), *document["tags"], *document["models"]]
        known = " ".join(fields).casefold()
        has_words = all(word in known for word in self.text.casefold().split())
        has_outcome = self.outcome in ("", document["outcome"])
        return has_words and has_outcome and self.model in ("", *document["models"])


class Catalogue:
    """Lists a store's runs. Each trace is read once, for the task and models that the index lacks."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._contents: dict[str, tuple[object, Document]] = {}
        self._findings: dict[str, tuple[object, Document]] = {}
        self._ids: set[str] | None = None

    def _read(self, summary: Summary) -> Document:
        try:
            trace = self._store.open(summary.id)
            exchanges = trace.of_type(Http)
            requests = (made.request for e in exchanges for made in as_exchanges(e) or [e])
            return ({"outcome": "unknown"} if was_cut_short(trace) else {}) | {
                "task": task_of(exchanges, Conversations(exchanges)),
                "models": sorted(set(map(model_named, requests)) - {""}),
                "source": trace.run.source,
            }
        except InputError as error:
            return {"problem": str(error)}

    def _known(self, summary: Summary) -> Document | None:
        version, content = self._contents.get(summary.id, (None, None))
        return content if version == stamp(self._store, summary.id) else None

    def _document(self, summary: Summary, content: Document | None) -> Document:
        own = {"created": utc(summary.created), "command": shlex.join(summary.command)}
        blank: Document = {
            "outcome": summary_outcome(summary),
            "task": "",
            "models": [],
            "source": "",
        }
        blank |= dict.fromkeys(("flags", "usage", "verdict"))
        return summary._asdict() | own | blank | (content or {})

    def _add_findings(self, document: Document, summary: Summary, deadline: float) -> bool:
        """Adds what takes a whole reading. Returns False if that is not known by the deadline."""
        version = [stamp(self._store, each) for each in (summary.id, summary.parent) if each]
        known, found = self._findings.get(summary.id, (None, {}))
        if known != version:
            if time.monotonic() >= deadline:
                return False
            found = findings(self._store, summary)
            self._findings[summary.id] = version, found
        document |= found
        return True

    def _add_folded(
        self, document: Document, below: list[Summary]
    ) -> list[tuple[Document, Summary]]:
        """Adds how many runs are under this one, and returns the newest replay, which it adds too."""
        own = (s for s in below if s.parent == document["id"] and kind_of(s) == "replay")
        last = [(self._document(summary, None), summary) for summary in islice(own, 1)]
        document |= {"folded": len(below), "last_replay": last[0][0] if last else None}
        return last

    def search(self, wanted: Filter, offset: int, limit: int, patience: float) -> Document:
        """Returns a page of runs, latest first. Those not read within `patience` seconds are `unread`."""
        lineage = Lineage.of(self._store)
        everything = sorted(lineage.summaries, key=lambda s: -(s.imported or s.created))
        by_id = {summary.id: summary for summary in everything}
        under = folded(lineage, everything) if wanted.folds or wanted.under else {}
        listed = [by_id[name] for name in under] if wanted.folds else everything
        listed = under.get(wanted.under, []) if wanted.under else listed
        fitting = [summary for summary in listed if wanted.fits_summary(summary)]
        known = {summary.id: self._known(summary) for summary in fitting}
        deadline = time.monotonic() + patience
        for summary in fitting[offset:] + fitting[:offset]:
            if known[summary.id] is None and time.monotonic() < deadline:
                version = stamp(self._store, summary.id)
                known[summary.id] = content = self._read(summary)
                self._contents[summary.id] = version, content
        documents = [self._document(summary, known[summary.id]) for summary in fitting]
        found = list(filter(wanted.fits_content, documents))
        shown = found[offset : offset + limit]
        unread = {name for name, content in known.items() if content is None}
        deadline = time.monotonic() + patience  # the runs in view must not wait for all the others
        for document in shown:
            summary = by_id[document["id"]]
            document["standing"] = lineage.standing(summary)
            parts = [(document, summary)]
            if wanted.folds:
                parts += self._add_folded(document, under[summary.id])
            unread |= {s.id for part, s in parts if not self._add_findings(part, s, deadline)}
        if self._ids != by_id.keys():
            self._ids = set(by_id)
            forget_all_but(self._store, self._ids)
        return {
            "episodes": shown,
            "total": len(found),
            "stored": len(everything),
            "unread": len(unread),
            "tags": sorted({tag for summary in everything for tag in summary.tags}),
            "models": sorted({model for document in documents for model in document["models"]}),
        }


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


def fork_tree(summaries: Sequence[Summary], trace_id: str) -> list[Document]:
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
