"""How much a run may hold. docs/limits.md states the figures."""

from replay_runner.base.errors import PastLimit

BODY_BYTES = 1 << 30
HEAD_BYTES = 1 << 20
STREAM_BYTES = 1 << 28
STEPS = 1_000_000
SNAPSHOT_BYTES = 1 << 30
HELD_FILE_BYTES = 1 << 26
WRITTEN_BYTES = 8 << 30
UNPACKED_BYTES = 1 << 28
FILES = 1_000_000
FOLDER_DEPTH = 200


def megabytes(size: int) -> str:
    return f"{size >> 20:,} MB"


def body_too_large(what: str) -> PastLimit:
    return PastLimit(
        f"{what} is past the limit of {megabytes(BODY_BYTES)} for a body. "
        "Have it sent in parts, or give it to the agent as a file."
    )
