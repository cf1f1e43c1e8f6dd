"""A real PostgreSQL: what recording adds to a query, 10,000 queries replayed, and a result of 200 MB."""

import tempfile
from pathlib import Path

from bench import common
from bench.large import measure
from tests.support import services

QUERIES, TIMED, LARGE_ROWS = 10_000, 1000, 200_000


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        services.Postgres(services.new_cluster(Path(folder) / "data")) as postgres,
        common.project_with("queries.py", "stopwatch.py") as (project, server),
    ):
        project.env["DATABASE_URL"] = postgres.url
        server.routes["/call"] = lambda _: {"answer": "word " * 200}
        server.routes["/stream"] = lambda request: request.stream([b"data: 0\n\n"])

        def added(name: str, *command: object) -> float:
            bare = common.run(project, *command).split()[0]
            return 1000 * (float(project.record(*command, id=name).stdout.split()[0]) - float(bare))

        query = added("query", "python", "queries.py", "timed", TIMED)
        call = added("call", "python", "stopwatch.py")
        many = "python", "queries.py", "each", QUERIES
        bare = common.seconds(lambda: common.run(project, *many))
        project.record(*many, id="many")
        large = "--id", "large", "--", "python", "queries.py", "large", LARGE_ROWS
        _, recording_peak, size = measure(project, "record", *large)
        postgres.stop()
        replay = measure(project, "run", "many", "--backend", "local")[0]
        replay_peak = measure(project, "run", "large", "--backend", "local")[1]
    common.show([
        ("recording adds", f"{query:.2f} ms a query, {call:.2f} ms an HTTP call",
         common.against(query < call, "less than to a call")),
        (f"{QUERIES:,} queries", f"{bare:.1f} s bare, {replay:.1f} s replayed, {replay / bare:.1f}x",
         common.against(replay <= 2 * bare, "2x")),
        (f"a result of {int(size) / 1e6:.0f} MB",
         f"runner's peak {recording_peak:.0f} MB recording, {replay_peak:.0f} MB replaying",
         common.against(max(recording_peak, replay_peak) < 600, "600 MB")),
    ])  # fmt: skip
