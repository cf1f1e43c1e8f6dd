"""Finds the values of a table's column whose heading names a credential.

The table may be CSV, HTML, or what a database's client or Markdown draws, and may be escaped as JSON.
"""

import csv
import html
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Literal

from replay_mocks.codecs import lazy
from replay_runner.trace.redaction import labelled, linear, names, values

_LONGEST_LINE = 4096
_MOST_ODD_ROWS = 3
_SPACES = "  "
_DRAWN = str.maketrans("│┃║", "|||", "\ufeff\r\n")
_RULE = lazy.compile(r"[ |:+=\u2500-\u257f-]*+")
_REMARK = lazy.compile(r"\[.{0,30}\]|\(.{0,30}\)|[*`#]|\A.*: ")
_NAME = lazy.compile(r"\w[\w.-]*+(?: [\w.-]++){0,2}")
_CODE = lazy.compile(r"[={}]|\A[^(]*\)|\([^)]*\Z")
_HTML_CELL = lazy.compile(r"<t[dh]\b[^<>]*+>((?:[^<]++|<(?!/?t[dhr]\b)[^<>]*+>)*+)")
# A telling name, a remark, and the end of its cell. The group is the break that ends its line.
_HEADING = (
    rb"""(?i:pass(?:w(?:or)?d|phrase)|pwd|secret|token|key)(?:[ *`]|\\*"|\[\w+\]|\(\w+\))*"""
    rb"(?:(?:[,;|\t]|\\+t|  |\xe2[\x94\x95]|\\+u25|</th>)[^\r\n]*?)??"
    rb"(</tr>|\r\n|\r|\n|(?:\\+r)?\\+n|\\+r)"
)


def has_rows(data: bytes) -> bool:
    """Whether a text may have a line break, in HTML or escaped too. It is quicker than `find`."""
    return b"\n" in data or b"\\" in data or b"</tr>" in data


def _backslashes(line_break: bytes) -> int:
    return len(line_break) - len(line_break.lstrip(b"\\"))


def _as_text(line: bytes, line_break: bytes) -> str:
    depth = _backslashes(line_break).bit_length()
    return labelled.unescaped(line, depth).decode(errors="surrogateescape").translate(_DRAWN)


def _separator(heading: str) -> str:
    if "</t" in heading:
        return "<"
    most = max(",;|\t", key=heading.count)
    return most if most in heading else _SPACES


def _cells(line: str, separator: str) -> list[str]:
    if separator == "<":
        cells = [html.unescape(re.sub("<[^<>]*+>", "", cell)) for cell in _HTML_CELL.findall(line)]
    elif separator == _SPACES:
        cells = re.split("  ++", line.strip())
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip(" `") for cell in cells]


def _line_before(data: bytes, end: int, line_break: bytes) -> bytes:
    before = data[max(end - _LONGEST_LINE, 0) : end]
    if line_break == b"</tr>":
        return before.rpartition(b"<tr")[2]
    if b"\\" not in line_break:
        return re.split(rb"[\r\n]", before)[-1]
    # In JSON or code, the first line of a text comes after the quote that opens it.
    line = before.rpartition(line_break)[2].rpartition(b"\n")[2]
    return re.split(rb'''[:=(] ?\\*+"''', line)[-1]


def _lines_from(data: bytes, at: int, line_break: bytes) -> Iterator[tuple[bytes, int]]:
    """Yields each line with the place of its end."""
    is_escaped = b"\\" in line_break
    breaks = re.compile(re.escape(line_break) if line_break[0] in b"<\\" else rb"\r\n?|\n")
    closing = rb"\n|(?<!\\)" + rb"\\" * (_backslashes(line_break) - 1) + b'"'
    while at < len(data):
        end = breaks.search(data, at, at + _LONGEST_LINE)
        line = data[at : end.start() if end else at + _LONGEST_LINE]
        if is_escaped and (quote := re.search(closing, line)):
            line, end = line[: quote.start()], None
        yield line, at + len(line)
        if not end:
            return
        at = end.end()


def _is_secret(name: str, value: bytes, *, is_sure: bool) -> bool:
    """Whether a cell is a secret. `is_sure` is for a table of data, where a password may be a word."""
    if values.is_no_value(value) or labelled.is_no_credential(name, value):
        return False
    if is_sure and names.is_password(name):
        return b" " not in value or bool(re.search(rb"\d", value))
    return values.is_made_up(value)


type _Trust = Literal["no table", "unsure", "sure"]


def _trust(above: str, line: str, below: str, *, is_in_code: bool) -> _Trust:
    """Decides whether a line heads a table. Code lists names, and settings have them in rows."""
    separator = _separator(line)
    if separator == "<" or (below.strip(" |") and _RULE.fullmatch(below)):
        return "unsure" if separator == _SPACES else "sure"
    is_spaced = separator == _SPACES or f"{separator} " in line
    is_aligned = separator == _SPACES and _SPACES in line.strip()
    if (line[:1].isspace() and not is_aligned) or (is_spaced and is_in_code):
        return "no table"
    earlier = _cells(above, separator)
    is_a_row = all(earlier) and len(earlier) == len(_cells(line, separator))
    return "unsure" if is_spaced or is_a_row else "sure"


def _below(
    rows: Iterable[tuple[str, int]], headings: list[str], separator: str
) -> Iterator[tuple[list[str], int]]:
    """Yields the cells of each row, with the place of its end, until the table seems to be over."""
    odd_rows = 0
    for row, end in rows:
        cells = [] if _RULE.fullmatch(row) else _cells(row, separator)
        odd_rows = 0 if len(cells) == len(headings) else odd_rows + 1
        if odd_rows > _MOST_ODD_ROWS or (len(headings) == 1 and " " in row.strip()):
            return
        yield cells if len(cells) <= len(headings) else [], end


def find(data: bytes, text: labelled.Text) -> Iterator[tuple[str, bytes]]:
    """Yields each secret in a table, after its column's heading."""
    taken = 0
    for found in linear.cached(_HEADING).finditer(data) if text != "unlabelled" else ():
        line_break = found.groups()[0]
        if found.start() < taken or found.end() - found.start() > _LONGEST_LINE:
            continue
        end = found.end() - len(line_break)
        line = _as_text(spelled := _line_before(data, end, line_break), line_break)
        cells = _cells(line, separator := _separator(line))
        headings = [_REMARK.sub("", cell).strip() for cell in cells]
        wanted = [at for at, h in enumerate(headings) if _NAME.fullmatch(h) and names.is_certain(h)]
        if not wanted or any(map(_CODE.search, cells)):
            continue
        has_above = data.endswith(line_break, 0, end := end - len(spelled))
        above = _line_before(data, end - len(line_break), line_break) if has_above else b""
        lines = _lines_from(data, found.end(), line_break)
        rows = ((_as_text(row, line_break), at) for row, at in lines)
        first, is_in_code = next(rows, ("", 0)), labelled.is_in_code(data, found.end(), text)
        trust = _trust(_as_text(above, line_break), line, first[0], is_in_code=is_in_code)
        table = _below(chain([first], rows), headings, separator) if trust != "no table" else ()
        for cells, end in table:
            is_whole = len(cells) == len(headings)
            taken = end if is_whole else taken
            is_sure = trust == "sure" and is_whole and text != "code"
            for at in (at for at in wanted if at < len(cells)):
                value = cells[at].encode(errors="surrogateescape")
                if _is_secret(headings[at], value, is_sure=is_sure):
                    yield headings[at], value
