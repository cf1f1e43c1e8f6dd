"""The printed script, in a real bash."""

import subprocess

import pytest

from replay_runner.trace.store import Store
from tests.support.stored import write_trace

PRESS_TAB = """
eval "$(replay completion bash)"
for line in "$@"; do
    read -ra COMP_WORDS <<< "$line"
    [[ $line == *" " ]] && COMP_WORDS+=("")
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1)) COMPREPLY=()
    registered=($(complete -p "${COMP_WORDS[0]}"))
    "${registered[-2]}" "${COMP_WORDS[0]}"
    echo "${COMPREPLY[*]}"
done
"""


def offers(project, *lines):
    command = ["bash", "--norc", "-c", PRESS_TAB, "bash", *lines]
    done = subprocess.run(
        command, cwd=project.root, env=project.env, capture_output=True, text=True
    )
    assert not done.stderr
    return dict(zip(lines, done.stdout.splitlines(), strict=True))


@pytest.mark.quick
def test_bash_completes_commands_flags_and_ids(project):
    store = Store(project.store)
    write_trace(store, "refund")
    write_trace(store, "return", created=2e9)
    write_trace(store, "4f2a", role="replay", parent="refund")
    (project.store / "traces/re$(date)").mkdir()
    expected = {
        "replay exp": "export",
        "replay export refund --format pl": "playwright",
        "replay-run ": "return refund last",
        "replay-run refund --co": "--code",
        "replay show 4": "4f2a",
        "replay accept ": "4f2a last",
        "replay diff refund ret": "return",
        "replay mock serve refund ret": "return",
        "replay record --id re": "",
    }
    assert offers(project, *expected) == expected


def test_a_broken_store_offers_nothing_and_says_nothing(project):
    project.store.write_text("a file")
    assert offers(project, "replay show ") == {"replay show ": ""}
