import pytest

from replay_mocks.codecs import toml


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_any_line_end(end):
    assert toml.parse(f"# note{end}[a]{end}b = 'é'{end}".encode()) == {"a": {"b": "é"}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a = 1\nb =\xa01", "line 2.*no-break space"),
        ("a = \u201cb\u201d", "left double quotation mark"),
        ("```toml\na = 1\n```", "Markdown fence"),
        ("a = " + "[" * 5000, "too deeply"),
        ("a = " + "9" * 5000, "not valid TOML"),
    ],
    ids=range(5),
)
def test_what_cannot_be_seen_is_named(text, cause):
    with pytest.raises(toml.TomlError, match=cause):
        toml.parse(text.encode())
