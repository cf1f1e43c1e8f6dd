import shlex

import pytest

from replay_pytest.options import for_the_test


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("-qx -k refund tests -n 4 --lf --junitxml out.xml --replay-record all --basetemp=/b", ""),
        ("-p vscode_pytest --rootdir=/project tests", ""),
        ("--all tests -v", "--all"),  # this suite's own switch, which takes no value
        ("-o a=b tests -pno:x -W error --import-mode=append", "-o a=b -pno:x -W error --import-mode=append"),
        ("-m slow --container-scope module tests", "--container-scope module"),  # another plugin's
    ],
)  # fmt: skip
def test_only_what_may_change_a_test_is_passed_on(pytestconfig, given, kept):
    assert for_the_test(pytestconfig, shlex.split(given)) == shlex.split(kept)
