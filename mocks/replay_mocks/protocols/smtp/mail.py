"""A mail as JSON: its headers and its parts, decoded, and without what a mailer makes up for each."""

import contextlib
import io
import re
import zipfile
from email import errors, header, message_from_bytes, utils
from email.message import Message
from typing import Any

from replay_mocks.codecs.byte_text import to_text

_BOUNDARY = re.compile(r';\s*boundary=(?:"[^"]*"|[^;\s]*)', re.IGNORECASE)
# What email.utils.make_msgid joins: hundredths of a second, a process id and a random number.
_MADE_UP_ID = re.compile(r"(?<=<)\d{12}\.\d{1,7}\.\d{1,20}(?=[.@])")
_DEEPEST = 30
_LARGEST_UNPACKED = 1 << 28


def _header(name: str, raw: str) -> str:
    text = re.sub(r"\r?\n(?=[ \t])", "", to_text(raw.encode("utf-8", "surrogateescape")))
    with contextlib.suppress(ValueError, LookupError, errors.MessageError):
        if name == "date":  # in this form, a time can bind
            return utils.parsedate_to_datetime(text).isoformat()
        if "=?" in text:
            text = str(header.make_header(header.decode_header(text)))
    text = to_text(text.encode(errors="replace")) if "=?" in raw else text
    return _BOUNDARY.sub("", text) if name == "content-type" else text


def _members(data: bytes) -> dict[str, str]:
    """Returns the files in a zip archive, such as a workbook. Its own bytes hide secrets and hold times."""
    with (
        contextlib.suppress(Exception),
        zipfile.ZipFile(io.BytesIO(data)) as archive,
    ):  # if it is one
        listed = archive.infolist()
        is_small = sum(member.file_size for member in listed) <= _LARGEST_UNPACKED
        if data.startswith(b"PK") and is_small and len(set(archive.namelist())) == len(listed):
            return {member.filename: to_text(archive.read(member)) for member in listed}
    return {}


def _part(message: Message, ids: dict[str, str], depth: int) -> dict[str, Any]:
    def steady(text: str) -> str:
        return _MADE_UP_ID.sub(lambda id: ids.setdefault(id[0], f"made-up-{len(ids) + 1}"), text)

    headers: dict[str, list[str]] = {}
    for name, raw in message.raw_items():
        text = _header(name.lower(), raw)
        is_own_id = name.lower() in ("message-id", "content-id")
        headers.setdefault(name.lower(), []).append(steady(text) if is_own_id else text)
    part: dict[str, Any] = {"headers": {k: v[0] if len(v) == 1 else v for k, v in headers.items()}}
    if not message.is_multipart() or depth > _DEEPEST:
        data = message.as_bytes() if message.is_multipart() else message.get_payload(decode=True)
        data = data if isinstance(data, bytes) else b""
        if members := _members(data):
            return part | {"members": members}
        content = to_text(data)
        if message.get_content_maintype() == "text":
            content = re.sub(r"(?<=cid:)[\d.]+\d", lambda id: steady(f"<{id[0]}@")[1:-1], content)
        return part | {"content": content}
    around = (message.preamble or "") + (message.epilogue or "")
    if around.strip():
        part["around"] = to_text(around.encode("utf-8", "surrogateescape"))
    inner = (each for each in message.get_payload() if isinstance(each, Message))
    return part | {"parts": [_part(each, ids, depth + 1) for each in inner]}


def fields_of(data: bytes) -> dict[str, Any]:
    return _part(message_from_bytes(data), {}, 0)
