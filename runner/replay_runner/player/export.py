"""A trace and the player in one HTML file, which loads nothing and sends nothing."""

import re
from collections.abc import Iterator
from pathlib import Path

from replay_runner.player import assets
from replay_runner.player.episode import Episode
from replay_runner.player.web import to_json
from replay_runner.trace.reader import Trace
from replay_runner.views import Document

_AFTER_AN_OBJECT = re.compile(r"(?<=\},)")
_SHOWN_OF_RUN = (
    "role", "parent", "code", "created", "tags", "meta", "command", "backend", "git_commit",
    "source", "lacks", "variation",
)  # fmt: skip


class _Pool:
    """Keeps each piece of the documents once, since each call repeats its conversation."""

    def __init__(self) -> None:
        self.pieces: dict[str, int] = {}

    def add(self, document: object) -> list[list[int]]:
        """The runs of pieces that make up its JSON, each as a start and an end."""
        runs: list[list[int]] = []
        for piece in _AFTER_AN_OBJECT.split(to_json(document)):
            number = self.pieces.setdefault(piece, len(self.pieces))
            if runs and runs[-1][1] == number:
                runs[-1][1] += 1
            else:
                runs.append([number, number + 1])
        return runs


def _recording(trace: Trace) -> dict[str, object]:
    episode, pool = Episode(trace), _Pool()
    steps, contexts, words = {}, {}, []
    for step in episode.numbers:
        steps[step] = pool.add(episode.step(step))
        words.append(episode.words(step))
        if episode.row(step)["kind"] == "llm":
            contexts[step] = pool.add(episode.context(step))
    for _ in episode.watch():
        pass
    about: Document = episode.about() | {"open": False}
    # Whoever shares the file should be able to see all that it holds, so the environment stays out.
    about["run"] = {name: value for name, value in about["run"].items() if name in _SHOWN_OF_RUN}
    return {
        "about": about,
        "rows": list(map(episode.row, episode.numbers)),
        "flags": list(map(vars, episode.flags)),
        "steps": steps,
        "contexts": contexts,
        "words": words,
        "pieces": list(pool.pieces),
    }


def page(trace: Trace) -> str:
    return assets.page(to_json(_recording(trace)))


def write(trace: Trace, path: Path) -> Iterator[str]:
    path.write_text(page(trace), "utf-8")
    yield "the file holds the run's prompts, answers, commands, output and changed files"
