"""Reads the sealed copies of git objects that a trace holds."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from replay_runner.sandbox.git import copies, program
from replay_runner.trace.git import Repository


def contents(repository: Repository) -> Iterator[bytes]:
    """Yields each sealed object, unpacked. Raises ReplayError without the key, or without git."""
    files = copies.unseal(repository)
    with tempfile.TemporaryDirectory() as name:
        folder, settings = Path(name), program.NO_USER_SETTINGS
        options = "--bare", "--template=", f"--object-format={repository.object_format}"
        program.run(["init", "-q", *options], folder, settings)
        for file in files:
            (folder / file.path).write_bytes(file.body.read())
        output = program.run(["cat-file", "--batch-all-objects", "--batch"], folder, settings)
    at = 0
    while at < len(output):
        start = output.index(b"\n", at) + 1
        end = start + int(output[at:start].split()[2])
        yield output[start:end]
        at = end + 1
