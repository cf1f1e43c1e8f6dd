"""Follows docs/tutorial.md as a reader would."""

import re
import subprocess
from pathlib import Path

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


def test_the_tutorial(project):
    folder, statuses = project.root, []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL.read_text(), re.DOTALL):
        if language == "python":
            agent = folder / "agent.py"
            agent.write_text(
                re.sub(r"def refund\(.*?\n\n", block + "\n", agent.read_text(), flags=re.DOTALL)
            )
            continue
        for command, *shown in map(str.splitlines, block.removeprefix("$ ").split("\n$ ")):
            if command.startswith("cd "):
                folder /= command.removeprefix("cd ")
                continue
            done = subprocess.run(
                command, shell=True, cwd=folder, env=project.env, capture_output=True, text=True
            )
            statuses.append(done.returncode)
            for line in shown:
                pattern = ".*".join(map(re.escape, line.split("…")))
                assert re.search(f"^{pattern}$", done.stdout, re.MULTILINE), (command, line, done)
    assert statuses == [0, 0, 0, 0, 1, 1, 0, 1, 0, 0, 1, 0, 0]
