import json

from hypothesis import given, settings
from hypothesis import strategies as st

from replay_runner.mcp_server import answers

TEXTS = st.builds(lambda text, times: text * times, st.text(max_size=4), st.sampled_from([1, 900]))
VALUES = st.recursive(
    TEXTS | st.floats() | st.none(),
    lambda inner: (
        st.builds(
            lambda items, times: items * times, st.lists(inner, max_size=3), st.integers(1, 9)
        )
        | st.dictionaries(TEXTS, inner, max_size=5)
    ),
    max_leaves=10,
)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(VALUES)
def test_any_value_is_cut_to_fit(value):
    text = answers.as_json(answers.shortened(value, 350))
    assert len(text) <= 350
    assert json.loads(text) is not None or value is None


def test_a_value_that_fits_is_left_whole():
    value = {"rows": list(range(300)), "text": "x" * 500}
    assert answers.shortened(value, 2000) == value


def test_a_change_late_in_a_long_text_is_still_shown():
    start = "Be kind. " * 5000
    old, new = answers.from_the_change(f"{start}refund 10{start}", f"{start}refund 9999{start}")
    shown = answers.shortened({"recorded": old, "replayed": new}, 600)
    assert "refund 10" in shown["recorded"]
    assert "refund 9999" in shown["replayed"]
