"""Erases from what a store holds beside its traces: sweep reports, built mocks and the journal."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from replay_mocks.exchange import Model
from replay_mocks.server.data import HttpCall, McpCall, MockData
from replay_runner.audit import journal
from replay_runner.audit.mask import Mask
from replay_runner.trace.store import Store

_OURS = (journal.FILE, "mocks/*/mock.json", "sweeps/*.json", "sweeps/*.new", "sweeps/*.journal")
_SWEEPS_OWN = ("status", "verdict", "kind", "id", "created", "counts", "behaviour", "behaviours")
_JOURNALS_OWN = ("time", "action", "user", "policy")
_GONE = "[erased]"


def other_files(store: Store) -> Iterator[Path]:
    """Yields the files that we wrote beside the traces. The store may also hold the user's own."""
    for pattern in _OURS:
        yield from sorted(filter(Path.is_file, store.root.glob(pattern)))


def _texts(value: Any, mask: Mask) -> Any:
    if isinstance(value, list):
        return [_texts(item, mask) for item in value]
    if not isinstance(value, dict):
        return mask.text(value) if isinstance(value, str) else value
    return {
        key: item if key in _SWEEPS_OWN
        else mask.json(item) if key in ("recorded", "replayed")
        else _texts(item, mask)
        for key, item in value.items()
    }  # fmt: skip


def _sweep(report: dict[str, Any], mask: Mask, erased: Collection[str]) -> Any:
    """Masks a sweep's report. A `detail` goes whole: it quotes pieces that no search can know again."""
    masked = _texts(report, mask)
    results = zip(report.get("results", ()), masked.get("results", ()), strict=True)
    touched = {
        old["trace_id"]
        for old, new in results
        if old != new or old["trace_id"] in erased or old.get("replay_id") in erased
    }
    for result in masked.get("results", ()):
        if result["trace_id"] in touched:
            for found in (*result.get("divergences", ()), *result.get("changes", ())):
                found["detail"] = found.get("detail") and _GONE
            if live := result.get("live"):
                live["answer_before"] = live["answer_after"] = _GONE
    for group in masked.get("groups", ()):
        if touched.intersection(group["trace_ids"]):
            for found in (group, *group.get("causes", ())):
                found["detail"] = found.get("detail") and _GONE
    return masked


def _journal_row(row: dict[str, Any], mask: Mask) -> dict[str, Any]:
    return {key: item if key in _JOURNALS_OWN else mask.json(item) for key, item in row.items()}


def _http_call(call: HttpCall, mask: Mask) -> HttpCall:
    changes = {
        "url": mask.text(call.url),
        "request_body": mask.data(call.request_body),
        "chunks": tuple(mask.chunks(call.chunks)),
        "request_headers": tuple((name, mask.text(text)) for name, text in call.request_headers),
        "headers": tuple((name, mask.text(text)) for name, text in call.headers),
    }
    return call.model_copy(update=changes)


def _mcp_call(call: McpCall, mask: Mask) -> McpCall:
    def masked[T: Model](part: T, *names: str) -> T:
        return part.model_copy(update={name: mask.json(getattr(part, name)) for name in names})

    interim = tuple(masked(message, "params", "answer") for message in call.interim)
    return masked(call, "params", "outcome").model_copy(update={"interim": interim})


def without(store: Store, path: Path, mask: Mask, erased: Collection[str]) -> bytes | None:
    """The file's new content, or None if it holds none of the values."""
    data, name = path.read_bytes(), path.relative_to(store.root)
    if name.suffix == ".journal":  # of an interrupted sweep, which then starts again
        return b"" if data and (erased or mask.data(data) != data) else None
    try:
        if name.parts[0] == "sweeps":
            report = json.loads(data)
            masked = _sweep(report, mask, erased)
            return None if masked == report else json.dumps(masked).encode()
        if name.name == "mock.json":
            mock = MockData.model_validate(json.loads(data))
            calls = {
                "http": tuple(_http_call(call, mask) for call in mock.http),
                "mcp": tuple(_mcp_call(call, mask) for call in mock.mcp),
            }
            cleaned = mock.model_copy(update=calls)
            return None if cleaned == mock else cleaned.text().encode()
        if str(name) == journal.FILE:
            rows = [json.loads(line) for line in data.splitlines()]
            new = [_journal_row(row, mask) for row in rows]
            return None if new == rows else "".join(f"{json.dumps(row)}\n" for row in new).encode()
    except (ValueError, KeyError, TypeError, AttributeError):
        pass  # a torn file is searched as plain bytes
    return None if (plain := mask.data(data)) == data else plain
