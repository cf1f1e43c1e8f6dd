import contextlib
import ensurepip
import io
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import docker
import pytest

from tests.support import images
from tests.support.engine_relay import EngineRelay
from tests.support.remote import RemoteProject, reached_through


@pytest.mark.quick
def test_it_leads_to_a_recording_and_never_overwrites(project, tmp_path):
    (project.root / "replay.toml").unlink()
    project.write("agent.py", "print('hello')")
    assert project.cli("init").stdout.splitlines() == [
        "wrote replay.toml", "wrote Dockerfile", "wrote .dockerignore", "Next:", "  replay record",
    ]  # fmt: skip
    assert project.cli("record", "--backend", "local").stdout == "hello\n"

    project.write("replay.toml", "# mine")
    for name in ("Dockerfile", ".dockerignore"):
        (project.root / name).unlink()
    (project.root / "Dockerfile").symlink_to(tmp_path / "elsewhere")
    assert project.cli("init").stdout.count("kept") == 2
    assert (project.root / "replay.toml").read_text() == "# mine"
    assert not (tmp_path / "elsewhere").exists() and not (project.root / ".dockerignore").exists()


def greeting_wheel():
    about = "greeting-1.dist-info"
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        for name, text in {
            "greeting.py": "WORD = 'installed'",
            f"{about}/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n",
            f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{about}/RECORD": "",
        }.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return wheel.getvalue()


@pytest.fixture
def base_with_pip(docker_engine):
    """Its pip asks no index, and finds one package."""
    files = {
        "pip.whl": next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl")).read_bytes(),
        "greeting-1-py3-none-any.whl": greeting_wheel(),
        "Dockerfile": (
            f"FROM {images.python_base_image()}\nCOPY *.whl /wheels/\n"
            "ENV PYTHONPATH=/wheels/pip.whl PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels"
        ).encode(),
    }
    with tarfile.open(fileobj=(context := io.BytesIO()), mode="w") as tar:
        for name, content in files.items():
            (entry := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    context.seek(0)
    with contextlib.closing(docker.from_env()) as client:
        return client.images.build(fileobj=context, custom_context=True, rm=True)[0].id


def test_on_a_remote_engine_its_image_builds_and_runs_the_agent(base_with_pip, tmp_path):
    name = f"agent{os.getpid()}"
    with (
        contextlib.closing(EngineRelay()) as relay,
        contextlib.closing(docker.from_env()) as client,
    ):
        project = RemoteProject(tmp_path, reached_through(relay))
        project.env["PATH"] = str(tools := tmp_path / "tools")  # with no bubblewrap to fall back on
        tools.mkdir()
        for program in ("unshare", "mount", "sh", "env"):
            (tools / program).symlink_to(shutil.which(program))
        (project.root / "replay.toml").unlink()
        project.write(
            "pyproject.toml", f'[project]\nname = "{name}"\ndependencies = ["greeting>=1"]'
        )
        project.write("agent.py", "import greeting; print(greeting.WORD)")
        assert f"  docker build -t {name}-sandbox .\n" in project.cli("init").stdout
        client.images.build(
            path=str(project.root), tag=f"{name}-sandbox", buildargs={"BASE_IMAGE": base_with_pip},
            network_mode="none", forcerm=True,
        )  # fmt: skip
        try:
            assert project.cli("record").stdout == "installed\n"
        finally:
            client.api.remove_image(f"{name}-sandbox", noprune=True)
