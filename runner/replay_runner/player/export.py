"""A trace and the player in one HTML file, which loads nothing and sends nothing."""

import base64
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from replay_runner.player import assets
from replay_runner.player.episode import Episode
from replay_runner.player.web import to_json
from replay_runner.trace.reader import Trace

_IMPORT = re.compile(r'from "\./([\w-]+\.js)"')
_AFTER_AN_OBJECT = re.compile(r"(?<=\},)")
_START = 'import "main.js";'
_SHOWN_OF_RUN = (
    "role", "parent", "code", "created", "tags", "meta", "command", "backend", "git_commit",
    "source", "lacks",
)  # fmt: skip


class _Pool:
    """Each call repeats its conversation, so documents are cut into pieces that are kept once."""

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
    about: dict[str, Any] = episode.about() | {"open": False}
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


def _import_map() -> str:
    """A module in a data: URL has no folder, so its imports go by bare names."""
    modules = {name: _IMPORT.sub(r'from "\1"', text) for name, text in assets.scripts().items()}
    urls = {
        name: f"data:text/javascript;charset=utf-8;base64,{base64.b64encode(text.encode()).decode()}"
        for name, text in modules.items()
    }
    return json.dumps({"imports": urls})


def page(trace: Trace) -> str:
    styles, import_map = assets.styles(), _import_map()
    policy = (
        f"default-src 'none'; script-src data: {assets.allowed(import_map)} {assets.allowed(_START)}; "
        f"style-src {assets.allowed(styles)}; img-src data:; base-uri 'none'; form-action 'none'"
    )
    # With no `<` left in it, recorded text cannot close its element or open a comment.
    recording = to_json(_recording(trace)).replace("<", "\\u003c")
    return assets.page_with(
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f"<style>{styles}</style>\n"
        f'<script type="application/json" id="recording">{recording}</script>\n'
        f'<script type="importmap">{import_map}</script>\n'
        f'<script type="module">{_START}</script>'
    )


def write(trace: Trace, path: Path) -> Iterator[str]:
    path.write_text(page(trace), "utf-8")
    yield "the file holds the run's prompts, answers, output and changed files"
