"""The files that are made from the code. `scripts/generate` writes them, and a test compares them."""

import inspect
import json
from collections.abc import Iterator
from pathlib import Path

import click

from replay_runner.cli.main import commands
from replay_runner.views import schemas
from replay_runner.views.schemas import making

ROOT = Path(__file__).resolve().parent.parent
_WIDTH = 100


def _walk(context: click.Context) -> Iterator[click.Context]:
    group = context.command
    for name, command in sorted(group.commands.items()) if isinstance(group, click.Group) else ():
        if not command.hidden:
            child = click.Context(command, context, name, **command.context_settings)
            yield from (child, *_walk(child))


def cli_reference() -> str:
    group = commands()
    top = click.Context(group, info_name="replay", terminal_width=_WIDTH, **group.context_settings)
    every = list(_walk(top))
    lines = [
        "# The command line",
        "",
        "<!-- Written by scripts/generate. Edit the commands' help, and run that. -->",
        "",
        inspect.cleandoc(group.help or ""),
        "",
        "`replay-run` is `replay run`. `replay --version` prints the version.",
        "",
        "| command | job |",
        "|---|---|",
    ]
    for context in every:
        name, job = context.command_path, context.command.get_short_help_str(1000)
        lines.append(f"| [`{name}`](#{name.replace(' ', '-')}) | {job.replace('|', r'\|')} |")
    for context in every:
        lines += ["", f"## {context.command_path}", "", "```text", context.get_help(), "```"]
    return "\n".join(lines) + "\n"


def files() -> dict[Path, str]:
    made = {ROOT / "docs/cli.md": cli_reference()}
    for name in schemas.NAMES:
        made[schemas.path_of(name)] = json.dumps(getattr(making, name)(), indent=2) + "\n"
    return made


if __name__ == "__main__":
    for path, text in files().items():
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.write_text(text, encoding="utf-8")
            print(f"wrote {path}")
