import pytest

from replay_runner.base import config
from replay_runner.base.errors import InputError
from replay_runner.workflows.scaffold import files
from replay_runner.workflows.scaffold.detection import detect


def scaffold(root, given):
    for name, text in given.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    texts = files.texts(detect(root, "python"), needs_image=True)
    (root / "replay.toml").write_text(texts["replay.toml"])
    return config.load(root / "replay.toml"), texts["Dockerfile"]


@pytest.mark.parametrize(
    ("given", "command", "lines"),
    [
        ({}, (), ["=python:3.13-slim"]),
        ({"requirements.txt": "openai", "main.py": ""}, ("python", "main.py"), ["COPY requirements.txt"]),
        ({"requirements.txt": "-r base.txt"}, (), ["COPY . ./", "-r requirements.txt"]),
        ({"pyproject.toml": "project.dynamic = ['dependencies']"}, (), ["COPY . ./", "-dir .\n"]),
        (
            {"pyproject.toml": "[tool.poetry]\npackage-mode = false\nscripts.run = 'a:go'",
             "poetry.lock": ""},
            ("python", "-c", "import sys, a; sys.exit(a.go())"),
            ["COPY pyproject.toml poetry.lock ./", "poetry install --no-root"],
        ),
        ({"pyproject.toml": "tool.poetry.dependencies.a.path = 'a'"}, (), ["COPY . ./"]),
        ({"package.json": '{"scripts": {"prepare": "tsc"}}'}, (), ["COPY . ./"]),
        ({"package.json": '{"dependencies": {"a": "file:a"}}'}, (), ["COPY . ./"]),
        ({"package.json": '{"workspaces": ["a"]}'}, (), ["COPY . ./"]),
        (
            {"package.json": "{}", "npm-shrinkwrap.json": "", ".npmrc": "legacy-peer-deps=true"},
            (),
            ["COPY package.json npm-shrinkwrap.json .npmrc ./", "npm ci"],
        ),
        ({"src/a/__init__.py": "", "src/a/__main__.py": ""}, ("python", "-m", "a"), ["PYTHONPATH=src"]),
        (
            {"pyproject.toml": "[project.scripts]\nrun = 'a.b:go'"},
            ("python", "-c", "import sys, a.b; sys.exit(a.b.go())"),
            [],
        ),
        (
            {"package.json": '{"scripts": {"start": "node a.js"}}', "package-lock.json": "",
             ".nvmrc": "v20.1"},
            ("node", "a.js"),
            ["=node:20-slim", "npm ci"],
        ),
        ({"package.json": '{"main": "a.js", "scripts": 1}', "a.js": ""}, ("node", "a.js"), ["npm install"]),
        ({"package.json": "[]", "agent.py": ""}, ("python", "agent.py"), ["=python:", "--from=node:22"]),
    ],
)  # fmt: skip
def test_the_command_and_the_image_follow_the_project(tmp_path, given, command, lines):
    settings, dockerfile = scaffold(tmp_path, given)
    assert settings.agent.command == command
    assert [line for line in lines if line not in dockerfile] == []


@pytest.mark.parametrize(
    ("required", "version"),
    [(">=3.9", "3.13"), (">=3.14", "3.14"), (">=3.10,<3.13", "3.12"), ("==3.11.*", "3.11"),
     ("~=3.11", "3.13"), ("~=3.11.2", "3.11"), ("<=3.12", "3.12"), ("nonsense", "3.13")],
)  # fmt: skip
def test_the_python_version_is_one_that_the_project_allows(tmp_path, required, version):
    _, dockerfile = scaffold(
        tmp_path, {"pyproject.toml": f"project.requires-python = '{required}'"}
    )
    assert f"=python:{version}-slim" in dockerfile


@pytest.mark.parametrize(
    ("required", "version"),
    [("^3.10", "3.13"), ("^3.14", "3.14"), ("~3.11", "3.11"), ("3.12.*", "3.12")],
)
def test_poetry_has_its_own_ways_to_ask_for_a_version(tmp_path, required, version):
    given = {"pyproject.toml": f"tool.poetry.dependencies.python = '{required}'"}
    assert f"=python:{version}-slim" in scaffold(tmp_path, given)[1]


def test_a_registry_login_stays_out_of_the_image(tmp_path):
    given = {"package.json": "{}", ".npmrc": "//packages.test/:_authToken=abc"}
    assert "COPY package.json ./" in scaffold(tmp_path, given)[1]
    assert "\n.npmrc\n" in files.texts(detect(tmp_path, ""), needs_image=True)[".dockerignore"]


def test_a_name_stays_text(tmp_path):
    settings, _ = scaffold(tmp_path, {"package.json": r'{"name": "@Zoë/\"a\" \\ $(b)"}'})
    assert (settings.agent.name, settings.sandbox.image) == ('@Zoë/"a" \\ $(b)', "zo-a-b-sandbox")


@pytest.mark.parametrize("name", ["pyproject.toml", "package.json"])
def test_a_broken_file_is_named(tmp_path, name):
    with pytest.raises(InputError, match=f"{name}.*Correct it"):
        scaffold(tmp_path, {name: "{ broken"})
