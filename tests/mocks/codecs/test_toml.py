import pytest

from replay_mocks.codecs import toml


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_any_line_end(end):
    assert toml.parse(f"# note{end}[a]{end}b = 'é'{end}".encode()) == {"a": {"b": "é"}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a = 1\nb =\xa01", "line 2, column 4"),
        ("a = \u201cb\u201d", "line 1, column 5"),
        ("```toml\na = 1\n```", "line 1, column 1"),
        ("a = " + "[" * 5000, "too deeply"),
        ("a = " + "9" * 5000, "not valid TOML"),
    ],
    ids=range(5),
)
def test_the_place_of_a_mistake_is_named(text, cause):
    with pytest.raises(toml.TomlError, match=cause):
        toml.parse(text.encode())


def test_another_encoding_is_named():
    with pytest.raises(toml.TomlError, match="Save the file as UTF-8"):
        toml.parse("a = 1".encode("utf-16"))
