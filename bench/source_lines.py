"""What finding a request's source line adds to a recorded model call, which is answered at once."""

from bench import common


def _row(way: str) -> tuple[str, ...]:
    with common.project_with("placed.py") as (project, _):
        added, whole = map(float, project.record("python", "placed.py", way).stdout.split())
        placed = sum(bool(event["where"]) for event in project.events("llm", "http"))
    verdict = common.against(added < whole / 100, "1%")
    row = way, f"{placed} calls with a line", f"{added * 1e6:+.0f} µs of {whole * 1e3:.1f} ms"
    return *row, f"{added / whole:.2%}", verdict


def main() -> None:
    common.show([_row("direct"), _row("task")])
