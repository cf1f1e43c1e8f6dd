"""Tries the small distribution without the runner, then the runner's copy, then both. See check-package."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

RUNNER = Path(sys.executable)
TEST = """
import pytest, replay_hooks

@pytest.mark.replay
def test_it(tmp_path):
    replay_hooks.checkpoint("reached")
"""


def uv(*words: object) -> None:
    subprocess.run(["./uv", "-q", *map(str, words)], check=True)


def record_and_replay(python: Path) -> None:
    folder = Path(tempfile.mkdtemp())
    (folder / "replay.toml").write_text('[sandbox]\nbackend = "local"\n')
    (folder / "test_it.py").write_text(TEST)
    variables = os.environ | {"PATH": f"{os.environ['PATH']}:{RUNNER.parent}"}
    for flags, status in ([], 1), (["--replay-record=missing"], 0), ([], 0):
        command = [python, "-m", "pytest", "--strict-markers", *flags]
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        assert done.returncode == status, f"{command}:\n{done.stdout}{done.stderr}"


def main(small: str) -> None:
    alone = Path(tempfile.mkdtemp()) / "bin/python"
    # The system's Python is older than the runner's on most machines.
    uv("venv", "--python", "/usr/bin/python3", alone.parent.parent)
    uv("pip", "install", "--python", alone, "--no-index", small)  # it needs nothing else
    for python in alone, RUNNER:
        uv("pip", "install", "--python", python, "-c", "constraints.txt", "pytest")
        record_and_replay(python)
    uv("pip", "install", "--python", RUNNER, small)
    record_and_replay(RUNNER)
    uv("pip", "uninstall", "--python", RUNNER, "replay-hooks")
    record_and_replay(RUNNER)


if __name__ == "__main__":
    main(sys.argv[1])
