"""Replaces values in a body, wherever its chunks, stream deltas or binary frames have cut them."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

from replay_mocks.codecs import eventstream

type Replacements = Mapping[bytes, bytes]
type _Edit = tuple[int, int, bytes]
type _Spared = re.Pattern[bytes] | None

_MANY = 512
_OPENING = 8
_STRUCTURE = re.compile(rb'["\0]')
_TWO_LETTERS = re.compile(rb"\w\w")
_ESCAPE = re.compile(rb"(?:\\[nrt]|\\u[0-9a-fA-F]{4}|%[0-9A-Fa-f]{2})\Z")
_STRING_FIELD = re.compile(rb'"(\w++)": ?"([^"\\]*+(?:\\.[^"\\]*+)*+)"')
_STREAM = re.compile(rb"\A(?:\xef\xbb\xbf)?\s*+(?:data:|event:|id:|retry:|:|\[\s*\{|\{.*\}\r?\n\{)")


class WholeWord(bytes):
    """A value that is replaced only where it is not a part of a longer word."""


def _stands_alone(data: bytes, start: int, end: int) -> bool:
    is_joined_before = start and _TWO_LETTERS.match(data, start - 1)
    if is_joined_before and not _ESCAPE.search(data, max(start - 6, 0), start):
        return False
    return not _TWO_LETTERS.match(data, end - 1)


def _search(data: bytes, values: Replacements) -> Iterator[tuple[int, bytes]]:
    words: set[bytes] | None = None
    for start, value in _search_anywhere(data, values):
        if words is None:
            words = {each for each in values if isinstance(each, WholeWord)}
        if value not in words or _stands_alone(data, start, start + len(value)):
            yield start, value


def _search_anywhere(data: bytes, values: Replacements) -> Iterator[tuple[int, bytes]]:
    """Yields each occurrence's offset and value. One search per value is fastest, until there are many."""
    lengths: dict[bytes, set[int]] = defaultdict(set)
    for value in values:
        if min(len(values), len(data)) > _MANY and len(value) >= _OPENING:
            lengths[value[:_OPENING]].add(len(value))
            continue
        start = data.find(value) if value else -1
        while start >= 0:
            yield start, value
            start = data.find(value, start + len(value))
    for start in range(len(data) if lengths else 0):
        for length in lengths.get(data[start : start + _OPENING], ()):
            if (value := data[start : start + length]) in values:
                yield start, value


def places(data: bytes, values: Replacements) -> list[int]:
    return [start for start, _ in _search(data, values)]


def present(data: bytes, values: Replacements) -> set[bytes]:
    return {value for _, value in _search(data, values)}


def _occurrences(data: bytes, replacements: Replacements, spared: _Spared) -> list[_Edit]:
    edits = [(at, at + len(old), replacements[old]) for at, old in _search(data, replacements)]
    if not (edits and spared):
        return edits
    spans = [(-1, -1), *(found.span() for found in spared.finditer(data))]
    return [e for e in edits if spans[bisect_right(spans, (e[0], len(data))) - 1][1] < e[1]]


def _disjoint(edits: list[_Edit]) -> list[_Edit]:
    """Merges overlapping edits: the earliest and longest wins, and swallows the rest."""
    kept: list[_Edit] = []
    for start, end, new in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
        if kept and start < kept[-1][1]:
            kept[-1] = (kept[-1][0], max(end, kept[-1][1]), kept[-1][2])
        else:
            kept.append((start, end, new))
    return kept


def _deltas(data: bytes) -> list[list[tuple[int, int]]]:
    """Returns the spans of the string values of each JSON key that a stream repeats."""
    spans = defaultdict(list)
    for field in _STRING_FIELD.finditer(data):
        spans[field[1]].append(field.span(2))
    return [group for group in spans.values() if len(group) > 1]


def _across_deltas(data: bytes, replacements: Replacements, spared: _Spared) -> Iterator[_Edit]:
    for spans in _deltas(data):
        text = b"".join(data[start:end] for start, end in spans)
        offsets = [0, *accumulate(end - start for start, end in spans)]
        for first, last, new in _disjoint(_occurrences(text, replacements, spared)):
            for index in range(bisect_right(offsets, first) - 1, bisect_right(offsets, last - 1)):
                shift = spans[index][0] - offsets[index]
                yield max(first, offsets[index]) + shift, min(last, offsets[index + 1]) + shift, new
                new = b""


def _edit(
    chunks: Sequence[bytes], replacements: Replacements, spared: _Spared, *, stream: bool
) -> list[bytes]:
    data = b"".join(chunks)
    found = _occurrences(data, replacements, spared)
    if stream and any(present(text, replacements) for text in joined_deltas(data)):
        found += _across_deltas(data, replacements, spared)
    if not found:
        return list(chunks)
    edits, edited, position = _disjoint(found)[::-1], [], 0
    for boundary in accumulate(map(len, chunks)):
        parts = []
        while edits and edits[-1][0] < boundary:
            start, end, new = edits.pop()
            parts += [data[position:start], new]
            position = end
        edited.append(b"".join([*parts, data[position:boundary]]))
        position = max(position, boundary)
    return edited


def replace_in_chunks(
    chunks: Sequence[bytes], replacements: Replacements, spared: _Spared = None
) -> list[bytes]:
    """Replaces values across chunks, keeping their number. A value in a match of `spared` stays."""
    if not replacements:
        return list(chunks)
    data = b"".join(chunks)
    frames, rest = eventstream.split(data)
    if not frames:
        return _edit(chunks, replacements, spared, stream=bool(_STREAM.match(data)))
    payloads = [frame.payload for frame in frames] + [rest]
    edited = _edit(payloads, replacements, spared, stream=True)
    if edited == payloads:
        return list(chunks)
    rest = edited.pop()
    encoded = [
        eventstream.encode(eventstream.Frame(frame.raw_headers, payload))
        for frame, payload in zip(frames, edited, strict=True)
    ] + [rest]
    # Each frame goes whole into the chunk in which it used to end.
    ends = [*accumulate(len(eventstream.encode(frame)) for frame in frames), len(data)]
    cuts = [0, *(bisect_right(ends, boundary) for boundary in accumulate(map(len, chunks)))]
    return [b"".join(encoded[first:last]) for first, last in pairwise(cuts)]


def replace_in_messages(
    messages: Sequence[bytes], replacements: Replacements, spared: _Spared = None
) -> list[bytes]:
    """Replaces values across messages that each may hold a delta."""
    return _edit(messages, replacements, spared, stream=True)


def replace(data: bytes, replacements: Replacements, spared: _Spared = None) -> bytes:
    is_plain = max(len(data), len(replacements)) < _MANY and not _STRUCTURE.search(data)
    if is_plain and not any(old in data for old in replacements):
        return data  # as most headers are
    return replace_in_chunks([data], replacements, spared)[0]


def joined_deltas(data: bytes) -> list[bytes]:
    texts = defaultdict(list)
    for name, text in _STRING_FIELD.findall(data):
        texts[name].append(text)
    return [b"".join(group) for group in texts.values() if len(group) > 1]


def reassembled(data: bytes) -> list[bytes]:
    """The texts that a stream's deltas add up to."""
    return joined_deltas(data) if _STREAM.match(data) or eventstream.split(data)[0] else []
