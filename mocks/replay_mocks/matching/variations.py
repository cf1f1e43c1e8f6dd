"""What no pinning makes equal: measured durations, process ids, and the order of parallel output.

Invariant: a text is changed only where the facts of both runs explain the difference.
"""

import json
import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

from replay_mocks.matching import durations, progress, tables
from replay_mocks.matching.doubts import Doubt
from replay_mocks.matching.durations import Interval, Label
from replay_mocks.matching.fields import Path
from replay_mocks.matching.provenance import CommandFacts, Provenance, is_subsequence
from replay_mocks.matching.timestamps import Moment

# Python writes a float under 0.0001 with an exponent.
_NUMBER = re.compile(r"(?<![\d.])(\d\.\d{1,24}e-0[5-9]\b|\d{1,18}(?:\.\d{1,24})?)(?!\.?\d)")
_MOST_OUT_OF_STEP = 20
_DURATION = "a duration that each run measured"
SAME_PROCESS = "the id of the same process"
_ORDER = "the order of the lines of a command that ran in parallel"
_METER = "the speeds and times in curl's progress meter"
_BAR = "the speeds and the earlier frames of a progress bar"
_LATE = "a field that Codex fills in as it goes, and had filled in one run only"
_TOKEN_COUNT = re.compile(r"\nOriginal token count: (\d{1,9})\nOutput:\n")
_LATE_FIELD = re.compile(r',"workspaces":(?=\{)')

type _Commands = tuple[CommandFacts, CommandFacts]


@dataclass(frozen=True)
class Place:
    key: str
    """The name of its field, if it is a number."""
    report: str
    """The whole recorded text."""
    moment: Moment
    previous: Moment
    is_output: bool = False
    """It is in a stream or a file, which may tell of any part of the run."""


@dataclass
class Explained:
    replayed: str
    """With the recorded value in the place of each that is explained."""
    differences: list[tuple[str, str, str]] = field(default_factory=list)
    """The recorded value, the replayed one, and the reason."""
    durations: set[tuple[str, str, str]] = field(default_factory=set)


def _late_field(text: str) -> tuple[int, int] | None:
    found = _LATE_FIELD.search(text)
    try:
        return (
            (found.start(), json.JSONDecoder().raw_decode(text, found.end())[1]) if found else None
        )
    except (ValueError, RecursionError):
        return None


def with_late_field(path: Path, recorded: str, replayed: str) -> Explained:
    """Explains a field that only one run has: Codex asks git about its workspace, and does not wait."""
    if path[-1:] != ("x-codex-turn-metadata",):
        return Explained(replayed)
    old, new = _late_field(recorded), _late_field(replayed)
    if new and not old:
        return Explained(
            replayed[: new[0]] + replayed[new[1] :], [("", replayed[slice(*new)], _LATE)]
        )
    # What comes before the field has one length in both runs, if it differs only in its ids.
    if old and not new:
        missing = recorded[slice(*old)]
        return Explained(replayed[: old[0]] + missing + replayed[old[0] :], [(missing, "", _LATE)])
    return Explained(replayed)


def _counts_its_output(text: str) -> re.Match[str] | None:
    found = _TOKEN_COUNT.search(text)
    size = len(text[found.end() :].encode("utf-8", "replace")) if found else 0
    return found if found and int(found[1]) == math.ceil(size / 4) else None


def with_recorded_token_count(recorded: str, replayed: str) -> Explained:
    """Explains Codex's count of an output's length, which a process id with other digits changes."""
    old, new = _counts_its_output(recorded), _counts_its_output(replayed)
    if not (old and new and old[1] != new[1]):
        return Explained(replayed)
    text = replayed[: new.start(1)] + old[1] + replayed[new.end(1) :]
    return Explained(text, [(old[1], new[1], "the length of the output below it")])


def with_recorded_meters(recorded: str, replayed: str) -> Explained:
    text, pairs = progress.with_recorded_meters(recorded, replayed)
    text, bars = progress.with_recorded_bars(recorded, text)
    return Explained(
        text, [*((*pair, _METER) for pair in pairs), *((*pair, _BAR) for pair in bars)]
    )


class Variations:
    def __init__(self, provenance: Provenance, allowed: Collection[Doubt]) -> None:
        self._allowed = allowed
        self._provenance = provenance
        self._recorded, self._replayed = provenance.recorded, provenance.replayed
        self.durations: set[tuple[str, str, str]] = set()
        """Those accepted so far, with their reasons, which a conversation goes on repeating."""

    @cached_property
    def _commands(self) -> list[_Commands]:
        """Pairs the two runs' commands that have the same arguments, in their order."""
        alike: dict[tuple[str, ...], list[CommandFacts]] = defaultdict(list)
        for command in reversed(self._replayed.commands):
            alike[command.arguments].append(command)
        olds = self._recorded.commands
        return [(old, alike[old.arguments].pop()) for old in olds if alike[old.arguments]]

    @cached_property
    def _parallel_outputs(self) -> list[tuple[list[str], list[str], set[str], str]]:
        """Pairs parallel outputs: both runs' lines, the recorded set, and why the lines may move."""
        # Not by arguments, since a shell's may hold a made-up name.
        olds, news = (
            [command for command in run.commands if command.is_parallel]
            for run in (self._recorded, self._replayed)
        )
        by_content = defaultdict(list)
        for new in news:
            by_content[tuple(sorted(new.lines))].append(new)
        outputs = []
        for turn, old in enumerate(olds):
            # An output with other noise in it is paired by its turn.
            for new in by_content[tuple(sorted(old.lines))] or news[turn : turn + 1]:
                is_certain = old.keeps_each_writers_order(new)
                if is_certain or Doubt.ONE_WRITERS_ORDER in self._allowed:
                    reason = _ORDER if is_certain else Doubt.ONE_WRITERS_ORDER
                    outputs.append((old.lines, new.lines, set(old.lines), reason))
        return outputs

    def in_recorded_order(self, recorded: str, replayed: str) -> Explained:
        explained = Explained(replayed)
        if not self._parallel_outputs:
            return explained
        olds, news = recorded.split("\n"), replayed.split("\n")
        for old_output, new_output, known, reason in (
            self._parallel_outputs if len(olds) == len(news) else ()
        ):
            moved = [n for n, pair in enumerate(zip(olds, news, strict=True))
                     if pair[0] != pair[1] and known.issuperset(pair)]  # fmt: skip
            old, new = [olds[n] for n in moved], [news[n] for n in moved]
            if (
                moved
                and sorted(old) == sorted(new)
                and is_subsequence(old, old_output)
                and is_subsequence(new, new_output)
            ):
                explained.differences.append(("\n".join(old), "\n".join(new), reason))
                for number in moved:
                    news[number] = olds[number]
        explained.replayed = "\n".join(news)
        return explained

    def with_recorded_numbers(self, recorded: str, replayed: str, place: Place) -> Explained:
        explained = Explained(replayed)
        olds, news = recorded.split("\n"), replayed.split("\n")
        # If lines were added or dropped, those before and after that place still pair.
        shared = range(min(len(olds), len(news)))
        for numbers in [shared] if len(olds) == len(news) else [shared, (~n for n in shared)]:
            unexplained = 0
            for number in (n for n in numbers if olds[n] != news[n]):
                news[number] = self._explain_line(olds[number], news[number], place, explained)
                unexplained += olds[number] != news[number]
                if len(olds) != len(news) and unexplained == _MOST_OUT_OF_STEP:
                    break
        explained.replayed = "\n".join(news)
        return explained

    def _explain_line(
        self, old_line: str, new_line: str, place: Place, explained: Explained
    ) -> str:
        olds, news = _NUMBER.split(old_line), _NUMBER.split(new_line)
        if olds[::2] != news[::2]:
            return new_line
        end = 0
        for index in range(1, len(olds), 2):
            old, new = olds[index], news[index]
            start = end + len(olds[index - 1])
            end = start + len(old)
            if old == new:
                continue
            old, new = (f"{Decimal(text):f}" if "e" in text else text for text in (old, new))
            before = place.key + old_line[max(0, start - 200) : start]
            words = before, old_line[end : end + 20]
            if self.are_one_process(old, new):
                explained.differences.append((old, new, SAME_PROCESS))
            elif reason := self._why_measured(old, new, words, (old_line, new_line), place) or (
                place.is_output
                and self._why_in_a_column(
                    old, new, tables.cell_at(place.report, old_line, start, end)
                )
            ):
                explained.differences.append((old, new, reason))
                explained.durations.add((old, new, reason))
            else:
                continue
            news[index] = olds[index]
        return "".join(news)

    def are_one_process(self, old: str, new: str) -> bool:
        key = self._recorded.processes.get(old)
        is_same = key is not None and key == self._replayed.processes.get(new)
        return is_same and not all(map(self._provenance.was_edited, (old, new)))

    def _why_measured(
        self, old: str, new: str, words: tuple[str, str], lines: tuple[str, str], place: Place
    ) -> str:
        """Returns the reason for which two numbers are one duration, or "". `words` are around them."""
        before, after = words
        if place.is_output and durations.is_a_rate(old, after):
            return Doubt.RATE if Doubt.RATE in self._allowed else ""
        reasons: tuple[str, ...] = _DURATION, Doubt.WHOLE_SECONDS
        if not (label := Label.of(before, after, place.report)):
            label, reasons = Label.of_unit_alone(before, old, after), (Doubt.BARE_DURATION,)
        if not label:
            return ""
        if (not label.has_passed or Doubt.BARE_DURATION in reasons) and (
            durations.look_like_settings(old, new, label)
        ):
            reasons = (Doubt.BARE_DURATION,)
        elif place.is_output and self._timed_a_call(old, new, label):
            return _DURATION
        if known := [reason for reason in reasons if (old, new, reason) in self.durations]:
            return known[0]
        now, previous = place.moment, place.previous
        starts = self._recorded.clock_start, self._replayed.clock_start
        longest = now.recorded - starts[0], now.replayed - starts[1]
        recent = [
            pair for pair in self._commands if pair[0].ended_at >= previous.recorded - starts[0]
            and pair[0].at <= longest[0]
        ]  # fmt: skip
        # What a command prints about itself must fit into its own life.
        if printers := [pair for pair in recent if all(map(_printed, pair, lines))]:
            longest = max(p[0].duration for p in printers), max(p[1].duration for p in printers)
        # A command gets its clock readings back, so a whole second more is seldom a measurement.
        is_coarse = printers and label.units == (1,) and "." not in old + new
        reason = reasons[-1] if is_coarse else reasons[0]
        if isinstance(reason, Doubt) and (
            reason not in self._allowed
            or self._replayed.unseen_input
            or not (printers or place.is_output or self._provenance.has_same_installed_agent)
        ):
            return ""
        latest: Sequence[Interval] = [
            (now.recorded - previous.recorded, now.replayed - previous.replayed),
            *self._last_exchanges(place),
            *((was.duration, did.duration) for was, did in recent),
        ]
        fits = durations.are_measured(old, new, label, longest, latest)
        return reason if fits and not self._provenance.gave_numbers(old, new) else ""

    def _why_in_a_column(self, old: str, new: str, cell: tables.Cell | None) -> str:
        """Returns the reason for which two cells of a table hold the duration of one call, or ""."""
        label = cell and Label.of_heading(cell.heading)
        if label and not durations.look_like_settings(old, new, label):
            return _DURATION if self._timed_a_call(old, new, label) else ""
        if not cell or Doubt.BARE_DURATION not in self._allowed:
            return ""
        may_be_one = label or durations.are_finer_than_settings(old, new)
        fits = may_be_one and self._timed_a_call(old, new, label or Label(False, (1, 1e-3)))
        return Doubt.BARE_DURATION if fits else ""

    @cached_property
    def _calls(self) -> list[tuple[durations.Bounds, durations.Bounds]]:
        """Pairs the bounds of what each call, and then all of them, can have taken. Shortest first."""
        olds, news = (
            durations.bounds_of_calls(run.exchanges, run.duration)
            for run in (self._recorded, self._replayed)
        )
        return sorted(zip(olds, news, strict=True)) if len(olds) == len(news) else []

    def _timed_a_call(self, old: str, new: str, label: Label) -> bool:
        fits = durations.timed_a_call(old, new, label, self._calls)
        return fits and not self._provenance.gave_numbers(old, new)

    def _last_exchanges(self, place: Place) -> list[Interval]:
        """Returns the durations of the latest exchange that had ended in each run."""
        nows = place.moment.recorded, place.moment.replayed
        lengths = []
        for run, now in zip((self._recorded, self._replayed), nows, strict=True):
            if count := bisect_right(run.ends_and_lengths, (now - run.clock_start, math.inf)):
                lengths.append(run.ends_and_lengths[count - 1][1])
        return [(lengths[0], lengths[1])] if len(lengths) == 2 else []


def _printed(command: CommandFacts, line: str) -> bool:
    return line in command.lines
