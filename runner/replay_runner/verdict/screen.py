"""Compares what two runs showed on a terminal.

Three things count: the lines that are left to read at the end, scrollback included; the rows that
were on the screen at an input, or when the screen was cleared or switched; and a row that passed
by itself but has one word changed. Colours, and how often a spinner or a counter was drawn, do not.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import pairwise

from replay_mocks.matching.comparer import Comparison
from replay_mocks.matching.differences import ABSENT, Difference
from replay_runner.trace.reader import Trace
from replay_runner.trace.streams import Cue, Streams, offsets_in
from replay_runner.verdict.movement import Movement, Outline, Spinners, outlines_of
from replay_runner.verdict.own_state import own_state
from replay_runner.verdict.screen_words import Words, words_of
from replay_runner.verdict.sequences import PASSWORD_PROMPT

PATH = ("stdout",)
PASSING = "this was on the screen for a while"
DRAWN_DIFFERENTLY = Difference(
    PATH, ABSENT, ABSENT, "the screen was drawn with other colours, spinners or counters"
)
_MASK = re.compile(r"[*\u2022\u25cf]+\Z")
_COLOUR = re.compile(r"\x1b\[[\d;:]*m")
_MOVES = re.compile(r"\r(?!\n)|[\x08\x0b\x0c\x1b]")
_BETWEEN_HINTS = " \u00b7 "
_TIME_TO_READ = 0.25
_MOST_REPORTED = 20
_MOST_CANDIDATES = 200


@dataclass
class Screen:
    lines: list[str]
    shown: dict[str, None]
    held: dict[str, None]
    redrawn: dict[tuple[str, str], None]

    @property
    def text(self) -> bytes:
        return "".join(line + "\n" for line in self.lines).encode()


def cues_of(trace: Trace) -> list[tuple[float, Cue]]:
    return [(fact.at, Cue.parse(fact.value)) for fact in trace.facts("cue")]


def typed_in_a_row(cues: Sequence[tuple[float, Cue]]) -> set[int]:
    """The places of the keys that followed others of their line, with nothing read between."""
    return {
        place
        for place, ((earlier, before), (at, cue)) in enumerate(pairwise(cues), 1)
        if before.keys_end and before.keys_end[1] and cue.keys
        if at - earlier < _TIME_TO_READ or cue.output == before.output
    }


def screens_of(recorded: Trace, replayed: Trace) -> list[Screen]:
    unread = typed_in_a_row(cues_of(recorded))
    typed = " ".join(words_of(recorded.stream_bytes("stdin").decode(errors="replace")))

    def screen_of(trace: Trace) -> Screen:
        streams = trace.run.streams
        cues = (cue for place, (_, cue) in enumerate(cues_of(trace)) if place not in unread)
        screen = read_screen(trace.stream_bytes(streams.shown), streams, cues)
        # A busy agent may not get to draw what is typed before the next key takes it away.
        screen.held = {row: None for row in screen.held if " ".join(words_of(row)) not in typed}
        return screen

    is_one_program = own_state(recorded.run, replayed.run) is not None
    return without_spinners(screen_of(recorded), screen_of(replayed), is_one_program=is_one_program)


def read_screen(data: bytes, streams: Streams, cues: Iterable[Cue]) -> Screen:
    plain = _COLOUR.sub("", data.decode(errors="backslashreplace"))
    if not _MOVES.search(plain):  # nothing was drawn over, and this is many times quicker
        lines = [line.rstrip().expandtabs() for line in plain.rstrip().split("\n")]
        return Screen(list(map(_without_mask, lines)), {}, {}, {})
    from replay_runner.verdict.display import Display  # pyte is slow to import

    display, offset, done = Display(streams.rows, streams.columns), offsets_in(data), 0
    for cue in cues:
        end = max(done, offset(cue.output))
        display.feed(data[done:end])
        done = end
        if cue.size:
            display.set_size(*cue.size)
        else:
            display.hold()
    display.feed(data[done:])
    lines = display.finish()
    shown, held = (dict.fromkeys(map(_without_mask, t)) for t in (display.shown, display.held))
    return Screen(list(map(_without_mask, lines)), shown, held, display.redrawn)


def without_spinners(recorded: Screen, replayed: Screen, *, is_one_program: bool) -> list[Screen]:
    """Takes out what a spinner's row says of time, also in the frame at which it stopped.

    Some programs pick a spinner's first word by chance. That goes too if both runs had the very
    same installed program, since no code of the user's can then have changed it.
    """
    spinners = Spinners([*recorded.redrawn, *replayed.redrawn], picks_words=is_one_program)
    plain = spinners.plain
    if is_one_program:
        recorded, replayed = (
            _without_captions(recorded, replayed),
            _without_captions(replayed, recorded),
        )
    return [
        Screen(
            list(map(plain, screen.lines)),
            dict.fromkeys(map(plain, screen.shown)),
            dict.fromkeys(map(plain, screen.held)),
            dict.fromkeys((plain(before), plain(after)) for before, after in screen.redrawn),
        )
        for screen in (recorded, replayed)
    ]


def _without_captions(screen: Screen, other: Screen) -> Screen:
    """Drops captions of work in progress from the held rows, since which one is up depends on timers.

    One that says nothing but what the other run showed too counts as a row that passed by itself.
    So does a row of hints from which the last has gone, where both runs showed the whole row.
    """
    shortened = {row.rpartition(_BETWEEN_HINTS)[0] for row in other.shown if row in screen.shown}
    known = {word for row in (*other.shown, *other.lines) for word in words_of(row)}
    held = (
        row
        for row in screen.held
        if row not in shortened
        and not (row.endswith("\u2026") and _are_known(words_of(row), known))
    )
    return replace(screen, held=dict.fromkeys(held))


def _are_known(words: Words, known: set[str]) -> bool:
    """Whether all the words are known. The last may be cut short."""
    return not words or (
        known.issuperset(words[:-1]) and any(w.startswith(words[-1]) for w in known)
    )


def _without_mask(line: str) -> str:
    """Shortens a password's mask to one `*`. A replay types a stand-in, which may have another length."""
    return _MASK.sub("*", line) if PASSWORD_PROMPT.search(line) else line


def compare_passing_rows(
    recorded: Screen, replayed: Screen, compare: Callable[[str, str], Comparison]
) -> Iterator[Comparison]:
    """Compares the rows that are no longer on the screen at the end."""
    movement = Movement([*recorded.redrawn, *replayed.redrawn])
    olds, news = _only_in(recorded, replayed, movement), _only_in(replayed, recorded, movement)
    by_outline: dict[Outline, list[str]] = defaultdict(list)
    for row in news:
        for outline in outlines_of(words_of(row)):
            if not movement.counts(outline):
                by_outline[outline].append(row)
    unpaired, reported = dict.fromkeys(news), 0
    for old in olds:
        must_pair = old in recorded.held and not movement.moves(old)
        outlines = outlines_of(words_of(old))
        alike = [row for o in outlines for row in by_outline.get(o, ())[:_MOST_CANDIDATES]]
        if must_pair:
            alike += get_close_matches(old, news[:_MOST_CANDIDATES])
        if not (alike or must_pair):
            continue
        comparison = Comparison([Difference(PATH, old, ABSENT)])
        for new in alike[::-1]:
            comparison = compare(old, new)
            if not comparison.real:
                break
        unpaired.pop(new if alike else "", None)
        yield comparison
        reported += bool(comparison.real)
        if reported == _MOST_REPORTED:
            return
    extra = [row for row in unpaired if row in replayed.held and not movement.moves(row)]
    yield from (Comparison([Difference(PATH, ABSENT, row)]) for row in extra[:_MOST_REPORTED])


def _only_in(screen: Screen, other: Screen, movement: Movement) -> list[str]:
    texts = {row.strip() for row in (*other.shown, *other.lines)}
    words = set(map(words_of, texts))
    texts |= {line.strip() for line in screen.lines}
    return [
        row
        for row in screen.shown
        if not (row in texts or movement.was_unfinished(row))
        and (words_of(row) not in words or (row in screen.held and not movement.moves(row)))
    ]
