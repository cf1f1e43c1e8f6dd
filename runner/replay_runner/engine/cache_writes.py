"""Tells the files that an agent puts into a toolchain's cache from those that the toolchain keeps there."""

import os
from collections.abc import Iterable, Sequence

from replay_mocks.codecs import lazy
from replay_runner.sandbox.workspace.tree import is_bookkeeping

_TOOLCHAIN = lazy.compile(
    r"(?i)(?:pip|pipx|uv|uvx|poetry|pdm|pre.commit|npm|npx|yarn|pnpm|pnpx|corepack|node-gyp|go|s?ccache"
    r"|playwright|ruff|tox|nox)[\d.]*(?:-cli)?(?:\.[cm]?js)?|.*(?:chrom|headless|firefox|webkit).*"
)
_RUNS_ANOTHER = frozenset(["run", "exec", "tool"])
_INTERPRETER = lazy.compile(r"python[\d.]*|node|sh|bash|env")
# Libraries and runtimes write these from within the agent's own process.
_OF_A_LIBRARY = lazy.compile(
    r"(?:^|/)(?:\.git|\.replay|\.hypothesis|\.mypy_cache|\.tox|\.nox"
    r"|\.cache/(?:fontconfig|mesa_shader_cache\w*|deno|\.bun|node|ms-playwright|chromium|google-chrome)"
    r"|\.pytest_cache/(?:[vd]|README\.md|CACHEDIR\.TAG|\.gitignore))(?:/|$)"
    r"|__pycache__/[^/]*\.(?:py[co]|nb[ic])\b[^/]*$|/lib/.*/__pycache__/"
)


def may_be_the_agents(path: str) -> bool:
    """Whether a path lies in a toolchain's cache, and is not one that a library keeps there."""
    return is_bookkeeping(path) and not _OF_A_LIBRARY.search(path)


def _is_a_toolchain(arguments: Sequence[str]) -> bool:
    names = (os.path.basename(word) for word in arguments if not word.startswith("-"))
    program = next((name for name in names if not _INTERPRETER.fullmatch(name)), "")
    return bool(_TOOLCHAIN.fullmatch(program))


def works_for_a_toolchain(lineage: Iterable[Sequence[str]]) -> bool:
    """`lineage` has the arguments of the writer's command, and then of each command above it."""
    return any(
        _is_a_toolchain(arguments) and (not height or _RUNS_ANOTHER.isdisjoint(arguments))
        for height, arguments in enumerate(lineage)
    )
