def test_the_demo_reproduces_the_double_refund_and_shows_the_fix(project, backend, tmp_path):
    project.env["TMPDIR"] = str(tmp_path)
    said = project.cli("demo", "--backend", backend).stdout
    story = ["scripted", "paid 2 refunds", "REPRODUCED (identical)", "DIVERGED", "missing   step 5"]
    positions = [said.index(part) for part in story]
    assert positions == sorted(positions)
