"""Each quick way of decoding gives what the plain way gives."""

import json
import random

import pytest

from replay_runner.calls.providers import histories, openai_chat
from replay_runner.calls.providers.decode import decode, recognise
from replay_runner.calls.providers.memory import Memory
from replay_runner.calls.providers.streams import unframe_any, unframe_tidy
from replay_runner.views.conversation import Turn
from tests.support.modelcalls import REQUESTS, exchange, sse

TEXTS = ["Hi", "", "é ☃ 😀", '"messages": [', "]}", "\\", "a\nb", "\u2028"]
JUNK = [None, True, 1, 12, 1.0, "", "x", [], [{}], {}, {"role": 1}, {"role": []}]
DAMAGE = [b"", b",", b"]", b"}", b'"', b"1", b" ", b"\n", b"\r", b"\xff", b"\\ud800", b"\n\n"]


def damaged(data, draw):
    place = draw.choice([0, len(data), *draw.choices(range(len(data) + 1), k=6)])
    return data[:place] + draw.choice(DAMAGE) + data[place + draw.choice([0, 0, 1, 9999]) :]


def item(draw):
    if draw.random() < 0.03:
        return draw.choice(JUNK)
    text, role = draw.choice(TEXTS), draw.choice(["system", "user", "assistant", "tool"])
    use = {"type": "tool_use", "id": "t", "name": "set", "input": {"to": draw.choice(JUNK)}}
    content = draw.choice([text, [{"type": "text", "text": text}, use]])
    return {"role": role, "content": content, "parts": [{"text": text}]}


def requests(api, draw):
    """Yields the calls of conversations that grow, fork and lose messages, some of them damaged."""
    path, base = REQUESTS[api]
    name = recognise(exchange(path, base).request).api.history_key
    style = draw.choice([{}, {"indent": 1}, {"separators": (",", ":"), "ensure_ascii": False}])
    lead = draw.choice([{}, {}, {"system": "Help."}, {"metadata": {name: [1, 2]}}])
    talks = [[]]
    for _ in range(25):
        items = list(draw.choice(talks[-3:]))
        if items and draw.random() < 0.3:
            del items[draw.choice([-1, draw.randrange(len(items))])]
        talks.append(items := items + [item(draw) for _ in range(draw.randrange(3))])
        sent = lead | base | {name: items, "seed": draw.randrange(2)}
        data = json.dumps(sent, **style).encode()
        if draw.random() < 0.05:
            data = data[:-1] + f', "{name}": {json.dumps([item(draw)])}}}'.encode()
        yield exchange(path, damaged(data, draw) if draw.random() < 0.15 else data)


@pytest.mark.parametrize("api", REQUESTS)
def test_a_history_reads_the_same_after_others(api):
    for seed in range(30):
        memory, earlier = Memory(), None
        for sent in requests(api, random.Random(seed)):
            quick, plain = decode(sent, memory), decode(sent)
            assert repr(quick) == repr(plain), seed  # to Python, 1 and True are equal
            if quick:
                turn, alone = Turn(sent, quick), Turn(sent, plain)
                turn.borrow_prints(earlier or alone)
                assert (turn.prints, turn.dialogue) == (alone.prints, alone.dialogue), seed
                assert turn.instructions == alone.instructions, seed
                earlier = turn


def test_the_items_that_two_requests_share_are_parsed_once():
    def sent(*texts):
        return json.dumps(
            {"messages": [{"content": t} for t in texts]}, ensure_ascii=False
        ).encode()

    first = histories.parse_history(sent("é", "b", "c"), "messages")
    others = sent("é", "x"), sent("é", "b", "c", "d"), sent("é", "b", "x"), sent("x", "b")
    assert list(map(first.shared_with, others)) == [1, 3, 2, 0]
    second = first.continued(others[1], "messages", 3)
    assert second.body == json.loads(others[1])
    assert second.items[2] is first.items[2]


def chunk(draw):
    def some(**fields):
        chosen = (name for name in fields if draw.random() < 0.1)
        return {name: draw.choice([fields[name]] * 9 + JUNK) for name in chosen}

    call = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
    blocked = {"content_filter_results": {"hate": {"filtered": True}}}
    delta = {"content": draw.choice(TEXTS)} | some(
        content=[{"text": "part"}],
        role="assistant",
        refusal="No",
        reasoning="So",
        tool_calls=[call],
    )
    choice = {"delta": delta} | some(
        index=1, finish_reason="length", error="e", delta={}, **blocked
    )
    return {"choices": [choice]} | some(
        choices=[choice, choice], model="named", usage={"prompt_tokens": 3}, type="error",
        prompt_filter_results=[blocked],
    )  # fmt: skip


def test_a_tidy_stream_has_the_same_events():
    taken = 0
    for seed in range(3000):
        draw = random.Random(seed)
        names = draw.choices([b""] * 6 + [b"event: a.b\n", b"event: error\n", b": hi\n"], k=3)
        events = (draw.choice([chunk(draw)] * 20 + [{}, "[DONE]", "1"]) for _ in names)
        data = b"".join(name + sse(event) for name, event in zip(names, events, strict=True))
        data += draw.choice([b"", sse("[DONE]")])
        data = damaged(data, draw) if draw.random() < 0.5 else data
        if quick := unframe_tidy(data):
            taken += 1
            assert repr(quick) == repr(unframe_any(data)), seed
    assert 500 < taken < 2500


def test_chunks_of_text_alone_read_the_same(monkeypatch):
    draw = random.Random(1)
    chunks = [[chunk(draw) for _ in range(2)] for _ in range(2000)]
    assert sum(openai_chat._only_text(pair[0]) is not None for pair in chunks) > 500

    def read():
        return [openai_chat.API.read_stream(pair) for pair in chunks]

    def whole(answer):
        return vars(answer) | {
            "texts": "".join(answer.texts),
            "reasoning": "".join(answer.reasoning),
        }

    quick = read()
    monkeypatch.setattr(openai_chat, "_only_text", lambda _: None)
    assert list(map(whole, quick)) == list(map(whole, read()))
