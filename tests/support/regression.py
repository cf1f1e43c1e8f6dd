"""Runs exported tests as their user would: with pytest, in a process of its own."""

import subprocess
import sys


def run_pytest(folder, environment, *arguments, python=sys.executable):
    """The other plugins of this suite's environment would only slow it down."""
    unwanted = [
        f"-pno:{name}" for name in ("hypothesispytest", "langsmith_plugin", "anyio", "xdist")
    ]
    command = [python, "-m", "pytest", "-q", "-pno:cacheprovider", *unwanted, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr
