"""Finds the column of a number in a CSV table, whose heading says what the number is."""

import re
from typing import NamedTuple

_DELIMITERS = ",\t;|"
_QUOTED = re.compile(r'"[^"]*"')
_LONGEST_HEADING = 4096


class Cell(NamedTuple):
    heading: str
    """Empty if the table has none."""


def _cells(line: str, delimiter: str) -> list[str]:
    return _QUOTED.sub(lambda cell: cell[0].replace(delimiter, " "), line).split(delimiter)


def cell_at(table: str, line: str, start: int, end: int) -> Cell | None:
    """Returns the cell that this part of a line fills, if the line is a row of the table."""
    if len(line) > _LONGEST_HEADING:
        return None
    first = table[:_LONGEST_HEADING].partition("\n")[0]
    for delimiter in (each for each in _DELIMITERS if each in line):
        headings, before = _cells(first, delimiter), _cells(line[:start], delimiter)
        after = line[end:].partition(delimiter)[0]
        is_whole = not (before[-1] + after).strip(' "\r')
        if is_whole and len(headings) == len(_cells(line, delimiter)) >= len(before):
            heading = headings[len(before) - 1].strip(' "\r\ufeff')
            return Cell(heading if heading[:1].isalpha() else "")
    return None
