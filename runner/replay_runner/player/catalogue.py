"""The store's traces, searched and filtered."""

import shlex
import time
from dataclasses import dataclass

from replay_runner.base.errors import InputError
from replay_runner.calls.providers.decode import model_named
from replay_runner.player.headline import kind_of, summary_outcome, task_of, was_cut_short
from replay_runner.player.trace_cache import stamp
from replay_runner.trace.events import Http
from replay_runner.trace.index import Summary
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

    def _read(self, summary: Summary) -> Document:
        try:
            trace = self._store.open(summary.id)
            exchanges = trace.of_type(Http)
            return ({"outcome": "unknown"} if was_cut_short(trace) else {}) | {
                "task": task_of(exchanges, Conversations(exchanges)),
                "models": sorted({model_named(exchange.request) for exchange in exchanges} - {""}),
                "source": trace.run.source,
            }
        except InputError as error:
            return {"problem": str(error)}

    def _known(self, summary: Summary) -> Document | None:
        version, content = self._contents.get(summary.id, (None, None))
        return content if version == stamp(self._store, summary.id) else None

    def _document(self, summary: Summary, content: Document | None) -> Document:
        own = {"created": utc(summary.created), "command": shlex.join(summary.command)}
        blank = {"outcome": summary_outcome(summary), "task": "", "models": [], "source": ""}
        return summary._asdict() | own | blank | (content or {})

    def search(self, wanted: Filter, offset: int, limit: int, patience: float) -> Document:
        """Returns a page of runs, latest first. Those not read within `patience` seconds are `unread`."""
        everything = sorted(self._store.summaries(), key=lambda s: -(s.imported or s.created))
        fitting = [summary for summary in everything if wanted.fits_summary(summary)]
        known = {summary.id: self._known(summary) for summary in fitting}
        deadline = time.monotonic() + patience
        for summary in fitting[offset:] + fitting[:offset]:
            if known[summary.id] is None and time.monotonic() < deadline:
                version = stamp(self._store, summary.id)
                known[summary.id] = content = self._read(summary)
                self._contents[summary.id] = version, content
        documents = [self._document(summary, known[summary.id]) for summary in fitting]
        found = list(filter(wanted.fits_content, documents))
        return {
            "episodes": found[offset : offset + limit],
            "total": len(found),
            "stored": len(everything),
            "unread": sum(content is None for content in known.values()),
            "tags": sorted({tag for summary in everything for tag in summary.tags}),
            "models": sorted({model for document in documents for model in document["models"]}),
        }
