"""Reads an xlsx file's sheets as cells, so that a change is named by its cell and a time may bind.

The XML is cut and not parsed, so that all of its markup is still compared.
"""

import re
from collections.abc import Mapping
from datetime import datetime, timedelta

_SHEET = re.compile(r"xl/worksheets/[^/]+\.xml")
_STRINGS, _STYLES = "xl/sharedStrings.xml", "xl/styles.xml"
_CELL = re.compile(r'(?=<c r="[A-Z]{1,3}\d{1,7}")')
_ANY_CELL = re.compile(r"[<:]c[\s>]")
_VALUE = re.compile(r"(?<=<v>)[^<]*+(?=</v>)|(?<=<is><t>)[^<]*+(?=</t></is>)")
_PLAIN_STRING = re.compile(r"<t>([^<]*)</t></si>")
_STRING_COUNTS = re.compile(r' (?:count|uniqueCount)="\d+"')
_BUILT_IN_DATES = {*map(str, range(14, 23)), "45", "46", "47"}
_DAY_ZERO = datetime(1899, 12, 30)
_SERIAL_DATE = re.compile(r"\d{5}(?:\.\d{1,20})?")


def _attribute(tag: str, name: str) -> str:
    found = re.search(rf' {name}="([^"]*)"', tag)
    return found[1] if found else ""


def _date_styles(styles: str) -> set[str]:
    """Returns the numbers of the styles that show a number as a date."""
    formats = set(_BUILT_IN_DATES)
    for tag in re.findall(r"<numFmt [^<>]*", styles):
        if re.match(r"(?i)[ymdhs]{1,4}[-/.: ][ymdhs]", _attribute(tag, "formatCode")):
            formats.add(_attribute(tag, "numFmtId"))
    tags = re.findall(r"<xf\b[^<>]*", styles.partition("<cellXfs")[2].partition("</cellXfs>")[0])
    return {str(n) for n, tag in enumerate(tags) if _attribute(tag, "numFmtId") in formats}


class _Workbook:
    def __init__(self, texts: Mapping[str, str]) -> None:
        body, closing, rest = texts.get(_STRINGS, "").partition("</sst>")
        head, *strings = body.split("<si>")
        self._around_strings = _STRING_COUNTS.sub("", head) + closing + rest
        self._strings = {str(number): text for number, text in enumerate(strings)}
        self._unused = dict(self._strings)
        self._date_styles = _date_styles(texts.get(_STYLES, ""))

    def cells(self, sheet: str) -> dict[str, object] | None:
        head, *pieces = _CELL.split(sheet)
        cells = {piece.split('"', 2)[1]: self._cell(piece) for piece in pieces}
        # A shared string is compared in its cells, so no cell may be missed.
        is_whole = len(cells) == len(_ANY_CELL.findall(sheet))
        return {"markup": head, **cells} if is_whole else None

    def _cell(self, piece: str) -> dict[str, str]:
        """`piece` is a cell, and what follows it up to the next."""
        if not (found := _VALUE.search(piece)):
            return {"markup": piece}
        tag, value = piece.partition(">")[0], found[0]
        kind = _attribute(tag, "t")
        is_date = kind in ("", "n") and _attribute(tag, "s") in self._date_styles
        if kind == "s" and value in self._strings:
            self._unused.pop(value, None)
            plain = _PLAIN_STRING.fullmatch(self._strings[value])
            value = plain[1] if plain else self._strings[value]
        elif is_date and _SERIAL_DATE.fullmatch(value):
            value = (_DAY_ZERO + timedelta(float(value))).isoformat(timespec="microseconds")
        return {"value": value, "markup": piece[: found.start()] + piece[found.end() :]}

    def other_strings(self) -> dict[str, object]:
        return {"markup": self._around_strings, "unused": list(self._unused.values())}


def by_cell(members: Mapping[str, bytes]) -> dict[str, object]:
    """Returns what takes the place of a zip's sheets and shared strings. Empty if it has none."""
    names = list(filter(_SHEET.fullmatch, members))
    try:
        texts = {n: members[n].decode() for n in (*names, _STRINGS, _STYLES) if n in members}
    except UnicodeDecodeError:
        return {}
    workbook = _Workbook(texts)
    sheets = {name: workbook.cells(texts[name]) for name in names}
    is_read = names and None not in sheets.values()
    return {**sheets, _STRINGS: workbook.other_strings()} if is_read else {}
