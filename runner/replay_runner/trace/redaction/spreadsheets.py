"""Reads the sheets of an xlsx file as CSV, in which columns can be searched."""

import contextlib
import csv
import html
import io
import re
import zipfile
from collections.abc import Iterator

_CELL = re.compile(r'<c\b(?: r="([A-Z]{1,3})\d++")?([^<>]*+)>((?:[^<]++|<(?!/?c\b))*+)')
_TEXT = re.compile(r"<[tv](?: [^<>]*+)?>([^<]*+)")
_LARGEST_PART = 256 << 20


def _text(markup: str) -> str:
    return html.unescape("".join(_TEXT.findall(markup)))


def _as_csv(sheet: str, shared: dict[str, str]) -> bytes:
    rows = [
        {
            column or f"{place:05}": shared.get(_text(inside), "")
            if 't="s"' in attributes
            else _text(inside)
            for place, (column, attributes, inside) in enumerate(_CELL.findall(row))
        }
        for row in sheet.split("</row>")
    ]
    csv.DictWriter(table := io.StringIO(), sorted(set().union(*rows))).writerows(rows)
    return table.getvalue().encode()


def sheets(data: bytes) -> Iterator[bytes]:
    """Yields nothing for any other data."""
    if not (data.startswith(b"PK") and b"xl/worksheets/" in data):
        return
    with contextlib.suppress(Exception), zipfile.ZipFile(io.BytesIO(data)) as book:  # if damaged
        parts = {
            part.filename: book.read(part).decode()
            for part in book.infolist()
            if part.file_size <= _LARGEST_PART and re.fullmatch(r"xl/.*\.xml", part.filename)
        }
        texts = parts.get("xl/sharedStrings.xml", "").split("</si>")
        shared = {str(number): _text(text) for number, text in enumerate(texts)}
        for name, part in parts.items():
            if name.startswith("xl/worksheets/"):
                yield _as_csv(part, shared)
