"""Follows the tutorials as a reader would."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def follow(name, folder, environment):
    """Runs a page's commands, checks the lines that it shows, and returns each command's status."""
    statuses = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / name).read_text(), re.DOTALL):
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
                command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
            )
            statuses.append((command, done.returncode))
            for line in shown:
                pattern = ".*".join(map(re.escape, line.split("…")))
                assert re.search(f"^{pattern}$", done.stdout, re.MULTILINE), (
                    f"{command}\n{line}\n{done.stdout}{done.stderr[-3000:]}"
                )
    return statuses


def test_the_tutorial(project):
    statuses = [status for _, status in follow("docs/tutorial.md", project.root, project.env)]
    assert statuses == [0, 0, 0, 0, 1, 1, 0, 1, 0, 0, 1, 0, 0]


@pytest.mark.timeout(900)
def test_twenty_tickets_go_through_four_changes_and_none_is_refunded_again(direct):
    shutil.copytree(ROOT / "examples/tickets", direct.root, dirs_exist_ok=True)
    direct.write("replay.toml", '[sandbox]\nbackend = "local"')
    direct.write("../home/.gitconfig", "[user]\nname = Test\nemail = test@shop.test")
    command = sys.executable, direct.root / "services.py", "0"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as services:
        try:
            url = services.stdout.readline().strip()
            environment = direct.env | {"SHOP_URL": url, "MODEL_URL": f"{url}/v1"}
            statuses = follow("docs/changing-prompts.md", direct.root, environment)
        finally:
            services.kill()
    assert [status for command, status in statuses if "replay sweep" in command] == [
        0,
        1,
        1,
        0,
        0,
        0,
    ]
    assert sum(status for _, status in statuses) == 2
