"""Multipart bodies, split into their parts."""

import re
from dataclasses import dataclass

_BOUNDARY = re.compile(r';\s*boundary=(?:"([^"]+)"|([^;\s]+))', re.IGNORECASE)
_NAME = re.compile(r';\s*name=(?:"([^"]*)"|([^;\s]+))', re.IGNORECASE)


@dataclass(frozen=True)
class Part:
    name: str
    headers: dict[str, str]
    content: bytes


def without_boundary(content_type: str) -> str:
    return _BOUNDARY.sub("", content_type)


def parse(content_type: str, body: bytes) -> list[Part] | None:
    """Returns the parts, or None unless every byte is accounted for, so that no change can hide."""
    found = _BOUNDARY.search(content_type)
    if not found:
        return None
    delimiter = b"\r\n--" + (found[1] or found[2]).encode("latin-1", "replace")
    before, *sections = (b"\r\n" + body).split(delimiter)
    if before.strip() or not sections or sections.pop().strip() != b"--":
        return None
    parts = []
    for section in sections:
        head, separator, content = section.partition(b"\r\n\r\n")
        padding, *lines = head.decode("utf-8", "surrogateescape").split("\r\n")
        fields = (line.partition(":") for line in lines)
        headers = {name.lower(): value.strip() for name, _, value in fields}
        if not separator or padding.strip() or len(headers) != len(lines):
            return None
        name = _NAME.search(headers.get("content-disposition", ""))
        parts.append(Part((name[1] or name[2] or "") if name else "", headers, content))
    return parts
