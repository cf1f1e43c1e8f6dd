"""What a run saw of the file system, other than contents: statuses, and the order of listings."""

import contextlib
import json
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from replay_runner.base.errors import InputError


class Status(NamedTuple):
    mode: int
    size: int
    blocks: int
    links: int
    user: int
    group: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, found: os.stat_result) -> "Status":
        return cls(
            found.st_mode, found.st_size, found.st_blocks, found.st_nlink, found.st_uid,
            found.st_gid, found.st_mtime_ns, found.st_ctime_ns,
        )  # fmt: skip

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)


@dataclass
class Seen:
    """All paths are absolute, with no link before their last name."""

    statuses: dict[str, Status] = field(default_factory=dict)
    """As they were before the run changed them."""
    stubs: set[str] = field(default_factory=set)
    """The paths whose content the trace lacks. A replay gets an empty file or folder."""
    listings: dict[str, list[str]] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    """The paths that the run changed in folders of programs and libraries."""

    def dump(self, clean: Callable[[str], str]) -> bytes:
        """Returns JSON in which numbers are text, so that erasing some digits leaves it valid."""
        document = {
            "statuses": {
                clean(path): " ".join(f"{number:x}" for number in status)
                for path, status in sorted(self.statuses.items())
            },
            "stubs": sorted(map(clean, self.stubs)),
            "listings": {clean(p): list(map(clean, names)) for p, names in self.listings.items()},
            "written": sorted(map(clean, self.written)),
        }
        return os.fsencode(json.dumps(document, ensure_ascii=False, separators=(",", ":")))

    @classmethod
    def load(cls, data: bytes) -> "Seen":
        if not data:
            return cls()
        try:
            document = json.loads(os.fsdecode(data))
            listings = {p: list(map(str, names)) for p, names in document["listings"].items()}
            seen = cls({}, set(document["stubs"]), listings, set(document["written"]))
            for path, numbers in document["statuses"].items():
                with contextlib.suppress(ValueError):
                    seen.statuses[path] = Status(*(int(number, 16) for number in numbers.split()))
            if all(map(is_plain_path, (*seen.statuses, *seen.stubs, *listings, *seen.written))):
                return seen
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise InputError("the trace's list of paths cannot be read. Record the run again.")


def is_plain_path(path: str) -> bool:
    is_absolute = path.startswith("/") and not path.startswith("//")
    return is_absolute and path == os.path.normpath(path) and "\0" not in path


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def as_stored(path: str, workspace: str) -> str:
    """Returns a path as a trace names it: relative in the workspace, and absolute outside it."""
    return path.removeprefix(f"{workspace}/")


def parents(path: str) -> list[str]:
    """Returns the folders above a path, the nearest first, without the root."""
    found = []
    while path := path.rpartition("/")[0]:
        found.append(path)
    return found
