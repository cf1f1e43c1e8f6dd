"""TOML as editors save it, and as people paste it."""

import codecs
import re
import tomllib
import unicodedata
from typing import Any

_PLACE = re.compile(r"at line (\d+), column (\d+)")


class TomlError(Exception):
    """Bad TOML. The text goes on from the file's name, and ends with the remedy."""


def parse(data: bytes) -> dict[str, Any]:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = re.sub("\r\n?", "\n", data.decode("utf-16" if is_wide else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TomlError(f", line {line}, is not UTF-8. Save the file as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise TomlError(f" is not valid TOML: {error}. {_remedy(text, str(error))}") from None
    except RecursionError:
        raise TomlError(" nests its values too deeply. Flatten them.") from None


def _remedy(text: str, problem: str) -> str:
    """Returns advice on a syntax error. It does not quote the line, which may hold a password."""
    if place := _PLACE.search(problem):
        rest = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :]
        if rest.startswith("```"):
            return "Take out the Markdown fence."
        if not rest[:1].isascii():
            name = unicodedata.name(rest[0], f"U+{ord(rest[0]):04X}").lower()
            return f"There is a {name} there: type it again in plain ASCII."
    return "Correct that line."
