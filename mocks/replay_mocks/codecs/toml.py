"""Reads a TOML file, with errors that say what to correct."""

import re
import tomllib
from typing import Any


class TomlError(Exception):
    """Its text goes on from the file's name, and ends with the remedy."""


def parse(data: bytes) -> dict[str, Any]:
    try:
        text = re.sub("\r\n?", "\n", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TomlError(f", line {line}, is not UTF-8. Save the file as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise TomlError(f" is not valid TOML: {error}. Correct that line.") from None
    except RecursionError:
        raise TomlError(" nests its values too deeply. Flatten them.") from None
