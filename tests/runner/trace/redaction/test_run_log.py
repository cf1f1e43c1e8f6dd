import asyncio
import json

import pytest

from replay_mocks.exchange import Body, SocketMessage
from replay_runner.base.config import RedactSettings
from replay_runner.engine.log import RunLog
from replay_runner.trace.events import Exit, Http
from replay_runner.trace.redaction.redactor import Redactor
from replay_runner.trace.store import Store
from tests.support.stored import exchange, leaks, run_entry, stored_bytes

KEY = "q7Lm2Xv9Rt4Kp8Zs1Wd6"


@pytest.fixture
def logged(tmp_path):
    def run(act, status=0):
        async def main():
            log = RunLog(Store(tmp_path).create("run"), Redactor(b"salt", RedactSettings()))
            log.append(run_entry())
            act(log)
            log.exit(Exit(status=status))
            log.close()

        asyncio.run(main())
        trace = Store(tmp_path).open("run")
        trace.verify()
        return trace

    return run


@pytest.mark.parametrize("name", ["stdin", "stdout", "stderr"])
def test_secrets_that_are_written_a_byte_at_a_time(logged, tmp_path, name):
    lines, body = f"{KEY[::-1]}\nsecond-line-22", "Zm9vYmFy1+/A" * 5
    text = (
        f"a sk-{KEY}\nb {lines} c\n-----BEGIN PRIVATE KEY-----\n{body}\n-----END PRIVATE KEY-----"
    )

    def act(log):
        log.redactor.learn_variables([("PASSWORD", lines)])
        for letter in text:
            log.stream(name, letter.encode())
            log.next_step()

    assert b"\nb REPLAY_SECRET_PASSWORD c\n" in logged(act).stream_bytes(name)
    assert not leaks(stored_bytes(tmp_path), [KEY, *lines.split(), body])


def test_a_key_in_the_deltas_of_a_websocket(logged):
    messages = tuple(
        SocketMessage(sender="server", type="text", body=Body(json.dumps({"delta": d}).encode()))
        for d in ("is sk-", KEY[:9], KEY[9:], ".")
    )
    trace = logged(lambda log: log.append(exchange(1).model_copy(update={"messages": messages})))
    text = "".join(json.loads(m.body.read())["delta"] for m in trace.of_type(Http)[0].messages)
    assert text.startswith("is REPLAY_SECRET_") and len(text) == len("is REPLAY_SECRET_.") + 12


def test_each_late_secret_is_a_chained_erasure(logged, tmp_path):
    secrets = [KEY, "pässwörd-1234"]

    def act(log):
        header = ("X-Note", secrets[1].encode().decode("latin-1"))
        log.append(
            exchange(1, " ".join(secrets).encode(), url=f"http://h/{KEY}", headers=(header,))
        )
        for secret in secrets:
            log.redactor.learn(secret.encode())
            log.scrub()

    trace = logged(act)
    request = trace.of_type(Http)[0].request
    first, second = request.body.read().decode().split()
    assert (request.url, request.headers[0][1]) == (f"http://h/{first}", second)
    assert len(trace.erasures) == 2 and not leaks(stored_bytes(tmp_path), [KEY, "rd-1234"])


@pytest.mark.parametrize(
    ("stderr", "name"),
    [
        ("Traceback (most recent call last):\n  File 'a'\n    x\nKeyError: 1\nmore\n", "KeyError"),
        ("Traceback (m):\n  a\nA: 1\n\nDuring x:\n\nTraceback (m):\n  b\npkg.B\n", "pkg.B"),
        ("  + Exception Group Traceback (m):\n  |   a\n  | ExceptionGroup: x\n", "ExceptionGroup"),
        ("a.js:1\nTypeError: bad\nsecond line\n    at f (a.js:1)\n", "TypeError"),
        ("Error\n" * 10_000 + " Traceback x\n" * 100, ""),
    ],
    ids=range(5),
)
def test_the_exception_is_read_from_stderr(logged, stderr, name):
    assert logged(lambda log: log.stream("stderr", stderr.encode()), 1).exit.exception == name
