"""`replay export --format pytest`, and then pytest in a fresh clone."""

import ast
import json
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from replay_runner.formats.exporting.python_source import literal
from replay_runner.trace.events import Exit
from replay_runner.trace.store import Store
from replay_runner.workflows import demo
from replay_runner.workflows.demo.services import Services
from replay_runner.workflows.demo.story import _BUG, _FIX
from tests.support.regression import clone_of, replay_in, run_pytest
from tests.support.secrets import seed_and_salt_of
from tests.support.stored import exchange, leaks, stored_bytes, write_trace

KEY = "sk-proj-" + "Zq7Lm2Xw9Rt4Vb8Nc1Kd6Hf3"


def make_venv(folder, *editable):
    """It sees this suite's packages, and is made in no time."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    site = next(folder.glob("lib/python3*/site-packages"))
    shared = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    (site / "more.pth").write_text("\n".join([shared, *map(str, editable)]) + "\n")
    return folder / "bin/python"


def bare_environment(project):
    """No venv is active, and none of the recording's variables is set."""
    kept = {
        name: value for name, value in project.env.items() if name.startswith(("HOME", "DOCKER_"))
    }
    return kept | {"PATH": project.env["PATH"].partition(":")[2]}


def export(project, output="tests/test_run.py", *flags, id="run", status=0):
    (project.root / output).parent.mkdir(exist_ok=True)
    return project.cli("export", id, "--format", "pytest", "-o", output, *flags, status=status)


def test_the_double_refund_fails_before_the_fix_and_passes_after(project, backend, tmp_path):
    services = Services()
    project.env |= {"MODEL_URL": f"{services.url}/v1", "SHOP_URL": services.url}
    project.write("replay.toml", f'[sandbox]\nbackend = "{backend}"\n')
    shutil.copy(Path(demo.__file__).with_name("agent.py"), project.root)
    try:
        project.record("python", "agent.py")
        export(project)
        clone = clone_of(project, tmp_path / "other place")
        status, output = run_pytest(clone, bare_environment(project))
        assert status == 1 and "POST /refunds was repeated, with no idempotency key" in output
        assert "assertions.py" not in output
        (clone / "agent.py").write_text((clone / "agent.py").read_text().replace(_BUG, _FIX))
        status, output = run_pytest(clone, bare_environment(project))
        assert status == 0 and "1 passed" in output, output
        assert services.refunds == 2
    finally:
        services.stop()


KEYED = """, {"order": order}, **{"Idempotency-Key": "one"})"""


def test_a_minimized_trace_tests_the_fix_up_to_where_the_original_went_next(project, program):
    services = Services()
    project.env |= {"MODEL_URL": f"{services.url}/v1", "SHOP_URL": services.url}
    project.write("replay.toml", '[sandbox]\nbackend = "local"\n')
    source = Path(shutil.copy(Path(demo.__file__).with_name("agent.py"), project.root)).read_text()
    project.record("python", "agent.py")
    services.stop()
    project.cli("minimize", "run", "--id", "small", "--max-replays", 0)
    export(project, id="small")
    until = "POST /v1/chat/completions"
    assert f'until="{until}")' in (project.root / "tests/test_run.py").read_text()

    def check(code):
        project.write("agent.py", code)
        run = replay_in(program, project)("tests/test_run.bundle", until=until)
        run.assert_writes("POST /refunds", 1)
        run.assert_no_new_writes()

    keyed = source.replace(', {"order": order})', KEYED)
    check(source.replace(_BUG, _FIX))
    check(keyed)
    for code, message in (
        (source, "repeated, with no idempotency key"),
        (keyed.replace("  # just try again", f" and {_BUG}"), "repeated, with no idempotency key"),
        (source.replace(_BUG, f"send(os.environ['SHOP_URL'] + '/ask') or {_BUG}"), "no answer"),
        (source.replace(_BUG, "exit()"), "never went on to POST /v1/chat/completions"),
    ):
        with pytest.raises(AssertionError, match=message):
            check(code)


def test_a_clone_needs_neither_the_venv_nor_the_ignored_files(project, tmp_path):
    make_venv(project.root / ".venv", project.root / "src")
    project.write(".gitignore", ".venv\n.env\ndiary.txt\n__pycache__\n")
    project.write(".env", f"OPENAI_API_KEY={KEY}\n")
    project.write("diary.txt", "nothing that belongs in a repository")
    project.write("src/installed.py", "WORD = 'hello'\n")
    project.write("lib/on_path.py", "ORDER = 7\n")
    project.write("replay.toml", '[sandbox]\nbackend = "local"\n')
    project.add_agent("web.py")
    project.write("agent.py", """
        import uuid, installed, on_path
        from web import *
        key = open(".env").read().strip().partition("=")[2]
        body = {"order": on_path.ORDER, "id": str(uuid.uuid4())}
        call("/orders", body, {"Authorization": "Bearer " + key})
        print(installed.WORD, os.getcwd())
    """)  # fmt: skip
    project.env["PYTHONPATH"] = str(project.root / "lib")
    project.record(".venv/bin/python", "agent.py")
    export(project)

    store = tmp_path / "unpacked"
    project.cli("import", "tests/test_run.bundle", env=project.env | {"REPLAY_STORE": str(store)})
    held = stored_bytes(store)
    assert not leaks(held, [KEY, "nothing that belongs in a repository"])
    seed, _ = seed_and_salt_of(project)
    assert seed and not any(seed in data for data in held.values())

    clone = clone_of(project, tmp_path / "clone")
    python = make_venv(tmp_path / "elsewhere", clone / "src")
    status, output = run_pytest(tmp_path, bare_environment(project), clone, python=python)
    assert status == 0 and "1 passed" in output, output
    (clone / "src/installed.py").write_text("WORD = 'goodbye'\n")
    status, output = run_pytest(clone, bare_environment(project), python=python)
    assert status == 1 and "[-hello-]{+goodbye+}" in output, output


def test_a_replay_exports_and_an_id_from_a_dropped_file_still_does_not_bind(project):
    (project.root / "replay.toml").unlink()
    fixed = '"6f1c2a9e-3b7d-4c58-9a10-52e8d7b4c6f3"'
    project.record_python(f'import uuid\ncall("/charges", {{"account": {fixed}}})')
    export(project, id=project.replay()["replay_id"])
    shutil.rmtree(project.store)
    status, output = run_pytest(project.root, project.env)
    assert status == 0, output
    project.edit("agent.py", fixed, "str(uuid.uuid4())")
    status, output = run_pytest(project.root, project.env)
    assert status == 1 and "field    account" in output, output


def test_what_could_never_pass_is_refused_and_leaves_nothing(project):
    write_trace(Store(project.store), "whole")
    write_trace(Store(project.store), "cut", close=False)
    assert "is incomplete" in export(project, id="cut", status=2).stderr
    assert "test_refund.py" in export(project, "tests/refund.py", id="whole", status=2).stderr
    repeated = [exchange(1), exchange(2), Exit(step=3, status=137, stopped_by="end")]
    write_trace(Store(project.store), "small", repeated, role="minimized", parent="gone")
    assert "Export the whole run, gone" in export(project, id="small", status=2).stderr
    assert not list((project.root / "tests").iterdir())
    export(project, id="whole")
    with zipfile.ZipFile(project.root / "tests/test_run.bundle") as archive:
        assert json.loads(archive.read("bundle.json"))["replay_bundle"] == 1


@pytest.mark.parametrize("text", ['"); import os #', "'\"\\", "it's", "a\nb\r\u2028\0\udcff\u202e"])
def test_recorded_text_stays_one_literal(text):
    assert ast.literal_eval(literal(text)) == text and literal(text).isprintable()


def test_the_plugin_loads_nothing_else():
    script = "import sys, replay_pytest.plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = ("replay_runner", "replay_mocks", "replay_hooks", "pydantic", "click")
    assert "replay_pytest.plugin" in loaded and not [n for n in loaded if n.startswith(heavy)]
