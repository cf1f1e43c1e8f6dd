from replay_runner.workflows.contracts.files import Watch


def test_writing_the_same_bytes_again_at_once_is_a_change(tmp_path):
    watch = Watch(tmp_path)
    for _ in range(20):
        (tmp_path / "seen.txt").write_text("seen")
        assert watch.changed(["seen.txt"]) == ["seen.txt"]


def test_opening_for_writing_is_no_change(tmp_path):
    (tmp_path / "shop.db").write_text("rows")
    watch = Watch(tmp_path)
    (tmp_path / "shop.db").open("r+").close()
    assert watch.changed(["shop.db"]) == []
