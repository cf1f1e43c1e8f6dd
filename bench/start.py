"""What a run costs whose agent does nothing, in an empty project and in one of 20,000 files."""

import functools
import resource
import statistics
from collections.abc import Callable
from typing import Any

from bench import common
from tests.support.project import Project

FILES, ROUNDS = 20_000, 5
_NOTHING = "python", "-c", "pass"


def _cpu_seconds(work: Callable[[], Any]) -> float:
    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = spent()
    work()
    return spent() - before


def _costs(project: Project, trace_id: str) -> dict[str, float]:
    project.record(*_NOTHING, id=trace_id)
    works = {
        "record again": functools.partial(project.cli, "record", "--", *_NOTHING),
        "replay": functools.partial(project.cli, "run", trace_id, "--backend", "local"),
    }
    return {n: statistics.median(_cpu_seconds(w) for _ in range(ROUNDS)) for n, w in works.items()}


def main() -> None:
    with common.project_with() as (project, _):
        empty = _costs(project, "empty")
        contenders = {
            "bare": functools.partial(common.run, project, *_NOTHING),
            "replay": functools.partial(project.cli, "run", "empty", "--backend", "local"),
        }
        times = common.medians(contenders, ROUNDS)
        for number in range(FILES):
            project.write(f"src/{number // 100}/{number}.py", f"VALUE = {number}\n" * 20)
        large = _costs(project, "large")
    ratio = times["replay"] / times["bare"]
    verdict = common.against(ratio <= 10, "10x")
    rows = [("replay", f"{times['replay']:.2f} s", f"{ratio:.1f}x python -c pass", verdict)]
    for name, spent in large.items():
        ratio, what = spent / empty[name], f"{name}, {FILES:,} files"
        verdict = common.against(ratio <= 2, "2x")
        rows.append((what, f"{spent:.2f} s of CPU", f"{ratio:.1f}x an empty project", verdict))
    common.show(rows)
