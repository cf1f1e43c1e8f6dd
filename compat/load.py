"""Keeps every core busy."""

import contextlib
import os
import subprocess
import sys

# A spinner also ends by itself, when its parent is gone or its time is up.
_SPIN = """
import os, sys, time
parent, deadline = int(sys.argv[1]), time.monotonic() + float(sys.argv[2])
while os.getppid() == parent and time.monotonic() < deadline:
    sum(range(100_000))
"""


@contextlib.contextmanager
def busy_cores(at_most_seconds):
    command = [sys.executable, "-c", _SPIN, str(os.getpid()), str(at_most_seconds)]
    spinners = []
    try:
        for _ in os.sched_getaffinity(0):
            spinners.append(subprocess.Popen(command))
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
