"""Finds a setting that was taken for a secret, and whose new value hides behind the old placeholder.

A named placeholder outlives a rotation of its key. That is right only where a credential is sent.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from replay_mocks import placeholders
from replay_mocks.exchange import Exchange
from replay_mocks.matching.differences import Difference, leaves
from replay_mocks.matching.fields import Path, request_fields
from replay_runner.trace.events import FileChange
from replay_runner.trace.reader import Trace
from replay_runner.trace.redaction import names
from replay_runner.verdict.findings import Findings, place_of
from replay_runner.verdict.report import Place

_PREFIX = placeholders.PREFIX.decode()
_REMEDY = (
    "its value has changed, and this is no credential's place. If it is a setting, list its name in "
    "`keep` under [redact], and record again"
)


def _is_a_credentials_place(path: Path, placeholder: str) -> bool:
    """Whether it is one. A body's `key` may be an object's, so there the name must leave no doubt."""
    name = next((key for key in reversed(path) if isinstance(key, str)), "")
    if path[0] == "headers" or path[:2] == ("url", "query"):
        return names.is_secret(name) or names.is_certain(placeholder.removeprefix(_PREFIX))
    return names.is_certain(name)


def _holding(tree: Any, rotated: set[str]) -> Iterator[Difference]:
    pattern = re.compile(rf"(?:{'|'.join(map(re.escape, rotated))})(?!\w)")
    for leaf in leaves(tree, tree, equal_too=True):
        found = pattern.search(str(leaf.recorded))
        if found and not _is_a_credentials_place(leaf.path, found[0]):
            yield Difference(leaf.path, f"{found[0]} as it was", f"{found[0]} as it is now")


def report_changed_settings(
    recorded: Trace, replayed: Trace, pairs: Sequence[tuple[Exchange, Exchange]], findings: Findings
) -> None:
    settings = {fact.value for fact in replayed.facts("rotated")}
    if not settings or (replayed.run.role, replayed.run.parent) != ("replay", recorded.id):
        return
    for pair in pairs:
        for difference in _holding(request_fields(pair[1]), settings):
            findings.changed(place_of(*pair), difference, "setting changed", _REMEDY)
    written = {change.path: change.body.read() for change in replayed.of_type(FileChange)}
    ends = {
        "files": {path: [path, data] for path, data in written.items()},
        "stdout": replayed.stream_bytes("stdout"),
    }
    place = Place(step=max((event.step for event in recorded.events), default=1))
    for difference in _holding(ends, settings):
        findings.changed(place, difference, "setting changed", _REMEDY)
