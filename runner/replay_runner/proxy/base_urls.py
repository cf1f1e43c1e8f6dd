"""How a base URL of `replay gateway` stands for an upstream's, in a recording and in a replay."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urljoin

_TARGET = re.compile(r"(?:/token=([^/?]*))?/?([^/?]*)(.*)", re.DOTALL)


class Target(NamedTuple):
    """A request target of the form `/token=TOKEN/NAME/REST`, where the token may be left out."""

    token: str
    name: str
    rest: str

    @classmethod
    def parse(cls, target: str) -> "Target":
        found = _TARGET.fullmatch(target)
        assert found
        return cls(*found.groups(""))

    @property
    def prefix(self) -> str:
        return f"/token={self.token}/{self.name}" if self.token else f"/{self.name}"

    def beneath(self, path: str) -> str:
        """The target on the upstream, whose own base is `path`."""
        target = path + self.rest
        return target if target.startswith("/") else f"/{target}"


def redirected(
    headers: Iterable[tuple[str, str]], asked: str, upstream: str, prefix: str
) -> list[tuple[str, str]]:
    """Rewrites a redirect within the upstream, so that it leads back through the base URL."""

    def location(value: str) -> str:
        try:
            url = urljoin(asked, value)
        except ValueError:
            return value
        return prefix + url.removeprefix(upstream) if url.startswith(f"{upstream}/") else url

    return [(k, location(v) if k.lower() == "location" else v) for k, v in headers]
