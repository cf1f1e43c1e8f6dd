from hypothesis import given
from hypothesis import strategies as st

from replay_runner.testing.marked import name_of
from replay_runner.trace.store import Store

parameters = st.text("aA1._-/:[] é", max_size=4) | st.text(min_size=120, max_size=140)


def test_a_plain_test_is_named_after_its_id():
    assert name_of("tests/test_a.py::TestShop::test_b[eu-7]") == "tests.test_a.TestShop.test_b-eu-7"


@given(st.sampled_from(["test_a.py", "_x/é.py", "a.b/test.py"]), st.sets(parameters, max_size=30))
def test_each_case_has_a_valid_name_of_its_own_on_any_disk(file, cases):
    names = [name_of(f"{file}::test_b"), *(name_of(f"{file}::test_b[{case}]") for case in cases)]
    assert len({name.lower() for name in names}) == len(names)
    for name in names:  # an accepted baseline's id adds a number to it
        assert Store.is_valid_id(f"{name}.999") and not name.rpartition(".")[2].isdecimal()
