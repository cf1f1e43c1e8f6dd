"""Rewrites what is in base64: in either alphabet, wrapped in lines, and escaped for JSON or a URL."""

import base64
import re
from collections.abc import Callable, Iterator, Sequence
from urllib.parse import quote_from_bytes

type _Clean = Callable[[bytes], bytes]

_ESCAPES = {b"\\/": b"/", b"%2f": b"/", b"%2b": b"+", b"\\u002b": b"+"}
_ESCAPE = rb"\\/|%2[BFbf]|\\u002[Bb]"
_LINE_BREAK = rb"(?:\r?\n|(?:\\r)?\\n) *+"
_RUN = re.compile(
    rb"(?=[\w+/][\w+/\\%%-]{9})(?:[\w+/-]++|%b|(?<=[\w+/\\%%-]{40})%b(?=[\w+/\\%%-]))++(?:=|%%3[Dd]){0,2}"
    % (_ESCAPE, _LINE_BREAK)
)
_FILLER = re.compile(rb"(%b)|%b|=|%%3[Dd]" % (_ESCAPE, _LINE_BREAK))
_TOKEN = re.compile(rb"%b|(.)" % _FILLER.pattern)
_TO_STANDARD = bytes.maketrans(b"-_", b"+/")
_TO_URL_SAFE = bytes.maketrans(b"+/", b"-_")
_LONGEST_WORD = 100
_SHIFTS = range(4)
"""A run may begin with other text, such as a path, so each alignment is tried."""


def _digits(run: bytes) -> bytes:
    return _FILLER.sub(lambda found: _ESCAPES.get(found[0].lower(), b""), run)


def _decoded(digits: bytes) -> bytes:
    whole = digits[:-1] if len(digits) % 4 == 1 else digits
    return base64.b64decode(whole.translate(_TO_STANDARD) + b"==")


def _spelled_like(run: bytes, text: bytes) -> bytes:
    if re.search(rb"[-_]", run) and not re.search(rb"[+/]", run):
        return text.translate(_TO_URL_SAFE)
    return quote_from_bytes(text, "").encode() if b"%" in run else text


def _with_content(run: bytes, shift: int, content: bytes) -> bytes:
    digits = _digits(run)
    old = base64.b64encode(_decoded(digits[shift:])).rstrip(b"=")
    new = base64.b64encode(content)
    if len(new.rstrip(b"=")) != len(old):
        is_unpadded = len(digits[shift:]) % 4 and not run.lower().endswith((b"=", b"%3d"))
        return _spelled_like(run, digits[:shift] + (new.rstrip(b"=") if is_unpadded else new))
    # Only the digits that changed are touched, so lines, escapes and the text around them stay.
    position = -shift - 1

    def token(found: re.Match[bytes]) -> bytes:
        nonlocal position
        if found.lastindex:
            position += 1
            if 0 <= position < len(old) and old[position] != new[position]:
                return _spelled_like(run, new[position : position + 1])
        return found[0]

    return _TOKEN.sub(token, run)


def _cleaned(run: bytes, clean: _Clean) -> bytes:
    digits = _digits(run)
    for shift in _SHIFTS:
        content = _decoded(digits[shift:])
        if (new := clean(content)) != content:
            run = _with_content(run, shift, new)
            digits = _digits(run)
    return run


def _suspects(runs: Sequence[bytes], clean: _Clean) -> Iterator[bytes]:
    """Yields the runs that hold a value. Most are only long words, so they are searched by halves."""
    if len(runs) <= 1:
        yield from runs
        return
    contents = (_decoded(digits[shift:]) for digits in map(_digits, runs) for shift in _SHIFTS)
    if clean(joined := b"\n\n".join([b"", *contents])) != joined:
        yield from _suspects(runs[: len(runs) // 2], clean)
        yield from _suspects(runs[len(runs) // 2 :], clean)


def replacements(data: bytes, clean: _Clean) -> dict[bytes, bytes]:
    runs = sorted(set(_RUN.findall(data)))
    suspects = [run for run in runs if len(run) > _LONGEST_WORD]
    suspects += _suspects([run for run in runs if len(run) <= _LONGEST_WORD], clean)
    return {run: new for run in suspects if (new := _cleaned(run, clean)) != run}


def replacements_across(
    data: bytes, clean: Callable[[list[bytes]], list[bytes]]
) -> dict[bytes, bytes]:
    """Returns the replacements for a stream whose events are each JSON in base64, as Bedrock's are."""
    runs = [run for run in _RUN.findall(data) if run.startswith(b"eyJ")]
    events = [_decoded(_digits(run)) for run in runs]
    changes = zip(runs, events, clean(events), strict=True)
    return {run: _with_content(run, 0, new) for run, old, new in changes if new != old}
