"""Runs exported tests as their user would: with pytest, in a process of its own."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from replay_runner.testing import Replay


def replay_in(program, project):
    """The `replay` fixture of a test in the project's top folder."""
    return Replay(program, project.root, lambda: Path(tempfile.mkdtemp(dir=project.root.parent)))


def clone_of(project, place):
    """The original is gone afterwards."""
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "all"]):
        subprocess.run(["git", *words], cwd=project.root, check=True)
    subprocess.run(["git", "clone", "-q", project.root, place], check=True)
    shutil.rmtree(project.root)
    return place


def run_pytest(folder, environment, *arguments, python=sys.executable):
    """The other plugins of this suite's environment would only slow it down."""
    unwanted = [
        f"-pno:{name}" for name in ("hypothesispytest", "langsmith_plugin", "anyio", "xdist")
    ]
    command = [python, "-m", "pytest", "-q", "-pno:cacheprovider", *unwanted, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr
