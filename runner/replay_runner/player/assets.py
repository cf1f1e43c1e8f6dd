"""Puts the front end's files into one page, which is both served and exported."""

import base64
import hashlib
import json
import re
from pathlib import Path

_FOLDER = Path(__file__).with_name("static")
_EARLY = "early.js"
_IMPORT = re.compile(r'from "\./([\w-]+\.js)"')
_START = 'import "main.js";'


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _module_url(path: Path) -> str:
    """Returns a module as a data: URL. That has no folder, so its imports go by bare names."""
    text = _IMPORT.sub(r'from "\1"', path.read_text("utf-8")) + f"//# sourceURL={path.name}"
    return f"data:text/javascript;charset=utf-8;base64,{base64.b64encode(text.encode()).decode()}"


def page(recording: str | None = None) -> str:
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
