import pytest

from replay_runner.calls.choices import decision
from replay_runner.calls.providers.shape import ModelCall


def decided(text):
    return decision(ModelCall(provider="openai", api="chat", text=text), lambda name: False)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("No.", "Yes."),
        ("**deny**", "approve"),
        ('{"decision": "deny the refund"}', '{"decision": "approve the refund"}'),
        ('<think>{so}</think>{"approve": false}', '<think>{so}</think>{"approve": true}'),
        ('Here it is:\n```json\n{"approve": false}\n```', 'Here:\n```json\n{"approve": true}\n```'),
        ('{"note": "We pay you 10 dollars."}', '{"note": "We pay you 99 dollars."}'),
        ("[1, 2]", "[1, 3]"),
        ("Your refund is on its way.", ""),
    ],
)
def test_another_decision_is_no_wording(old, new):
    assert decided(old) != decided(new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Yes.", "yes"),
        ("Your refund is on its way [1].", "We have refunded you."),
        (
            '{"approve": true, "why": "It was broken."}',
            '{"why": "The vase is in pieces.", "approve": true}',
        ),
    ],
)
def test_other_words_are_the_same_decision(old, new):
    assert decided(old) == decided(new)
