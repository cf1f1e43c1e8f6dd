"""The front end's files, and the page that loads them."""

import base64
import hashlib
from pathlib import Path

STYLES = "player.css"
_EARLY = "early.js"
_FOLDER = Path(__file__).with_name("static")


def scripts() -> dict[str, str]:
    paths = sorted(_FOLDER.glob("*.js"))
    return {path.name: path.read_text("utf-8") for path in paths if path.name != _EARLY}


def styles() -> str:
    return "\n".join(path.read_text("utf-8") for path in sorted(_FOLDER.glob("styles/*.css")))


def page_with(head: str) -> str:
    return (_FOLDER / "index.html").read_text("utf-8").replace("<!-- head -->", head)


def allowed(source: str) -> str:
    """What lets an inline script or style sheet through a content security policy."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def early_script() -> str:
    return (_FOLDER / _EARLY).read_text("utf-8")


def served_page() -> str:
    # Preloading spares a round trip for each level of imports.
    return page_with(
        f"<script>{early_script()}</script>\n"
        f'<link rel="stylesheet" href="static/{STYLES}">\n'
        + "".join(f'<link rel="modulepreload" href="static/{name}">\n' for name in scripts())
        + '<script type="module" src="static/main.js"></script>'
    )
