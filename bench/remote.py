"""A cold replay on an engine that shares no files, beside the same engine sharing them."""

import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.engine_relay import EngineRelay
from tests.support.project import Project
from tests.support.remote import RemoteProject, base_image, reached_through

RUNS = 3
FILES, FILE_SIZE = 2000, 25_000


def _seconds(project: Project, trace_id: str) -> float:
    started = time.perf_counter()
    assert project.replay(id=trace_id)["verdict"] == "identical"
    return time.perf_counter() - started


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(EngineRelay()) as relay:
        remote = RemoteProject(Path(folder), reached_through(relay))
        shared = Project(Path(folder, "shared/project"), "docker", {})
        shared.write("replay.toml", f'[sandbox]\nimage = "{base_image()}"')
        for name, files in (("empty", 0), ("large", FILES)):
            for project in (shared, remote):
                for number in range(files):
                    project.write(f"{number % 40}/{number}.txt", os.urandom(FILE_SIZE // 2).hex())
                project.record("python", "-c", "open('out', 'a').write('x')", id=name)
            times = [(_seconds(shared, name), _seconds(remote, name)) for _ in range(RUNS)]
            near, far = (statistics.median(column) for column in zip(*times, strict=True))
            print(
                f"{files} files, {files * FILE_SIZE // 10**6} MB: shared {near:.2f} s, "
                f"remote {far:.2f} s, {far / near:.1f}x"
            )


if __name__ == "__main__":
    main()
