import copy

import pytest

from tests.support.exchanges import START, divergences, http

URL = "https://any.test/v1/chat/completions"
CALL = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": '{"order": 1}'}}
REQUEST = {
    "model": "small",
    "temperature": 0,
    "tools": [{"type": "function", "function": {"name": "refund", "description": "Pays back."}}],
    "messages": [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Refund my order, which arrived broken."},
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "paid"},
        {"role": "user", "content": "Thanks."},
    ],
}


def after(change):
    changed = copy.deepcopy(REQUEST)
    change(changed, changed["messages"])
    return [
        (d.cause, d.path, d.detail) for d in divergences([http(REQUEST, URL)], [http(changed, URL)])
    ]


@pytest.mark.parametrize(
    ("change", "cause", "path"),
    [
        (
            lambda _, m: m[0].update(content="Be long."),
            "system prompt changed",
            "messages[0].content",
        ),
        (lambda _, m: m[4].update(content="Bye."), "user input changed", "messages[4].content"),
        (lambda _, m: m[3].update(content="denied"), "tool result changed", "messages[3].content"),
        (lambda r, _: r.update(model="large"), "model or parameters changed", "model"),
        (lambda r, _: r.update(top_p=1), "model or parameters changed", "top_p"),
        (
            lambda r, _: r["tools"][0]["function"].update(description="Pays."),
            "tool schema changed",
            "tools[0].function.description",
        ),
        (
            lambda _, m: m[2]["tool_calls"][0]["function"].update(arguments='{"order": 2}'),
            "tool arguments changed",
            "messages[2].tool_calls[0].function.arguments",
        ),
    ],
)
def test_each_change_has_its_cause(change, cause, path):
    assert after(change) == [(cause, path, "")]


def test_a_conversation_says_which_message():
    assert after(lambda _, m: m.pop(1)) == [
        ("user input dropped", "messages[1]", "message 1 (user) was dropped")
    ]
    assert after(lambda _, m: m.insert(1, {"role": "system", "content": "Also this."})) == [
        ("system prompt added", "messages[1]", "message 1 (system) was added")
    ]
    assert after(lambda _, m: m[1].update(content="Refund my order…")) == [
        (
            "user input cut short",
            "messages[1].content",
            "message 1 (user) was cut from 38 characters to 16",
        )
    ]


def test_a_window_that_slid_is_one_message_dropped_and_one_added():
    found = after(lambda _, m: (m.pop(0), m.append({"role": "user", "content": "More."})))
    assert [cause for cause, _, _ in found] == ["system prompt dropped", "user input added"]


def test_two_unrelated_changes_stay_two():
    old, new = ([http({"amount": n}), http({"to": name})] for n, name in ((1, "ann"), (2, "bob")))
    assert [divergence.path for divergence in divergences(old, new)] == ["amount", "to"]


def test_another_item_is_a_change_and_another_route_is_not():
    def kinds(path):
        old, new = ([http(url=f"https://shop.test{p}")] for p in ("/orders/42", path))
        return [(divergence.kind, divergence.path) for divergence in divergences(old, new)]

    assert kinds("/orders/43") == [("changed", "url.path")]
    assert kinds("/refunds/42") == [("extra", ""), ("missing", "")]


def test_a_change_beside_fresh_timestamps_is_still_one_divergence():
    def run(word, lag):
        return [http({"prompt": f"Be {word}. It is {START + n + lag:.3f}"}) for n in (0.5, 1.5)]

    (found,) = divergences(run("polite", 0), run("blunt", 0.123))
    assert [echo.step for echo in found.echoes] == [2]
