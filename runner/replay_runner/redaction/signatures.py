"""Takes out of a request's headers what the agent worked out with a key.

A signature would let a guess at the key be tested, and a replay, which has a stand-in for the key,
makes another. The rest of such a header stays, and is compared.
"""

import re

from replay_runner.redaction import values
from replay_runner.redaction.learner import Learner

_IN_AUTHORIZATION = re.compile(
    rb"""(?ix)
    (\A(?:SharedKey(?:Lite)?|AWS|OSS)\ [^:\s]++:)(\S++)
    | (\Atype%3D\w++%26ver%3D[\d.]++%26sig%3D)(\S++)
    | ((?<![a-z])(?:sig|signature|response|cnonce|mac)="?)([^\s",&]++)
    """
)
_WITH_PARAMETERS = re.compile(
    rb"(?i)(?:OAuth|Digest|Hawk|Signature|SharedAccessSignature|[\w-]*HMAC[\w-]*) ++[\w-]++=[^=]"
    rb"|(?:SharedKey(?:Lite)?|AWS|OSS) [^:\s]++:|type%3D"
)
_SIGNATURE_HEADER = re.compile(r"(?:.*-)?(?:signature|sign|hmac)(?:-sha)?-?\d*")
_SIGNATURE = re.compile(rb"[\w+/-]{20,}+=*+")


def hide_in_header(learner: Learner, name: str, value: bytes) -> bytes:
    """Returns nothing for a header that holds no signature. `name` is in lower case."""

    def hidden(signature: bytes) -> bytes:
        return learner.hide(signature, is_signature=True)

    if name.endswith("authorization") and _WITH_PARAMETERS.match(value):
        return _IN_AUTHORIZATION.sub(
            lambda found: found[(found.lastindex or 0) - 1] + hidden(found[found.lastindex or 0]),
            value,
        )
    if _SIGNATURE_HEADER.fullmatch(name):
        return _SIGNATURE.sub(
            lambda s: hidden(s[0]) if values.looks_generated(s[0]) else s[0], value
        )
    return b""
