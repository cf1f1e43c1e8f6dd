import shlex

import pytest


@pytest.mark.quick
def test_the_demo_reproduces_the_double_refund_and_shows_the_fix(project, backend, tmp_path):
    project.env["TMPDIR"] = str(tmp_path)
    said = project.cli("demo", "--backend", backend).stdout
    story = ["scripted", "paid 2 refunds", "REPRODUCED (identical)", "DIVERGED", "missing   step 5"]
    positions = [said.index(part) for part in story]
    assert positions == sorted(positions)
    # scripts/try_installed.py follows this line too.
    folder, *rest = shlex.split(said.rpartition(": cd ")[2])
    assert rest == ["&&", "replay", "ui"] and "refund" in project.cli("list", cwd=folder).stdout
