"""Finds the values of a table's column whose heading names a credential.

The table may be CSV, or what a database's client or Markdown draws, and may be escaped as JSON.
"""

import csv
import functools
import re
from collections.abc import Iterator

from replay_runner.redaction import labelled, linear, names, values

_LONGEST_LINE = 4096
_SEPARATORS = {b",": ",", b";": ";", b"|": "|", b"\t": "\t", b"\\t": "\t"}
_NAME = re.compile(r"[\w .#()-]{0,64}")
_RULE = re.compile(rb"[ |:+=-]++")


@functools.cache
def _headings() -> re.Pattern[bytes]:
    """A telling name with a separator beside it, and only names from there to the line's end."""
    name = rb"(?i:pass(?:w(?:or)?d|phrase)|pwd|secret|token|key)"
    separator, cell = rb"(?:[,;|\t]|\\+t)", rb"""(?:[\w .#()-]|\\*")*"""
    return linear.compile(
        rb"%b(?:\\*\")? *(?:%b%b)*(\r?\n|(?:\\+r)?\\+n)" % (name, separator, cell)
    )


def _cells(line: bytes, separator: str) -> list[str]:
    unescaped = re.sub(rb'\\+(")', rb"\1", re.sub(rb"\\+t", b"\t", line))
    row = csv.reader([unescaped.decode("latin-1").replace("\r", "")], delimiter=separator)
    return [cell.strip() for cell in next(row, [])]


def _line_before(data: bytes, end: int, line_break: bytes) -> bytes:
    line = data[max(end - _LONGEST_LINE, 0) : end].rpartition(line_break)[2]
    # In JSON, the first line of a text comes after the quote that opens it.
    return re.split(rb"""": ?\\*+"(?:\\++ufeff)?""", line)[-1] if b"\\" in line_break else line


def _lines_from(data: bytes, at: int, line_break: bytes) -> Iterator[tuple[bytes, int]]:
    """Yields each line with the place after it."""
    closing = rb"(?<!\\)" + re.escape(line_break[:-2].rpartition(b"r")[2]) + b'"'
    while at < len(data):
        end = data.find(line_break, at, at + _LONGEST_LINE)
        line = data[at : at + _LONGEST_LINE if end < 0 else end]
        if b"\\" in line_break and (quote := re.search(closing, line)):
            line, end = line[: quote.start()], -1
        yield line, max(end, at)
        if end < 0:
            return
        at = end + len(line_break)


def _is_value(value: bytes) -> bool:
    return not (values.is_no_value(value) or b" " in value)


def find(data: bytes, text: labelled.Text) -> Iterator[tuple[str, bytes]]:
    """Yields each with its heading."""
    taken = 0
    for found in _headings().finditer(data) if text != "unlabelled" else ():
        line_break = found.groups()[0]
        end = found.end() - len(line_break)
        line = _line_before(data, end, line_break) if end > taken else b""
        separator = _SEPARATORS[max(_SEPARATORS, key=line.count)]
        headings = _cells(line.removeprefix(b"\xef\xbb\xbf"), separator)
        wanted = [at for at, name in enumerate(headings) if names.is_certain(name)]
        is_a_table = sum(map(bool, headings)) > 1 and all(map(_NAME.fullmatch, headings))
        # In code, arguments and the names of an import are listed in this way too.
        is_a_list = separator == "," and (b", " in line or line.endswith(b","))
        if not (wanted and is_a_table) or is_a_list:
            continue
        for row, taken in _lines_from(data, found.end(), line_break):  # noqa: B007
            if _RULE.fullmatch(row):
                continue
            if len(cells := _cells(row, separator)) != len(headings):
                break
            for at in wanted:
                value = cells[at].encode("latin-1")
                is_chosen = names.is_password(headings[at])
                if _is_value(value) and (is_chosen or values.looks_generated(value)):
                    yield headings[at], value
