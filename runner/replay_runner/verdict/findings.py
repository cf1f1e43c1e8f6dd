"""Collects what the comparers find, and folds each echo under its first cause."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from replay_mocks.exchange import Exchange
from replay_mocks.matching.differences import Difference
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.fields import path_text
from replay_mocks.protocols import protocol_of
from replay_runner.verdict import words
from replay_runner.verdict.report import Divergence, Effect, Place, Tolerated, plain

SPARED_DOWNLOAD = "a first-run download, which a warm cache spared"

type Kind = Literal["changed", "missing", "extra", "order"]


def subject(exchange: Exchange) -> str:
    return protocol_of(exchange).subject(exchange)


def place_of(recorded: Exchange, replayed: Exchange) -> Place:
    return Place(step=recorded.step, replay_step=replayed.step, subject=subject(recorded))


@dataclass
class Findings:
    divergences: list[Divergence] = field(default_factory=list)
    tolerated: list[Tolerated] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)
    allowed: Collection[Doubt] = ()
    _listed: set[tuple[str, str, str]] = field(default_factory=set)

    def changed(
        self,
        place: Place,
        difference: Difference,
        cause: str,
        detail: str = "",
        *,
        kind: Kind = "changed",
    ) -> None:
        self.divergences.append(
            Divergence(
                **_at(place, difference), kind=kind, cause=cause,
                detail=detail or difference.reason,
                replayed_without_noise=difference.replayed_without_noise,
            )
        )  # fmt: skip

    def doubt(
        self,
        place: Place,
        difference: Difference,
        doubt: Doubt,
        cause: str,
        *,
        kind: Kind = "changed",
    ) -> None:
        """Notes a difference that is tolerated only if nothing was changed that could have caused it."""
        if doubt in self.allowed:
            self.tolerate(place, [replace(difference, reason=doubt)])
        else:
            self.changed(place, difference, cause, kind=kind)

    def tolerate(self, place: Place, differences: list[Difference]) -> None:
        """Lists tolerated differences. A value that a conversation repeats is listed only at first."""
        for difference in differences:
            key = repr(difference.recorded), repr(difference.replayed), difference.reason
            if key not in self._listed:
                self._listed.add(key)
                self.tolerated.append(Tolerated(**_at(place, difference), reason=difference.reason))


def _at(place: Place, difference: Difference) -> dict[str, Any]:
    values = {"recorded": plain(difference.recorded), "replayed": plain(difference.replayed)}
    return dict(place) | values | {"path": path_text(difference.path)}


def folded(divergences: list[Divergence]) -> list[Divergence]:
    """Folds each echo under its first cause, and keeps an output's or a file's changed lines together."""
    groups: list[list[Divergence]] = []
    by_edit: dict[object, int] = {}
    known_edits: dict[tuple[str, str], frozenset[tuple[str, str]]] = {}
    for divergence in divergences:
        keys: set[object] = set()
        if divergence.kind == "changed":
            replayed = divergence.replayed_without_noise or divergence.replayed
            texts = words.as_text(divergence.recorded), words.as_text(replayed)
            if texts not in known_edits:
                known_edits[texts] = words.edits(*texts)
            keys |= known_edits[texts] or {texts}
        elif divergence.kind == "order":
            keys.add(divergence.step)
        same_text = divergence.path, divergence.cause
        is_line = divergence.cause in ("output changed", "file changed")
        if keys and keys <= by_edit.keys():
            index = min(by_edit[key] for key in keys)
        elif is_line and same_text in by_edit:
            index = by_edit[same_text]
        else:
            for key in (*keys, same_text) if is_line else keys:
                by_edit.setdefault(key, len(groups))
            groups.append([divergence])
            continue
        groups[index].append(divergence)
    return list(map(_with_echoes, groups))


def _with_echoes(group: list[Divergence]) -> Divergence:
    """Returns the earliest recorded divergence with the rest as echoes, as arrival order may vary."""
    first = min((d for d in group if d.cause == group[0].cause), key=lambda d: d.step)
    places = (
        {name: getattr(d, name) for name in Place.model_fields} for d in group if d is not first
    )
    return first.model_copy(update={"echoes": tuple(Place(**place) for place in places)})
