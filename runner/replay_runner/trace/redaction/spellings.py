"""The forms that a text takes in URLs, JSON and HTML."""

import html
import json
import re
from collections.abc import Iterator
from urllib.parse import quote_from_bytes, unquote_to_bytes

_ESCAPE = re.compile(rb"\\(?<!\\\\)\\*+(?:u([0-9a-fA-F]{4})|([nrtbf]))")


def spellings(value: bytes) -> list[bytes]:
    """Returns a value's forms, with repeats, so that the lists of two values line up."""
    text = value.decode("utf-8", "surrogateescape")
    in_urls = [quote_from_bytes(value, safe) for safe in ("", "/", "!*'()")]
    in_urls += [re.sub("%..", lambda found: found[0].lower(), form) for form in in_urls]
    in_urls += [form.replace("%20", "+") for form in in_urls]
    in_json = [json.dumps(text, ensure_ascii=only)[1:-1] for only in (True, False)]
    in_json += [form.replace("/", "\\/") for form in in_json]
    in_json += [re.sub("[<>&]", _escaped, form) for form in in_json]
    in_json += [re.sub("[<>&+']", _escaped, form).replace("u002b", "u002B") for form in in_json[:2]]
    in_json += [json.dumps(form, ensure_ascii=False)[1:-1] for form in in_json]
    forms = [text, html.escape(text), *in_urls, *in_json]
    return [form.encode("utf-8", "surrogateescape") for form in forms]


def paired(old: bytes, new: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yields each form of `old` with the same form of `new`."""
    return zip(spellings(old), spellings(new), strict=True)


def _escaped(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"


def _unescaped(found: re.Match[bytes]) -> bytes:
    return chr(int(found[1], 16)).encode(errors="replace") if found[1] else b"\n"


def readings(data: bytes) -> set[bytes]:
    """What the data says with its escapes undone. A plus sign may be a space, or itself."""
    data = _ESCAPE.sub(_unescaped, data)
    return {unquote_to_bytes(data), unquote_to_bytes(data.replace(b"+", b" "))}


def cased_like(model: bytes, text: bytes) -> bytes:
    """Returns `text` in the case of `model`, so that spellings that differ in case still do."""
    letters = ((model[n : n + 1], text[n : n + 1]) for n in range(len(text)))
    return b"".join(
        b.upper() if a.isupper() else b.lower() if a.islower() else b for a, b in letters
    )


def without_json_escapes(data: bytes) -> bytes:
    """Undoes JSON's escapes, also in a text that was escaped more than once."""
    return re.sub(rb'\\++(["/])', rb"\1", _ESCAPE.sub(_unescaped, data))
