"""Logins by SCRAM that are bound to the server's certificate.

libpq signs the certificate that it sees, and the real server refuses a signature over ours. So such
a login ends here, and a second one, bound to the real certificate, goes to the server. That needs the
password: one of the agent's known secrets, or else what the client gives when it is asked outright.
"""

import base64
import hashlib
import hmac
import os
from collections.abc import Iterable

from replay_mocks.protocols.postgres.messages import authentication, frame

BOUND, UNBOUND = b"SCRAM-SHA-256-PLUS", b"SCRAM-SHA-256"
OK, ASKS_OUTRIGHT, OFFER, CONTINUE, FINAL = 0, 3, 10, 11, 12
_ITERATIONS = 4096


def chosen_in(payload: bytes) -> tuple[bytes, bytes]:
    """Returns the mechanism that a client has chosen, and its first message."""
    mechanism, _, rest = payload.partition(b"\0")
    return mechanism, rest[4:]


class Challenge:
    """The server's part, for a server that has only guesses at the password."""

    def __init__(self, client_first: bytes) -> None:
        self._bare, self._salt = client_first.split(b",", 2)[2], os.urandom(16)
        nonce = self._bare.partition(b",r=")[2].partition(b",")[0] + os.urandom(12).hex().encode()
        self._first = b"r=%b,s=%b,i=%d" % (nonce, base64.b64encode(self._salt), _ITERATIONS)
        self.message = authentication(CONTINUE, self._first)

    def solve(self, client_final: bytes, guesses: Iterable[bytes]) -> tuple[bytes, bytes] | None:
        """Returns the guess that the client has proved, and the message that ends its login."""
        rest, _, proof = client_final.rpartition(b",p=")
        signed = b",".join([self._bare, self._first, rest])
        for guess in guesses:
            salted = hashlib.pbkdf2_hmac("sha256", guess, self._salt, _ITERATIONS)
            client_key, server_key = (
                hmac.digest(salted, name, "sha256") for name in (b"Client Key", b"Server Key")
            )
            mask = hmac.digest(hashlib.sha256(client_key).digest(), signed, "sha256")
            if base64.b64encode(bytes(map(int.__xor__, client_key, mask))) == proof:
                signature = base64.b64encode(hmac.digest(server_key, signed, "sha256"))
                return guess, authentication(FINAL, b"v=" + signature)
        return None


class Login:
    """The client's part, towards the real server."""

    def __init__(self, password: bytes, certificate: bytes) -> None:
        from scramp import ScramClient  # only a recording needs it
        from scramp.core import CBindData

        bound = certificate and ("tls-server-end-point", bytes(CBindData.from_der(certificate)))
        mechanism = BOUND if bound else UNBOUND
        self._client = ScramClient([mechanism.decode()], "-", password.decode(), bound or None)
        first = self._client.get_client_first().encode()
        self.message = frame(b"p", mechanism + b"\0" + len(first).to_bytes(4) + first)

    def prove(self, server_first: bytes) -> bytes:
        self._client.set_server_first(server_first.decode())
        return frame(b"p", self._client.get_client_final().encode())

    def check(self, server_final: bytes) -> None:
        """Raises unless the server has shown that it knows the password too."""
        self._client.set_server_final(server_final.decode())
