"""Knows the words that a project's code and paths use, which redaction must leave alone."""

import os
import re
from collections.abc import Callable, Iterable
from functools import cached_property

from replay_runner.trace.redaction import values
from replay_runner.trace.snapshot import Content

_CODE_SUFFIX = re.compile(
    r"\.(?:pyi?|ipynb|[cm]?[jt]sx?|go|rs|rb|php|java|kts?|scala|swift|cs|[ch](?:pp)?|cc|lua|pl|sh)\Z"
)
_ONLY_WORDS = bytes(byte if re.match(rb"\w", bytes([byte])) else 32 for byte in range(256))


def is_code(path: str) -> bool:
    return bool(_CODE_SUFFIX.search(path))


class ProjectWords:
    def __init__(
        self, contents: Callable[[], Iterable[Content]] = tuple, folders: Iterable[str] = ()
    ) -> None:
        """`contents` is called once, if a secret that is a word turns up."""
        self._contents = contents
        self._folders = {name for folder in folders for name in os.fsencode(folder).split(b"/")}

    def __deepcopy__(self, _: object) -> "ProjectWords":
        return self

    @cached_property
    def _words(self) -> tuple[set[bytes], set[bytes]]:
        """The words of the code, and the names in the paths."""
        words: set[bytes] = set()
        names = set(self._folders)
        for item, data in self._contents():
            if not item.is_outside:
                names.update(name.partition(b".")[0] for name in os.fsencode(item.path).split(b"/"))
                words.update(data.translate(_ONLY_WORDS).split() if is_code(item.path) else ())
        for name in names:
            words.update(name.translate(_ONLY_WORDS).split())
        return words, names

    def __contains__(self, value: bytes) -> bool:
        """Whether the project uses a word. Several together count only as a file's or a folder's name."""
        if values.is_plain(value):
            return value in self._words[0] or value in self._words[1]
        if re.fullmatch(rb"[^\0-@]++(?: [^\0-@]++)++", value):  # a phrase, such as a form's label
            code = (data for item, data in self._contents() if is_code(item.path))
            return value in self._folders or any(value in data for data in code)
        return value in self._folders or (
            values.is_made_of_words(value) and value in self._words[1]
        )
