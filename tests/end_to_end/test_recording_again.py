"""What the store remembers of a project's files hides no secret, and outlives no erasure."""

from replay_runner.trace.store import Store


def test_recording_again_finds_a_new_secret_in_an_unchanged_file(direct):
    secret, listed = "q7Lm2Xv9Rt4Bz8Kd", direct.store / "ordinary-files"
    direct.write("notes.txt", f"see {secret} here")
    direct.write("customer.txt", "Jane Quilleran")
    direct.record("true", id="before")
    digests = listed.read_bytes()
    direct.env["SHOP_TOKEN"] = secret
    direct.record("true", id="after")
    replayed = direct.replay("--code", "current", id="after")["replay_id"]
    for name in "after", replayed:
        files = {item.path: data for item, data in Store(direct.store).open(name).files()}
        assert files["notes.txt"] == b"see REPLAY_SECRET_SHOP_TOKEN here"
    assert digests and listed.read_bytes() == digests

    direct.cli("erase", "-", "--reason", "asked", stdin="Jane Quilleran")
    assert not listed.exists()
    direct.record("true", id="again")
    direct.write("replay.toml", "[retention]\ndays = 0.0000001")
    direct.cli("gc")
    assert not Store(direct.store).ids() and not listed.exists()
