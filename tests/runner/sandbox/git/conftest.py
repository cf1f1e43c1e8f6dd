import os

import pytest

from tests.support.repositories import PROJECT, Runs, sh


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [n for n in os.environ if n.startswith(("GIT_", "XDG_", "REPLAY_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def runs(tmp_path):
    """With a repository of two commits and no remote."""
    runs = Runs(tmp_path)
    sh(runs.root, PROJECT)
    return runs


@pytest.fixture
def origin(runs, tmp_path):
    """A remote that has both commits."""
    origin = tmp_path / "origin.git"
    sh(runs.root, f"git clone -q --bare . {origin}; git remote add origin {origin}; git fetch -q")
    return origin
