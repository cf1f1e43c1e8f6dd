"""What a minimization tries to leave out, grouped so that what is likely to go goes together."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import PurePosixPath

from replay_runner.calls.providers.decode import decode
from replay_runner.engine.environment import HOST_RUNTIME
from replay_runner.sandbox.workspace.seen import is_within
from replay_runner.trace.events import Http, Run
from replay_runner.trace.snapshot import Item
from replay_runner.workflows.narrowing.draft import Cuts, Drafts
from replay_runner.workflows.narrowing.pieces import Piece
from replay_runner.workflows.narrowing.same_path import words_in

# Without these a run may still reproduce here and now, and not on another machine or day.
_PINS = re.compile(r"HOME|PWD|TZ|LANG|LC_.*|PYTHON.*")
_SYSTEM_SETTINGS = "/etc/"
_SOURCE = re.compile(r".*\.(py|[cm]?[jt]s|sh|toml)")
_CLIENT_SETTING = re.compile(r".*(_API_KEY|_BASE_URL)")
_SHORTEST_QUOTE = 2


def _apart[T](things: Iterable[T], is_likely_needed: Callable[[T], bool]) -> list[list[T]]:
    groups: list[list[T]] = [[], []]
    for thing in things:
        groups[is_likely_needed(thing)].append(thing)
    return groups


def _words_of_the_code(drafts: Drafts, cuts: Cuts) -> set[str]:
    found = set(words_in(" ".join(drafts.base.run.command)))
    for item, data in drafts.contents:
        if item.path not in cuts.files and _SOURCE.fullmatch(item.path):
            found.update(words_in(os.fsdecode(data)))
    return found


def _is_of_the_machine(item: Item, run: Run) -> bool:
    """Whether it is a system setting, or a link among the programs, as a venv's `python` is.

    A replay here finds these without the trace, so it cannot show that they are not needed.
    """
    path = os.path.join(run.workspace, item.path)
    is_program = item.type == "link" and any(is_within(path, folder) for folder in run.runtime)
    return is_program or item.path.startswith(_SYSTEM_SETTINGS)


def files(drafts: Drafts, cuts: Cuts) -> list[list[str]]:
    named = _words_of_the_code(drafts, cuts)
    items = [item for item, _ in drafts.contents if item.type != "folder"]
    opened = {item.path for item in items if item.on_use}
    paths = (item.path for item in items if not _is_of_the_machine(item, drafts.base.run))
    return _apart(
        paths, lambda path: path in opened or named.issuperset(words_in(PurePosixPath(path).stem))
    )


def empty_folders(drafts: Drafts, cuts: Cuts) -> list[list[str]]:
    left = [item for item, _ in drafts.contents if item.path not in cuts.files]
    used = {str(p) for i in left if i.type != "folder" for p in PurePosixPath(i.path).parents}
    # Children first, since a folder stays for as long as anything in it does.
    return [[i.path for i in reversed(left) if i.type == "folder" and i.path not in used]]


def variables(drafts: Drafts, cuts: Cuts) -> list[list[str]]:
    named = _words_of_the_code(drafts, cuts)
    names = (n for n in sorted(drafts.base.run.environment) if n not in HOST_RUNTIME)
    return _apart(
        (name for name in names if not _PINS.fullmatch(name)),
        lambda name: name in named or bool(_CLIENT_SETTING.fullmatch(name)),
    )


class Quotes:
    """Finds the values that a model repeats from a result, without which its answer makes no sense."""

    def __init__(self, drafts: Drafts) -> None:
        self._said: list[tuple[int, str]] = []
        self._words: set[str] = set()
        for exchange in drafts.base.of_type(Http):
            if call := decode(exchange):
                spoken = words_in(
                    " ".join([call.text, *(str(t.arguments) for t in call.tool_calls)])
                )
                self._said.append((exchange.step, f" {' '.join(spoken)} "))
                self._words.update(spoken)

    def _in(self, piece: Piece, step: int) -> set[str]:
        if piece.parts:
            return {value for part in piece.parts for value in self._in(part, step)}
        value = " ".join(words := words_in(piece.text))
        if len(value) < _SHORTEST_QUOTE or not self._words.issuperset(words):
            return set()
        return {value for at, said in self._said if at > step and f" {value} " in said}

    def spare(self, steps: Mapping[Piece, int]) -> list[Piece]:
        """All but a few pieces of each result that hold its repeated values between them."""
        quoted = {piece: {(n, value) for value in self._in(piece, n)} for piece, n in steps.items()}
        covered: set[tuple[int, str]] = set()
        kept = set()
        for piece in sorted(quoted, key=lambda piece: -len(quoted[piece])):
            if not quoted[piece] <= covered:
                covered |= quoted[piece]
                kept.add(piece)
        return [piece for piece in steps if piece not in kept]
