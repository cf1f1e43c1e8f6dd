"""Tells the options that may change what a test does from those that are about the session."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pytest

# These groups choose, spread, repeat or report tests. An unknown plugin's options reach the test,
# since a real run that lacked its `--env=staging` could do harm.
_OF_THE_SESSION = frozenset([
    "replay-runner", "terminal reporting", "xdist", "cov", "timeout", "forked", "rerunfailures",
    "reporting", "jsonreport", "testmon",
])  # fmt: skip
_EDITORS_REPORTER = "vscode_pytest"
_OF_PYTEST = frozenset(["general", "collect", "debugconfig", "logging", "pytest-warnings"])
_OF_PYTEST_FOR_THE_TEST = frozenset([
    "override_ini", "plugins", "pythonwarnings", "importmode", "assertmode", "noconftest",
    "runxfail", "log_level", "log_format", "disable_plugin_autoload",
])  # fmt: skip
_OF_PYTEST_FOR_THE_SESSION = frozenset([
    "keyword", "markexpr", "deselect", "maxfail", "lf", "failedfirst", "newfirst", "stepwise",
    "stepwise_skip", "stepwise_reset", "cacheclear", "usepdb", "trace", "setupshow",
])  # fmt: skip


def _every_option(config: pytest.Config) -> Iterator[tuple[str, Any]]:
    for group in (*config._parser._groups, config._parser._anonymous):
        yield from ((group.name, option) for option in group.options)


def of_the_session(config: pytest.Config) -> Iterator[Any]:
    """Yields the options that `addopts` may hold, and that must not act on a test run alone."""
    for group, option in _every_option(config):
        is_listed = group in _OF_PYTEST and option.dest in _OF_PYTEST_FOR_THE_SESSION
        if is_listed or (group in _OF_THE_SESSION and option.dest != "replay_alone"):
            yield option


def for_the_test(config: pytest.Config, words: Sequence[str]) -> list[str]:
    """Returns those of a command line's words that a marked test's own process needs too."""
    wanted = {
        name: option.attrs()
        for group, option in _every_option(config)
        for name in option.names()
        if group not in _OF_THE_SESSION
        and (group not in _OF_PYTEST or option.dest in _OF_PYTEST_FOR_THE_TEST)
    }
    kept: list[str] = []
    values_due = 0
    for word in words:
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        if word == _EDITORS_REPORTER and kept[-1:] == ["-p"]:
            kept.pop()
            values_due = 0
        elif name in wanted:
            kept.append(word)
            values_due = _most_values(wanted[name], len(words)) if word == name else 0
        elif values_due and (not word.startswith("-") or word[1:2].isdigit() or " " in word):
            kept.append(word)
            values_due -= 1
        else:
            values_due = 0
    return kept


def _most_values(attributes: dict[str, Any], any_number: int) -> int:
    count = attributes.get("nargs")
    if count is None:  # before pytest 9, that is also a switch's
        action = attributes.get("action")
        is_switch = isinstance(action, str) and action not in ("store", "append", "extend")
        return int(not is_switch and getattr(action, "__name__", "") != "BooleanOptionalAction")
    return count if isinstance(count, int) else 1 if count == "?" else any_number
