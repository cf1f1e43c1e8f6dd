"""Format 1 was redacted by fewer rules, and its traces must still match their replays."""

from replay_mocks.exchange import Body
from replay_runner.engine import redactors
from replay_runner.trace.store import Store
from tests.support.stored import exchange, write_trace

STORED = b'{"password": "Correct-Horse-Battery"}'
NEW = b'{"password": "Another-Horse-Entirely"}'


def test_a_replay_leaves_what_the_trace_holds_and_redacts_the_rest(tmp_path):
    store = Store(tmp_path / "store")
    write_trace(store, events=[exchange(1, STORED)], secret_salt=Body(bytes(32)))
    trace = store.open("run")
    assert redactors.for_replay(trace).data(STORED) != STORED
    trace.format = 1
    redactor = redactors.for_replay(trace)
    assert redactor.data(STORED) == STORED
    assert b"Another-Horse" not in redactor.data(NEW)
    assert b":password@" not in redactor.data(b"db://ann:password@host")
