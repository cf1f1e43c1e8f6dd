"""Names that an installed agent makes up for its own sessions, tasks and scratch files."""

import re
from collections.abc import Sequence

_WORD = re.compile(r"([A-Za-z0-9]+)")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PIECE = re.compile(rf"({_UUID.pattern}|[A-Za-z0-9]+)")
_SHORTEST = 4
DEVICE_ID = r"(?:(?<=device_id\":\")|(?<=device_id\\\":\\\"))[0-9a-f]{64}(?!\w)"


def pattern(starts: Sequence[str]) -> str:
    """Matches a path that begins in one of these ways, or the id of the agent's installation."""
    paths = "|".join(map(re.escape, starts))
    return rf"(?<![\w./-])(?:{paths})(?![A-Za-z0-9])[\w./-]*(?<!\.)|{DEVICE_ID}"


def changed_pieces(old: str, new: str) -> list[tuple[str, str, str, str]] | None:
    """Returns each pair of differing words, then the two file names that hold them.

    None unless the paths have one shape, as two draws of one generator have.
    """
    olds, news = old.split("/"), new.split("/")
    if len(olds) != len(news):
        return None
    changed = []
    for names in zip(olds, news, strict=True):
        old_pieces, new_pieces = map(_PIECE.split, names)
        if old_pieces[::2] != new_pieces[::2]:
            return None
        for was, now in zip(old_pieces[1::2], new_pieces[1::2], strict=True):
            if was != now and (len(was) != len(now) or len(was) < _SHORTEST):
                return None
            changed += [(was, now, *names)] if was != now else []
    return changed


def put_back(text: str, recorded_names: dict[str, str]) -> str:
    return _WORD.sub(lambda word: recorded_names.get(word[0], word[0]), text)
