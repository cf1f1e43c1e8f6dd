"""The delay that recording adds to a call and to a streamed chunk."""

import time
from collections.abc import Iterator

from bench import common


def _stamped_chunks() -> Iterator[bytes]:
    for _ in range(500):
        time.sleep(0.005)
        yield f"data: {time.time()}\n\n".encode()


def main() -> None:
    with common.project_with("stopwatch.py") as (project, server):
        server.routes["/call"] = lambda _: {"answer": "word " * 200}
        server.routes["/stream"] = lambda request: request.stream(_stamped_chunks())
        bare = [
            1000 * float(word) for word in common.run(project, "python", "stopwatch.py").split()
        ]
        rows = [("bare agent", f"{bare[0]:.2f} ms a call", f"{bare[1]:.2f} ms a chunk", "")]
        said = project.record("python", "stopwatch.py").stdout.split()
        call, chunk = (1000 * float(word) - base for word, base in zip(said, bare, strict=True))
        verdict = common.against(call < 5 and chunk < 1, "5 ms and 1 ms")
        rows.append(("recorded", f"{call:+.2f} ms", f"{chunk:+.2f} ms", verdict))
    common.show(rows)
