from replay_runner.engine.source_lines import SourceLines
from replay_runner.trace.events import Command


def test_a_script_may_run_git_before_its_shells_line_is_reported(tmp_path):
    lines = SourceLines()
    lines.workspace = str(tmp_path)
    script = Command(process=10, arguments=("/bin/sh", "-c", "true && git branch a"))
    reader = Command(process=20, arguments=("/bin/sh",))
    for shell in script, reader:
        lines.note_command(shell, None)
        lines.note_command(Command(process=shell.process + 1, arguments=("git",)), shell)
        lines.hear(["W", str(shell.process), "3"], bytes(tmp_path / "agent.py"))
    assert (lines.of_process(11), lines.of_process(21)) == ("agent.py:3", "")
