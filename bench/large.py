"""1,470 calls with a growing history: bytes stored, the runner's memory, and time for each byte."""

import contextlib
import re
import subprocess
import time
from pathlib import Path

from bench import common
from tests.support.project import Project

SIZES = 465, 1470
"""The second has ten times the bytes of the first."""


def measure(project: Project, *arguments: object) -> tuple[float, float, str]:
    """Seconds, the runner's peak memory in MB, and its output."""
    started, peak = time.perf_counter(), 0
    with project.start(*arguments, stderr=subprocess.DEVNULL) as runner:
        while runner.poll() is None:
            with contextlib.suppress(OSError):
                status = Path(f"/proc/{runner.pid}/status").read_text()
                peak = max(peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status)), 0)
            time.sleep(0.02)
        said = runner.stdout.read()
    assert runner.returncode == 0, said
    return time.perf_counter() - started, peak / 1000, said


def main() -> None:
    rows = [("calls", "wire", "stored", "record", "replay", "runner's peak")]
    costs = []
    with common.project_with("growing.py") as (project, _):
        for calls in SIZES:
            flags = "--backend", "local", "--id", calls
            record = measure(project, "record", *flags, "--", "python", "growing.py", calls)
            replay = measure(project, "run", calls, "--backend", "local")
            files = (project.store / "traces" / str(calls)).rglob("*")
            wire, stored = int(record[2]) / 1e9, sum(path.stat().st_size for path in files) / 1e6
            peak = max(record[1], replay[1])
            costs.append(((record[0] / wire), (replay[0] / wire)))
            times = (f"{spent:.1f} s, {spent / wire:.1f} s/GB" for spent, *_ in (record, replay))
            rows.append(
                (str(calls), f"{wire:.2f} GB", f"{stored:.2f} MB", *times, f"{peak:.0f} MB")
            )
    common.show(rows)
    is_linear = all(large <= 1.2 * small for small, large in zip(*costs, strict=True))
    targets = ((stored < 5, "5 MB"), (peak < 300, "300 MB"), (is_linear, "linear time"))
    print(", ".join(common.against(*target) for target in targets))
