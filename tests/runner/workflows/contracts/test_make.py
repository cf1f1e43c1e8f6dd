import pytest

from replay_runner.workflows.contracts.make import _ran_git


@pytest.mark.parametrize(
    ("start", "expected"), [(0.9, False), (1.999, True), (2.5, True), (3.1, False)]
)
def test_git_belongs_to_a_call_also_when_its_start_was_heard_of_first(start, expected):
    assert _ran_git([start], [1, 3, 4], began=2, ended=3) is expected
