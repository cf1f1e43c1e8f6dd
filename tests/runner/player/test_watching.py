"""The player passes over steps when it looks for flags, and still finds those of `replay show`."""

import random

from replay_mocks import hooks
from replay_runner.player.episode import Episode
from replay_runner.trace.events import Command
from replay_runner.trace.store import Store
from replay_runner.views.documents import trace_document
from tests.support.player import chat, numbered, request, tool_call, used, user
from tests.support.stored import write_trace


def events(draw):
    history = [user("Refund order 7.")]
    asked = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "get"}}
    for number in range(40):
        if draw.random() < 0.3:
            call = tool_call("look_up", id=f"c{number}", order=draw.randrange(4))
            yield chat(history, calls=[call], finish=draw.choice(["stop", "length"]))
            history = history[draw.random() < 0.1 :] + used(call, draw.choice(["ok", "Error: no"]))
        elif draw.random() < 0.1:
            yield Command(arguments=("sed",), changed=("calc.py",))
        else:
            yield request(
                draw.choice(["https://shop.test/orders", f"{hooks.PREFIX}tool"]),
                draw.choice([b"", b"", asked, {"name": "pay"}]),
                method=draw.choice(["GET", "GET", "POST"]),
                status=draw.choice([200, 200, 399, 400, 0]),
                ending=draw.choice(["complete", "complete", "dropped", "cancelled"]),
            )


def test_flags_and_rows_are_those_of_a_plain_reading(tmp_path):
    store, kinds = Store(tmp_path), set()
    for seed in range(25):
        name = write_trace(store, f"run{seed}", numbered(*events(random.Random(seed)))).id
        watched, unwatched = Episode(store.open(name)), Episode(store.open(name))
        list(watched.watch())
        assert list(map(vars, watched.flags)) == trace_document(store.open(name))["flags"], seed
        assert list(map(watched.row, watched.numbers)) == list(map(unwatched.row, watched.numbers))
        kinds |= {flag.kind for flag in watched.flags}
    assert len(kinds) == 5
