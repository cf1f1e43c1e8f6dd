"""Finds the credentials in an HTTP exchange."""

import os
import re
from urllib.parse import unquote_to_bytes

from replay_mocks.exchange import Body, Headers, Request, Response, chunk_table, header
from replay_runner.trace.redaction import secret_stores, signatures, values
from replay_runner.trace.redaction.redactor import Redactor

_COOKIE = re.compile(rb'(?:^|(?<=;))([^=;]*+)(="?)([^;"]*+)')
_SESSION_COOKIE = re.compile(r"(?i)sess|sid$")
_CHECKSUM = re.compile(
    r"content-(?:md5|digest)|x-(?:amz|ms)-content-sha256|x-amz-(?:crc32|checksum-(?:crc32|sha1|sha256))"
)
_TO_A_SECRET = re.compile(rb"/secrets/[\w-]++(?::addVersion|/?\?api-version=)")
_OAUTH_CODE = re.compile(rb"(?<=[?&])code=([^&#]{16,}+)")
_TAG = re.compile(rb'"([^"]{16,}+)"')
_CHALLENGES = ("www-authenticate", "proxy-authenticate")


def _cookies(redactor: Redactor, text: bytes, *, only_first: bool) -> bytes:
    def cookie(found: re.Match[bytes]) -> bytes:
        name, value = found[1].strip().decode("latin-1"), found[3]
        if redactor.is_kept_name(name):
            return found[0]
        is_telling = redactor.is_secret_name(name) or _SESSION_COOKIE.search(name)
        if is_telling or values.looks_generated(value):
            redactor.learn_under(name, value)
        if len(value) < values.SHORTEST_SECRET:
            return found[0]
        return found[1] + found[2] + redactor.hide(value)

    return _COOKIE.sub(cookie, text, count=int(only_first))


def _header_value(redactor: Redactor, name: str, value: bytes, outbound: Request | None) -> bytes:
    if redactor.is_kept_name(name):
        return value
    redactor.scan(value)
    if name in ("cookie", "set-cookie"):
        value = _cookies(redactor, value, only_first=name == "set-cookie")
    elif value.startswith(b"AWS4-"):
        if key_id := re.search(rb"Credential=([^/]+)", value):
            redactor.learn(key_id[1])
        value = re.sub(rb"Signature=\w+", b"Signature=removed", value)
    elif outbound and (hidden := signatures.hide_in_header(redactor, name, value, outbound)):
        value = hidden
    elif name in ("location", "referer"):
        redactor.learn_parameters(value.partition(b"?")[2])
        redactor.learn_parameters(value.partition(b"#")[2])
    elif name not in _CHALLENGES and _is_credential_header(redactor, name):
        scheme, space, rest = value.partition(b" ")
        if not (space and re.fullmatch(rb"[A-Za-z-]{1,20}", scheme)):
            return redactor.hide_credential(value, name)
        hide = redactor.hide_login if scheme.lower() == b"basic" else redactor.hide_credential
        return scheme + space + hide(rest.strip(), name)
    return value


def _is_credential_header(redactor: Redactor, name: str) -> bool:
    return not name.startswith("access-control-") and redactor.is_secret_name(name)


def _headers(redactor: Redactor, headers: Headers, outbound: Request | None = None) -> Headers:
    redacted = [
        _header_value(redactor, k.lower(), v.encode("latin-1", "replace"), outbound)
        for k, v in headers
    ]
    return tuple(
        (name, redactor.clean(value).decode("latin-1"))
        for (name, _), value in zip(headers, redacted, strict=True)
    )


def _without_checksums(headers: Headers) -> Headers:
    """Blanks the checksums of a body that held a secret, since they would let a guess be tested."""
    return tuple((k, "removed" if _CHECKSUM.fullmatch(k.lower()) else v) for k, v in headers)


def redact_request(
    redactor: Redactor, request: Request, *, spare_body: bool = False, is_inbound: bool = False
) -> Request:
    url, body = os.fsencode(request.url), request.body.read()
    if url.endswith(b"/git-receive-pack") and not redactor.follows_format_1:
        # Pushed objects cannot be redacted, and the ids before them say all that is pushed.
        body = body.partition(b"0000PACK")[0] + b"0000" if b"0000PACK" in body else body
    redactor.scan(url)
    redactor.learn_url(url)
    for spelled in _OAUTH_CODE.findall(url) if is_inbound else ():
        if values.looks_generated(code := unquote_to_bytes(spelled)):
            redactor.learn_under("", code)
            redactor.vault.add_spelling(spelled, code)
    if "x-www-form-urlencoded" in header(request.headers, "content-type"):
        redactor.learn_parameters(body)
    if _TO_A_SECRET.search(url):
        redactor.learn_stored(secret_stores.in_fields(body))
    headers = _headers(redactor, request.headers, None if is_inbound else request)
    redacted = request.body
    if not spare_body and (data := redactor.data(body)) != request.body.read():
        headers, redacted = _without_checksums(headers), Body(data)
    return Request(
        method=request.method,
        url=os.fsdecode(redactor.clean(url)),
        headers=headers,
        body=redacted,
    )


def redact_lines(redactor: Redactor, head: Response, pieces: list[tuple[bytes, float]]) -> Response:
    """Returns an answer redacted whose pieces are whole lines, and empties `pieces`. It may be huge."""
    for data, _ in pieces:
        redactor.scan(data)
    for place, (data, at) in enumerate(pieces):
        pieces[place] = redactor.clean(data), at
    body, table = Body(b"".join(data for data, _ in pieces)), chunk_table(head.at, pieces)
    pieces.clear()
    return head.model_copy(update={"body": body, "chunks": table})


def redact_response(
    redactor: Redactor, head: Response, pieces: list[tuple[bytes, float]]
) -> Response:
    """Returns a response redacted. `pieces` is the decoded body."""
    headers, trailers = _headers(redactor, head.headers), _headers(redactor, head.trailers)
    if "x-www-form-urlencoded" in header(head.headers, "content-type"):
        redactor.learn_parameters(b"".join(data for data, _ in pieces))
    chunks = redactor.chunks([data for data, _ in pieces], is_answer=True)
    if chunks != [data for data, _ in pieces]:
        # A tag is often a checksum too, but the agent may send it back.
        for tag in _TAG.findall(header(headers, "etag").encode("latin-1")):
            redactor.learn(tag)
        headers = _without_checksums(_headers(redactor, headers))
    timed = [(chunk, at) for chunk, (_, at) in zip(chunks, pieces, strict=True) if chunk]
    body, table = Body(b"".join(chunks)), chunk_table(head.at, timed)
    return head.model_copy(
        update={"headers": headers, "trailers": trailers, "body": body, "chunks": table}
    )


def repeat_response(
    redactor: Redactor, head: Response, pieces: list[tuple[bytes, float]]
) -> Response | None:
    """Returns a response whose body is redacted already, or None if `pieces` are not that body."""
    body = Body(b"".join(data for data, _ in pieces))
    if body != head.body:
        return None
    headers, trailers = _headers(redactor, head.headers), _headers(redactor, head.trailers)
    redactor.repeat_answer(body.read())
    table = chunk_table(head.at, (piece for piece in pieces if piece[0]))
    pieces.clear()  # they may be huge
    return head.model_copy(
        update={"headers": headers, "trailers": trailers, "body": body, "chunks": table}
    )
