"""Finds the credentials in an HTTP exchange."""

import base64
import binascii
import os
import re

from replay_mocks.exchange import Body, Headers, Request, Response, chunk_table, header
from replay_runner.redaction import recognise
from replay_runner.redaction.redactor import Redactor

_COOKIE = re.compile(rb'(?:^|(?<=;))([^=;]*+)(="?)([^;"]*+)')
_SESSION_COOKIE = re.compile(r"(?i)sess|sid$")
_CHALLENGES = ("www-authenticate", "proxy-authenticate")


def _credential(redactor: Redactor, value: bytes, name: str = "") -> bytes:
    redactor.learn_under(name, value)
    return redactor.stand_in(value)


def _basic(redactor: Redactor, encoded: bytes, name: str) -> bytes:
    """Redacted inside the encoding, as the replayed agent will encode its placeholder."""
    try:
        user, colon, password = base64.b64decode(encoded, validate=True).partition(b":")
    except binascii.Error:
        return _credential(redactor, encoded, name)
    # Some services take the key as the user's name, with no password or a fixed one.
    if not password or recognise.looks_like_a_key(user):
        user = _credential(redactor, user)
    password = _credential(redactor, password)
    redacted = base64.b64encode(redactor.data(user) + colon + password)
    if redactor.vault.is_kept(encoded) or redacted == encoded:
        return encoded
    if len(encoded) < recognise.SHORTEST_SECRET:
        return redacted
    # If the agent was given it already encoded, a replay gives it that value's placeholder.
    return redactor.vault.replacements.setdefault(encoded, redacted)


def _cookies(redactor: Redactor, text: bytes, *, only_first: bool) -> bytes:
    def cookie(found: re.Match[bytes]) -> bytes:
        name, value = found[1].strip().decode("latin-1"), found[3]
        if redactor.is_kept_name(name):
            return found[0]
        is_telling = redactor.is_secret_name(name) or _SESSION_COOKIE.search(name)
        if is_telling or recognise.looks_generated(value):
            redactor.learn_under(name, value)
        if len(value) < recognise.SHORTEST_SECRET:
            return found[0]
        return found[1] + found[2] + redactor.stand_in(value)

    return _COOKIE.sub(cookie, text, count=int(only_first))


def _header_value(redactor: Redactor, name: str, value: bytes) -> bytes:
    if redactor.is_kept_name(name):
        return value
    redactor.scan(value)
    if name in ("cookie", "set-cookie"):
        value = _cookies(redactor, value, only_first=name == "set-cookie")
    elif value.startswith(b"AWS4-"):
        if key_id := re.search(rb"Credential=([^/]+)", value):
            redactor.learn(key_id[1])
        value = re.sub(rb"Signature=\w+", b"Signature=removed", value)
    elif name in ("location", "referer"):
        redactor.learn_parameters(value.partition(b"?")[2])
        redactor.learn_parameters(value.partition(b"#")[2])
    elif name not in _CHALLENGES and _is_credential_header(redactor, name):
        scheme, space, rest = value.partition(b" ")
        if not (space and re.fullmatch(rb"[A-Za-z-]{1,20}", scheme)):
            return _credential(redactor, value, name)
        hide = _basic if scheme.lower() == b"basic" else _credential
        return scheme + space + hide(redactor, rest.strip(), name)
    return value


def _is_credential_header(redactor: Redactor, name: str) -> bool:
    return not name.startswith("access-control-") and redactor.is_secret_name(name)


def _headers(redactor: Redactor, headers: Headers) -> Headers:
    values = [
        _header_value(redactor, k.lower(), v.encode("latin-1", "replace")) for k, v in headers
    ]
    return tuple(
        (name, redactor.clean(value).decode("latin-1"))
        for (name, _), value in zip(headers, values, strict=True)
    )


def redact_request(redactor: Redactor, request: Request, *, spare_body: bool = False) -> Request:
    url, body = os.fsencode(request.url), request.body.read()
    redactor.scan(url)
    redactor.learn_parameters(url.partition(b"?")[2])
    if "x-www-form-urlencoded" in header(request.headers, "content-type"):
        redactor.learn_parameters(body)
    headers = _headers(redactor, request.headers)
    redacted = request.body if spare_body else Body(redactor.data(body))
    return Request(
        method=request.method,
        url=os.fsdecode(redactor.clean(url)),
        headers=headers,
        body=redacted,
    )


def redact_response(
    redactor: Redactor, head: Response, pieces: list[tuple[bytes, float]]
) -> Response:
    """`pieces` is the decoded body."""
    headers, trailers = _headers(redactor, head.headers), _headers(redactor, head.trailers)
    if "x-www-form-urlencoded" in header(head.headers, "content-type"):
        redactor.learn_parameters(b"".join(data for data, _ in pieces))
    chunks = redactor.chunks([data for data, _ in pieces])
    timed = [(chunk, at) for chunk, (_, at) in zip(chunks, pieces, strict=True) if chunk]
    body, table = Body(b"".join(chunks)), chunk_table(head.at, timed)
    return head.model_copy(
        update={"headers": headers, "trailers": trailers, "body": body, "chunks": table}
    )
