"""pytest's entry point: the options, the marker and the `replay` fixture."""

from __future__ import annotations

from collections.abc import Generator

import pytest

from replay_pytest import alone
from replay_pytest.fixture import Replay
from replay_pytest.marked import MarkedTests
from replay_pytest.program import Program

_PROGRAM = pytest.StashKey[Program]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("replay-runner", "Replay Runner")
    group.addoption(
        "--replay-record",
        choices=("missing", "all"),
        help="Run tests marked `replay` for real, and save them in replays/: "
        "those that have no recording, or all.",
    )
    group.addoption(
        "--replay-live",
        action="store_true",
        help="Run tests marked `replay` for real, as ordinary tests, and save nothing.",
    )
    group.addoption(
        alone.OPTION,
        action="store_true",
        help="Used by the plugin, for a marked test's own process.",
    )


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    # Before any conftest.py changes the variables, as it will again in a marked test's own process.
    early_config.stash[_PROGRAM] = Program()
    if early_config.known_args_namespace.replay_alone:
        alone.reset_options(early_config, early_config.known_args_namespace)
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None]:
    if config.option.replay_alone:
        alone.reset_options(config, config.option)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "replay: replay this test from replays/, in a sandbox. See --replay-record."
    )
    program = config.stash.setdefault(_PROGRAM, Program())
    config.add_cleanup(program.stop)
    if config.option.replay_live and config.option.replay_record:
        raise pytest.UsageError(
            "--replay-live saves nothing. Give it or --replay-record, not both."
        )
    if config.option.replay_alone:
        config.pluginmanager.register(alone.Alone(config))
    elif not config.option.replay_live:
        config.pluginmanager.register(MarkedTests(config, program))


@pytest.fixture
def replay(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Replay:
    """Gives `replay(FILE)`, which replays a bundle on the working tree and returns the run."""
    program = request.config.stash[_PROGRAM]
    return Replay(program, request.path.parent, lambda: tmp_path_factory.mktemp("replay"))
