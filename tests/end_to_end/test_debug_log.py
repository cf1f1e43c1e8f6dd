"""The debug log tells what our processes said and decided, and holds none of the run's text."""

import pytest

from tests.support.secrets import fake


@pytest.mark.quick
def test_it_has_the_links_traffic_and_the_schedulers_moves_and_no_secret(project, tmp_path):
    log = tmp_path / "debug.log"
    project.env |= {"REPLAY_DEBUG_LOG": str(log), "SHOP_TOKEN": fake("debug")}
    project.record_python("""
        import time
        call("/lamps?token=" + os.environ["SHOP_TOKEN"], {"customer": "Ann"}, {"X-Note": "Ann"})
        time.sleep(1)
    """)
    assert project.replay()["verdict"] == "identical"
    text = log.read_text()
    for line in "from-proxy RequestHead", "to-forwarder Dial", "to-proxy ResponseEnd", "scheduler":
        assert line in text
    assert not [word for word in (fake("debug"), "lamps", "Ann", "127.0.0.1") if word in text]


def test_a_log_that_cannot_be_written_is_named(project):
    project.env["REPLAY_DEBUG_LOG"] = "/no/such/folder/debug.log"
    assert "Set REPLAY_DEBUG_LOG to another path" in project.cli("record", "true", status=2).stderr
