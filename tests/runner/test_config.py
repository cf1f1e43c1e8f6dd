import pytest

from replay_runner.base import config
from replay_runner.base.errors import InputError


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[sandbx]", "Did you mean `sandbox`?"),
        ("[redact]\nPatterns = []", "Did you mean `patterns`?"),
        ('image = "a"', "belongs under [sandbox]"),
        ('[agent]\nnames = ["a"]', "belongs under [redact]"),
        ('[[match.ignore]]\nhots = "a"', "match.ignore[0].hots: unknown setting. Did you mean `host`"),
        ('[match.ignore]\nhost = "a"', "should be a list"),
        ('[agent]\ncommand = "python a.py"', "should be a list"),
        ("[agent.meta]\nrelease_version = 1.10", "should be text in quotes"),
        ('[sandbox]\npin_entropy = "no"', "should be true or false"),
        ("[sandbox]\ntimeout = true", "should be a number"),
        ("[sandbox]\ntimeout = nan", "sandbox.timeout"),
        ('[sandbox]\nbackend = "podman"', "'auto', 'docker' or 'local'"),
        ("[redact]\npatterns = ['(']", "not a regular expression"),
        ("[redact]\npatterns = ['a*']", "matches empty text"),
        ('[redact]\npatterns = ["\\bid-[0-9]+"]', "redact.patterns[0] holds a control character"),
        ('[agent]\ncommand = ["a\\u0000"]', "agent.command[0] holds a control character"),
        ('[redact]\nnames = ["SHOP_*"]', "wildcards are not read"),
        ('[redact]\nnames = ["A"]\nkeep = ["a"]', "in both"),
        ("[agent]\nname = “a”", "line 2"),
        ("[agent]\nname = '\udce9'", "line 2, is not UTF-8"),
    ],
)  # fmt: skip
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "replay.toml").write_text(text, errors="surrogateescape")
    with pytest.raises(InputError) as raised:
        config.load(tmp_path / "replay.toml")
    assert message in str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "replay.toml").write_bytes('[agent]\r\nname = "café"\r\n'.encode(encoding))
    assert config.load(tmp_path / "replay.toml").agent.name == "café"


def test_a_broken_link_is_not_taken_for_no_settings(tmp_path, monkeypatch):
    (tmp_path / "replay.toml").symlink_to("absent")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="cannot read"):
        config.Project.find()
