import fcntl

import pytest

from replay_runner.audit import custody


def test_a_command_that_gives_up_waiting_leaves_the_others_work_alone(store, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    store.prepare()
    with custody.exclusive(store):
        (half_written := custody.scratch(store, "run")).mkdir()
        monkeypatch.setattr(fcntl, "flock", interrupted)
        with pytest.raises(KeyboardInterrupt), custody.exclusive(store):
            pass
        assert half_written.exists()
    assert not half_written.exists()
