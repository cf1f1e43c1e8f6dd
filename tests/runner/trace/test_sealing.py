from concurrent.futures import ThreadPoolExecutor

import pytest

from replay_runner.trace.sealing import SealError, is_sealed, key_path, seal, unseal


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_CONFIG_HOME", "REPLAY_KEY"):
        monkeypatch.delenv(name, raising=False)


def test_the_key_is_made_once_even_by_many_at_a_time(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        sealed = list(pool.map(lambda _: seal(b"history", "test"), range(8)))
    assert {unseal(data, "test") for data in sealed} == {b"history"}
    assert len(set(sealed)) == 8
    assert all(is_sealed(data) and b"history" not in data for data in sealed)
    assert list(key_path().parent.iterdir()) == [tmp_path / ".config/replay-runner/key"]


def test_the_variable_comes_before_the_file_and_none_is_made(tmp_path, monkeypatch):
    monkeypatch.setenv("REPLAY_KEY", "k" * 32)
    assert unseal(seal(b"history", "test"), "test") == b"history"
    assert list(tmp_path.iterdir()) == []


def test_a_short_key_is_refused(monkeypatch):
    monkeypatch.setenv("REPLAY_KEY", "password")
    with pytest.raises(SealError, match="REPLAY_KEY has fewer than 32"):
        seal(b"history", "test")


def test_changed_bytes_and_another_purpose_do_not_open():
    sealed = seal(b"history", "test")
    flipped = sealed[:-1] + bytes([sealed[-1] ^ 1])
    for data, purpose in (
        (flipped, "test"),
        (sealed[:30], "test"),
        (b"", "test"),
        (sealed, "seed"),
    ):
        with pytest.raises(SealError, match="changed or erased"):
            unseal(data, purpose)
