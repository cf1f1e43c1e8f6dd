"""The front end's files, and the page that loads them."""

from pathlib import Path

STYLES = "player.css"
_FOLDER = Path(__file__).with_name("static")


def scripts() -> dict[str, str]:
    return {path.name: path.read_text("utf-8") for path in sorted(_FOLDER.glob("*.js"))}


def styles() -> str:
    return "\n".join(path.read_text("utf-8") for path in sorted(_FOLDER.glob("styles/*.css")))


def page_with(head: str) -> str:
    return (_FOLDER / "index.html").read_text("utf-8").replace("<!-- head -->", head)


def served_page() -> str:
    # Preloading spares a round trip for each level of imports.
    links = [f'<link rel="modulepreload" href="static/{p.name}">' for p in _FOLDER.glob("*.js")]
    links.append(f'<link rel="stylesheet" href="static/{STYLES}">')
    return page_with("\n".join([*links, '<script type="module" src="static/main.js"></script>']))
