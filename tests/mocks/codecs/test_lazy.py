import copy
import importlib.util
import re
from pathlib import Path

from replay_mocks.codecs import lazy

ROOT = Path(__file__).parents[3]


def test_it_matches_as_the_compiled_pattern_does():
    pattern = copy.deepcopy(lazy.compile(rb"a(b)", re.IGNORECASE))
    assert (pattern.pattern, pattern.findall(b"AB ab"), pattern.groups) == (
        b"a(b)",
        [b"B", b"b"],
        1,
    )


def test_every_pattern_of_ours_compiles(monkeypatch):
    """A mistake in one would otherwise show only when a run needs it."""
    compiled = []
    monkeypatch.setattr(
        lazy, "compile", lambda *given: compiled.append(re.compile(*given)) or compiled[-1]
    )
    for path in (p for top in ("runner", "mocks") for p in (ROOT / top).rglob("*.py")):
        if "lazy.compile(" in path.read_text():
            name = ".".join(path.with_suffix("").relative_to(ROOT).parts[1:])
            spec = importlib.util.find_spec(name)
            spec.loader.exec_module(importlib.util.module_from_spec(spec))
    assert len(compiled) > 100
