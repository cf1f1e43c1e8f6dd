"""Takes out of a request's headers what the agent worked out with a key.

A signature would let a guess at the key be tested, and a replay, which has a stand-in for the key,
makes another. The rest of such a header stays, and is compared.
"""

import base64
import contextlib
import hmac
import os
import re
from collections.abc import Iterator

from replay_mocks.codecs import lazy
from replay_mocks.exchange import Request
from replay_mocks.matching.fields import split_url
from replay_runner.trace.redaction import values
from replay_runner.trace.redaction.learner import Learner
from replay_runner.trace.redaction.vault import UNCHECKED

_IN_AUTHORIZATION = lazy.compile(
    rb"""(?ix)
    (\A(?:SharedKey(?:Lite)?|AWS|OSS)\ [^:\s]++:)(\S++)
    | (\Atype%3D\w++%26ver%3D[\d.]++%26sig%3D)(\S++)
    | ((?<![a-z])(?:sig|signature|response|cnonce|mac)="?)([^\s",&]++)
    """
)
_WITH_PARAMETERS = lazy.compile(
    rb"(?i)(?:OAuth|Digest|Hawk|Signature|SharedAccessSignature|[\w-]*HMAC[\w-]*) ++[\w-]++=[^=]"
    rb"|(?:SharedKey(?:Lite)?|AWS|OSS) [^:\s]++:|type%3D"
)
_SIGNATURE_HEADER = lazy.compile(r"(?:.*-)?(?:signature|sign|hmac)(?:-sha)?-?\d*")
_SIGNATURE = lazy.compile(rb"[\w+/-]{20,}+=*+")
_RECIPE = lazy.compile(r"<(sha1|sha256|sha512) (hex|base64) by (\S++)( hex| base64)? ([\w.:, ]++)>")
_TIME = lazy.compile(r"\b\d{10}(?:\d{3})?(?:\.\d++)?\b")
_HASHES = {40: "sha1", 28: "sha1", 64: "sha256", 44: "sha256", 128: "sha512", 88: "sha512"}
"""By the length of the signature, in hexadecimal or in base64."""


def hide_in_header(learner: Learner, name: str, value: bytes, request: Request) -> bytes:
    """Returns nothing for a header that holds no signature. `name` is in lower case."""

    def in_authorization(found: re.Match[bytes]) -> bytes:
        group = found.lastindex or 0
        return found[group - 1] + learner.hide(found[group], signer="")

    def by_itself(found: re.Match[bytes]) -> bytes:
        if not values.looks_generated(found[0]):
            return found[0]
        return learner.hide(found[0], signer=_signer(learner, found[0], request))

    if name.endswith("authorization") and _WITH_PARAMETERS.match(value):
        return _IN_AUTHORIZATION.sub(in_authorization, value)
    return _SIGNATURE.sub(by_itself, value) if _SIGNATURE_HEADER.fullmatch(name) else b""


def recipes_for(learner: Learner, request: Request) -> dict[str, str]:
    """Maps each HMAC in a caller's headers, if a known key made it, to a text that says how."""
    recipes = {}
    for name, value in request.headers:
        is_signed = _SIGNATURE_HEADER.fullmatch(name.lower())
        for signature in _SIGNATURE.findall(value.encode("latin-1")) if is_signed else ():
            if (signer := _signer(learner, signature, request)) != UNCHECKED:
                spelling = "base64" if signature.endswith(b"=") else "hex"
                recipes[signature.decode()] = f"<{_HASHES[len(signature)]} {spelling} by {signer}>"
    return recipes


def signed_by_recipe(request: Request) -> Request:
    """Puts signatures in the place of those texts, in which the keys are stand-ins by now."""

    def sign(recipe: re.Match[str]) -> str:
        algorithm, spelling, text, encoding, form = recipe.groups()
        key = dict(_spellings(text.encode("latin-1"))).get(encoding or "", b"")
        message = next((message for name, message in _messages(request) if name == form), b"")
        digest = hmac.digest(key, message, algorithm)
        return digest.hex() if spelling == "hex" else base64.b64encode(digest).decode()

    headers = tuple((name, _RECIPE.sub(sign, value)) for name, value in request.headers)
    return request.model_copy(update={"headers": headers})


def _messages(request: Request) -> Iterator[tuple[str, bytes]]:
    """Yields the texts that webhooks and exchanges commonly sign, each with a name."""
    body, target = request.body.read(), os.fsencode(request.method + split_url(request.url)[1])
    yield "body", body
    for time in map(str.encode, _TIME.findall(" ".join(value for _, value in request.headers))[:2]):
        yield "time.body", b"%b.%b" % (time, body)
        yield "v0:time:body", b"v0:%b:%b" % (time, body)
        yield "time, body", time + body
        yield "time, target, body", time + target + body


def _keys(learner: Learner) -> Iterator[tuple[str, bytes]]:
    """Yields each secret after its placeholder, also decoded, as services hand out binary keys."""
    for placeholder, key in learner.vault.keys_to_try():
        yield from ((placeholder.decode() + how, decoded) for how, decoded in _spellings(key))


def _spellings(key: bytes) -> Iterator[tuple[str, bytes]]:
    yield "", key
    with contextlib.suppress(ValueError):
        yield " hex", bytes.fromhex(key.decode())
    with contextlib.suppress(ValueError):
        yield " base64", base64.b64decode(key.removeprefix(b"whsec_"))


def _signer(learner: Learner, signature: bytes, request: Request) -> str:
    """Returns the placeholder of the key and the name of the text, if this is an HMAC of that."""
    algorithm = _HASHES.get(len(signature), "")
    for form, message in _messages(request) if algorithm else ():
        for placeholder, key in _keys(learner):
            digest = hmac.digest(key, message, algorithm)
            if signature.lower() == digest.hex().encode() or signature == base64.b64encode(digest):
                return f"{placeholder} {form}"
    return UNCHECKED
