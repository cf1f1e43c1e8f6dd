"""What is read from standard error."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_mocks.matching.observations import Observations, packed
from replay_mocks.matching.progress import with_recorded_bars
from replay_runner.verdict.failures import failures_in


def failures_of(tmp_path, name, source, *program):
    (tmp_path / name).write_text(source)
    done = subprocess.run([*program, name], cwd=tmp_path, capture_output=True, text=True)
    return failures_in(done.stderr)


def test_of_a_chain_of_exceptions_the_last_counts(tmp_path):
    source = "try:\n    {}['a']\nexcept KeyError:\n    raise ValueError('no order')\n"
    [found] = failures_of(tmp_path, "agent.py", source, sys.executable)
    assert found.message == "ValueError: no order"
    assert [frame[1:] for frame in found.frames] == [
        ("4", "<module>", "raise ValueError('no order')")
    ]


def test_each_exception_of_a_group_counts(tmp_path):
    source = (
        "import asyncio\nasync def fail(): raise KeyError('amount')\n"
        "async def main():\n    async with asyncio.TaskGroup() as group: group.create_task(fail())\n"
        "asyncio.run(main())"
    )
    group, inner = failures_of(tmp_path, "agent.py", source, sys.executable)
    assert group.message.startswith("ExceptionGroup")
    assert (inner.message, inner.frames[-1].function) == ("KeyError: 'amount'", "fail")


def test_nodes_stack_is_read(tmp_path):
    source = "function refund() { return null.amount }\nrefund()"
    [found] = failures_of(tmp_path, "agent.js", source, "node")
    assert found.message.startswith("TypeError: Cannot read")
    assert found.frames[-1][:3] == (str(tmp_path / "agent.js"), "1", "refund")


@pytest.mark.parametrize(
    ("line", "is_an_error"),
    [
        ("ERROR:root:no stock", True),
        ("2027-01-05 10:00:00 | \x1b[31mCRITICAL\x1b[0m | down", True),
        ('{"level": "error", "msg": "no stock"}', True),
        ('{"level":50,"msg":"no stock"}', True),
        ("time=10:00 level=error msg=x", True),
        ("2027-01-05 [error    ] no stock", True),
        ("fatal: not a git repository", True),
        ("WARNING:root:retrying after an error", False),
        ('{"level": "info", "error": null}', False),
        ("0 errors", False),
        ("Exception in thread messenger:", True),
        ("Exception in thread Thread-1 (work):", False),
    ],
)
def test_a_logged_error_is_known_by_its_level(line, is_an_error):
    assert bool(failures_in(f"starting\n{line}\n")) == is_an_error


@pytest.mark.parametrize(
    ("end", "is_same"),
    [("3/3 [00:02<00:00,  1.4it/s]", True), ("2/3 [00:02<00:01,  1.4it/s]", False)],
)
def test_a_progress_bar_is_compared_by_its_last_frame(end, is_same):
    recorded = "\r0/3 [00:00<?, ?it/s]\r1/3 [00:00<00:01,  2.0it/s]\r3/3 [00:01<00:00,  2.9it/s]\n"
    text, _ = with_recorded_bars(recorded, f"\r0/3 [00:00<?, ?it/s]\r{end}\n")
    assert (text == recorded) == is_same


@given(st.binary(max_size=200))
def test_a_log_that_an_agent_has_overwritten_is_read_without_an_error(log):
    seen = Observations.unpacked(packed(log))
    assert len(seen.waits) * 12 + len(seen.readings or ()) * 4 <= len(log)
