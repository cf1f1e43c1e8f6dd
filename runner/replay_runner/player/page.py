"""Puts the front end's files into one page, which is both served and exported.

An exported page also holds its trace. It loads nothing and sends nothing.
"""

import base64
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

from replay_runner.player.episode import Episode
from replay_runner.player.terminal import session
from replay_runner.player.web import to_json
from replay_runner.trace.reader import Trace
from replay_runner.views import Document

_FOLDER = Path(__file__).with_name("static")
_EARLY = "early.js"
_IMPORT = re.compile(r'from "\./([\w-]+\.js)"')
_START = 'import "main.js";'
_AFTER_AN_OBJECT = re.compile(r"(?<=\},)")
_SHOWN_OF_RUN = (
    "role", "parent", "code", "created", "tags", "meta", "command", "backend", "git_commit",
    "source", "lacks", "variation",
)  # fmt: skip


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _module_url(path: Path) -> str:
    """Returns a module as a data: URL. That has no folder, so its imports go by bare names."""
    text = _IMPORT.sub(r'from "\1"', path.read_text("utf-8")) + f"//# sourceURL={path.name}"
    return f"data:text/javascript;charset=utf-8;base64,{base64.b64encode(text.encode()).decode()}"


def html(recording: str | None = None) -> str:
    """Returns the page's HTML. With a run's JSON it needs no server, and may not speak to any."""
    styles = "".join(path.read_text("utf-8") for path in sorted(_FOLDER.glob("styles/*.css")))
    modules = (path for path in sorted(_FOLDER.glob("*.js")) if path.name != _EARLY)
    import_map = json.dumps({"imports": {path.name: _module_url(path) for path in modules}})
    scripts = [("importmap", import_map), ("module", _START)]
    if recording is None:
        scripts.insert(0, ("text/javascript", (_FOLDER / _EARLY).read_text("utf-8")))
    policy = (
        f"default-src 'none'; script-src data: {' '.join(_allowed(text) for _, text in scripts)}; "
        f"style-src {_allowed(styles)}; img-src data:; base-uri 'none'; form-action 'none'"
    ) + ("; connect-src 'self'" if recording is None else "")
    head = [f'<meta http-equiv="Content-Security-Policy" content="{policy}">']
    head += [f'<script type="{kind}">{text}</script>' for kind, text in scripts]
    head.append(f"<style>{styles}</style>")
    if recording is not None:
        # With no `<` left in it, recorded text cannot close its element or open a comment.
        inert = recording.replace("<", "\\u003c")
        head.append(f'<script type="application/json" id="recording">{inert}</script>')
    return (_FOLDER / "index.html").read_text("utf-8").replace("<!-- head -->", "\n".join(head))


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
        steps[step] = pool.add(episode.step(step) | {"source": None})  # the code stays out
        words.append(episode.words(step))
        if episode.row(step)["kind"] == "llm":
            contexts[step] = pool.add(episode.context(step))
    for _ in episode.read_all():
        pass
    about: Document = episode.about() | {"open": False}
    # Whoever shares the file should be able to see all that it holds, so the environment stays out.
    about["run"] = {name: value for name, value in about["run"].items() if name in _SHOWN_OF_RUN}
    return {
        "about": about,
        "rows": list(map(episode.row, episode.numbers)),
        "flags": list(map(vars, episode.flags)),
        "overview": episode.overview(),
        "terminal": session(trace),
        "steps": steps,
        "contexts": contexts,
        "words": words,
        "pieces": list(pool.pieces),
    }


def exported(trace: Trace) -> str:
    return html(to_json(_recording(trace)))


def write(trace: Trace, path: Path) -> Iterator[str]:
    path.write_text(exported(trace), "utf-8")
    yield "the file holds the run's prompts, answers, commands, output and changed files"
