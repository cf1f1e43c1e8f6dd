"""What takes a whole reading of a run to know: its flags, its cost, and a replay's verdict."""

from collections import Counter

from replay_runner.base.errors import InputError
from replay_runner.player.episode import Episode
from replay_runner.player.kept import Kept
from replay_runner.trace.index import Summary
from replay_runner.trace.store import Store
from replay_runner.verdict.compare import compare
from replay_runner.views import Document


def keep_flags(kept: Kept, episode: Episode) -> Document:
    """Keeps and returns the flags of an episode that has been watched to its end."""
    found = {"flags": list(map(vars, episode.flags))}
    # Until a trace is closed, it may hold a secret that is not yet recognised.
    if episode.trace.sealed:
        kept.write(found)
    return found


def reading(store: Store, trace_id: str) -> Document:
    """Returns a run's `flags` counted by kind and its `usage`, and keeps them and the flags themselves."""
    kept, flags = Kept(store, "reading", trace_id), Kept(store, "flags", trace_id)
    if not (found := kept.read()):
        episode = Episode(store.open(trace_id))
        for _ in episode.watch():
            pass
        keep_flags(flags, episode)
        for _ in episode.read_all():
            pass
        kinds = Counter(flag.kind for flag in episode.flags)
        kept.write(found := {"flags": kinds, "usage": episode.agents.usage()})
    return found


def _verdict(store: Store, summary: Summary) -> Document:
    has_parent = store.is_valid_id(summary.parent) and store.folder(summary.parent).is_dir()
    if summary.role != "replay" or not (summary.complete and has_parent):
        return {}
    kept = Kept(store, "verdict", summary.id, summary.parent)
    if not (found := kept.read()):
        try:
            traces = store.open(summary.parent), store.open(summary.id)
            for trace in traces:
                trace.verify()
            report = compare(*traces)
        except InputError as error:
            return {"verdict": "error", "cause": str(error)}
        cause = report.divergences[0].cause if report.divergences else ""
        kept.write(found := {"verdict": report.verdict, "cause": cause})
    return found


def findings(store: Store, summary: Summary) -> Document:
    """Returns a run's fields for the list: `flags` counted by kind, `usage`, `verdict` and `cause`."""
    try:
        found = reading(store, summary.id)
    except InputError as error:
        return {"outcome": "unreadable", "problem": str(error)}
    return found | _verdict(store, summary)
