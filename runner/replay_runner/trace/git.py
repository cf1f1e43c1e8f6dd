"""What a trace holds of a git repository: its state before the run, and the refs that moved."""

from typing import Literal

from replay_mocks.exchange import Model


class Repository(Model):
    """A repository that the run used, as it was before the run."""

    git_folder: str


class RefChange(Model):
    """A ref that the run created, moved or deleted."""

    kind: Literal["git"] = "git"
    step: int = 0
    at: float = 0
    after_step: int = 0
    """The last step that had begun when the ref was last written."""
    git_folder: str
    ref: str
