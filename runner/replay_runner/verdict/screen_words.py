"""Splits a terminal's text into the words by which two screens are compared."""

import re

_WORD = re.compile(r"-?\d+(?:[.,:]\d+)*|[^\W\d]+")

type Words = tuple[str, ...]


def words_of(text: str) -> Words:
    return tuple(_WORD.findall(text))
