"""The CLI reference and the schemas: fresh, and true to what the program reads and prints."""

import json
import re
import tomllib

import pytest
from jsonschema import Draft202012Validator

from replay_runner.base import config
from replay_runner.base.errors import InputError
from replay_runner.views import schemas
from scripts.generated import ROOT, files

TABLE = re.compile(rf"^\[+({'|'.join(config.Config.model_fields)})\b", re.MULTILINE)


def validator(name):
    schema = json.loads(schemas.path_of(name).read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_generated_files_are_fresh():
    stale = [
        path.name for path, text in files().items() if path.read_text(encoding="utf-8") != text
    ]
    assert not stale, (
        f"{', '.join(stale)}: out of date. Run scripts/generate, and commit the result."
    )


def test_real_settings_fit_the_schema(project):
    (project.root / "replay.toml").unlink()
    project.cli("init")
    pages = (page.read_text() for page in (ROOT / "docs").glob("*.md"))
    blocks = [
        block for page in pages for block in re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    ]
    examples = list(filter(TABLE.search, blocks))
    assert len(examples) >= 4
    for text in (*examples, *((root / "replay.toml").read_text() for root in (ROOT, project.root))):
        validator("config").validate(tomllib.loads(text))


@pytest.mark.parametrize(
    "text",
    [
        "[sandbx]",
        "[sandbox]\nbackend = 'podman'",
        "[sandbox]\nmemory_mb = 1",
        "[agent]\ncommand = 'python agent.py'",
        "[[match.ignore]]",
        "[[match.bind]]\nhost = 'a'",
        "[[tools.containers]]\nhost = 'db'\nport = 1",
        "[retention]\ndays = -1",
    ],
)
def test_the_schema_refuses_what_the_program_does(text, tmp_path):
    (tmp_path / "replay.toml").write_text(text)
    with pytest.raises(InputError):
        config.load(tmp_path / "replay.toml")
    assert not validator("config").is_valid(tomllib.loads(text))


def test_real_reports_fit_the_printed_schema(project):
    check = Draft202012Validator(json.loads(project.cli("schema", "report").stdout))
    project.record_python('chat("hi")\ncall("/refunds", {"id": os.urandom(4).hex()})\ncall("/a")')
    project.write("replay.toml", "[[match.ignore]]\npath = '/a'")
    project.edit("agent.py", '"hi")', '"bye")\nopen("new", "w").close()')
    diverged = project.replay("--code", "current", status=1)
    assert all(diverged[name] for name in ("divergences", "tolerated", "effects", "contrasts"))
    same = json.loads(project.cli("diff", "run", "run", "--json").stdout)
    errors = project.replay(id="nothing", status=2), project.replay("--code", "wrong", status=2)
    for report in (diverged, same, *errors):
        check.validate(report)
    assert diverged.keys() == check.schema["properties"].keys()
    assert not check.is_valid(diverged | {"verdict": "passed"})
    assert not check.is_valid(diverged | {"divergences": [{"step": 1}]})
    assert not check.is_valid({"verdict": "identical"})
